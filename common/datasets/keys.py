"""The names under which people save each array of a flat dataset."""

import re
from collections.abc import Iterable

# For each field, its spellings in lower case. The first is the one that the docs and messages use.
SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
        *("observations_next", "obs_next", "new_obs"),
    ),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    # The episode ended by itself.
    "terminals": ("terminals", "terminal", "terminations", "termination", "terminated", "is_terminal"),
    # The episode was cut short.
    "timeouts": ("timeouts", "timeout", "time_outs", "truncations", "truncation", "truncated"),
    # The episode ended, for either reason.
    "dones": ("dones", "done", "episode_terminals", "is_last", "dones_float"),
    "episode_starts": ("episode_starts", "episode_start", "is_first"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index", "eps_id"),
    # For each episode, the row after its last.
    "episode_ends": ("episode_ends",),
    # 0 where the episode ended by itself.
    "masks": ("masks",),
}
D4RL_KEYS = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
FIELD_OF_SPELLING = {spelling: field for field, spellings in SPELLINGS.items() for spelling in spellings}


def field_of(key: str) -> str | None:
    """The field that a key holds, or None if it is not known."""
    return FIELD_OF_SPELLING.get(plain_name(key))


def keys_by_field(keys: Iterable[str]) -> dict[str, list[str]]:
    """The keys that hold each field, with the most usual spelling first."""
    found: dict[str, list[str]] = {}
    for key in keys:
        if field := field_of(key):
            found.setdefault(field, []).append(key)
    for field, matches in found.items():
        matches.sort(key=lambda key: (SPELLINGS[field].index(plain_name(key)), key != field))
    return found


def words_of(key: str) -> str:
    """In lower case, with a space between words: "obs speed 2" for obsSpeed_2."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()))


def plain_name(key: str) -> str:
    """Letter case does not count, and a space or a hyphen is an underscore."""
    return re.sub(r"[- ]", "_", key.strip().lower())
