"""Chooses the column that holds each field, among the spellings and the ways to mark an episode's end."""

from collections.abc import Sequence

import numpy as np

from sotarl.common.datasets.columns import Column, Columns, array_column, take, top_keys
from sotarl.common.datasets.keys import D4RL_KEYS, keys_by_field
from sotarl.common.errors import UserError

# Without `terminals`, one of these must say where the episodes end.
OTHER_END_FIELDS = ("dones", "episode_starts", "episode")
END_FIELDS = ("terminals", "timeouts", *OTHER_END_FIELDS)
# These stand in for an end field if their values fit. Their names are also used for other things.
INDIRECT_FIELDS = ("episode_ends", "masks")


def choose_keys(columns: Columns, needs_rewards: bool, other_keys: Sequence[str] = ()) -> dict[str, str]:
    """For each field that the file has, the key to read. Messages list `other_keys` too."""
    found = keys_by_field(top_keys(columns))
    required = ["observations", "actions", "rewards"] if needs_rewards else ["observations", "actions"]
    if needs_rewards and found.keys().isdisjoint((*OTHER_END_FIELDS, "episode_ends")):
        required.append("terminals")
    for field in required:
        if field not in found:
            listed = ", ".join([*top_keys(columns), *other_keys][:30])
            raise UserError(
                f"'{field}' is missing. The file has: {listed or 'nothing'}. It needs observations, actions, "
                "rewards and one of terminals, dones, episode_starts, episode and episode_ends. It may have "
                "timeouts and next_observations."
            )
    keys = {field: _one_of(columns, matches) for field, matches in found.items()}
    if "terminals" in keys:
        # These names are also used for other things, such as a list of each episode's first row.
        for field in keys.keys() & OTHER_END_FIELDS:
            if _count_of_numbers(columns, keys[field]) != len(take(columns, keys["terminals"])):
                del keys[field]
    return keys


def end_columns(columns: Columns, keys: dict[str, str], steps: int) -> dict[str, Column]:
    """The column of each of `END_FIELDS` that the file has, or that one of `INDIRECT_FIELDS` gives."""
    marks = {field: take(columns, keys[field]) for field in END_FIELDS if field in keys}
    # Diffusion Policy's Zarr layout has the row after each episode's last.
    if (key := keys.get("episode_ends")) and "episode_starts" not in keys:
        ends = columns[key].scalars(np.float64) if _count_of_numbers(columns, key) else np.zeros(1)
        if ends[-1] == steps and not (ends % 1).any() and (np.diff(ends, prepend=0) >= 1).all():
            marks["episode_starts"] = array_column(key, np.isin(np.arange(steps), ends.astype(np.int64)))
        elif not marks.keys() - {"timeouts"}:
            raise UserError(
                f"'{key}' should hold the row after each episode's last, rising to {steps}. "
                "Save that, or save flags as dones."
            )
    # jaxrl's masks are 0 at a terminal and otherwise 1.
    key = keys.get("masks", "")
    if "dones" in keys and "terminals" not in keys and _count_of_numbers(columns, key) == len(marks["dones"]):
        masks = columns[key].scalars(np.float64)
        terminals = (masks == 0) & marks["dones"].flags()
        if (terminals | (masks == 1)).all():
            marks["terminals"] = array_column(key, terminals)
    return marks


def _count_of_numbers(columns: Columns, key: str) -> int:
    """The rows under `key`, if each is one number. Otherwise 0."""
    if key not in columns or not columns[key].holds_numbers:
        return 0
    shape = columns[key].shape
    return shape[0] if shape and shape[1:] in [(), (1,)] else 0


def _one_of(columns: Columns, matches: list[str]) -> str:
    """Of keys that mean the same, D4RL's is read. Without that one, they must hold the same values."""
    chosen, *others = matches
    for other in [] if chosen in D4RL_KEYS else others:
        # Beside an observation, a state is usually the simulator's own.
        if "state" in other.lower() and "state" not in chosen.lower():
            continue
        if not {chosen, other} <= columns.keys() or not take(columns, chosen).equals(take(columns, other)):
            raise UserError(
                f"'{chosen}' and '{other}' mean the same, but their values differ. Remove or rename one."
            )
    return chosen
