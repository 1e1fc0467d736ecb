"""Finds a file's names: by the usual spellings of each field, or by `replay_buffer.columns`."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence

from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.datasets.columns import Columns, take, top_keys
from sotarl.common.errors import UserError, did_you_mean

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
# Each of these says where the episodes end.
END_FIELDS = ("terminals", "dones", "episode_starts", "episode", "episode_ends")
MAX_LISTED = 30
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


def choose_keys(columns: Columns, needs_rewards: bool, other_keys: Sequence[str] = ()) -> dict[str, str]:
    """For each field of a file of flat arrays, the key to read. Messages list `other_keys` too."""
    found = keys_by_field(top_keys(columns))
    required = ["observations", "actions", "rewards"] if needs_rewards else ["observations", "actions"]
    if needs_rewards and found.keys().isdisjoint(END_FIELDS):
        required.append("terminals")
    for field in required:
        if field not in found:
            names = listed([*top_keys(columns), *other_keys]) or "nothing"
            raise UserError(
                f"'{field}' is missing. The file has: {names}. It needs observations, actions, rewards and "
                f"one of {', '.join(END_FIELDS)}. It may have timeouts and next_observations."
            )
    # Of keys that mean the same, D4RL's is read. Without that one, they must hold the same values.
    for chosen, *others in found.values():
        for other in [] if chosen in D4RL_KEYS else others:
            # Beside an observation, a state is usually the simulator's own.
            if "state" in other.lower() and "state" not in chosen.lower():
                continue
            if {chosen, other} - columns.keys() or not take(columns, chosen).equals(take(columns, other)):
                raise UserError(
                    f"'{chosen}' and '{other}' mean the same, but their values differ. Remove or rename one."
                )
    return {field: matches[0] for field, matches in found.items()}


def named(
    columns: ColumnsConfig, key: str, names: list[str], what: str, globbed: Callable | None = None
) -> list[str]:
    """Those of `names` that this key chooses. `globbed` may decide what a glob matches."""
    found: list[str] = []
    for pattern in columns.patterns(key):
        alike = [name for name in names if plain_name(name) == plain_name(pattern)]
        matches = [pattern] if pattern in names else alike
        matches = matches or (globbed(pattern) if globbed else [x for x in names if fits_glob(x, pattern)])
        if not matches:
            raise UserError(
                f"replay_buffer.columns.{key} names '{pattern}', but nothing is called that."
                f"{did_you_mean(pattern, names)} The {what} are: {listed(names)}."
            )
        found += matches
    return list(dict.fromkeys(found))


def fits_glob(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(plain_name(name), plain_name(pattern).replace("[", "[[]"))


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(name or "(no name)" for name in names[:MAX_LISTED])
    return shown if len(names) <= MAX_LISTED else f"{shown} and {len(names) - MAX_LISTED:,} more"


def words_of(key: str) -> str:
    """In lower case, with a space between words: "obs speed 2" for obsSpeed_2."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key).lower()))


def plain_name(key: str) -> str:
    """Letter case does not count, and a space or a hyphen is an underscore."""
    return re.sub(r"[- ]", "_", key.strip().lower())
