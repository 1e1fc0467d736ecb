"""What a Gymnasium `VectorEnv` must give, and how its results are read one row at a time."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from sotarl.common.envs.contract import STEP_RESULT
from sotarl.common.envs.notices import Notices
from sotarl.common.errors import UserError

DECLARE_MODE = "Set its metadata['autoreset_mode'] to the gymnasium.vector.AutoresetMode that it follows."


def autoreset_mode(env: Any, notices: Notices) -> AutoresetMode:
    declared = env.metadata.get("autoreset_mode")
    if declared is None:
        notices.show(f"The vector env names no autoreset mode, so NEXT_STEP is assumed. {DECLARE_MODE}")
        return AutoresetMode.NEXT_STEP
    try:
        return AutoresetMode(declared)
    except ValueError:
        raise UserError(f"The vector env's autoreset mode is {declared!r}. {DECLARE_MODE}") from None


class WrongModeError(UserError):
    """The env resets in another way than its mode says."""


def wrong_mode(mode: AutoresetMode, finding: str) -> WrongModeError:
    return WrongModeError(f"The vector env is read as {mode.name}, but {finding}. {DECLARE_MODE}")


def check_reset_result(result: Any) -> None:
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], Mapping | list):
        raise UserError(
            f"The vector env's reset() returned {result!r:.60}. Make it return (observations, info)."
        )


def check_step_result(result: Any, count: int) -> None:
    if not isinstance(result, tuple | list) or len(result) != 5 or not isinstance(result[4], Mapping | list):
        raise UserError(f"The vector env's step() returned {result!r:.60}. Make it return {STEP_RESULT}.")
    for name, value in zip(("reward", "terminated", "truncated"), result[1:4], strict=True):
        array = np.asarray(value)
        if array.size != count or array.dtype.kind not in "biuf":
            raise UserError(
                f"The vector env's step() gave {name}={value!r:.60}. Make it an array with one number for "
                f"each of its {count} envs."
            )


def row_info(info: Any, row: int, names: Iterable[str]) -> dict[str, Any]:
    """One env's entries. `info["_name"]` marks the envs that gave `name`. Some envs give a list of dicts."""
    if not isinstance(info, Mapping):
        return {name: info[row][name] for name in names if name in (info[row] or ())}
    entries = {}
    for name in names:
        if name in info and (f"_{name}" not in info or info[f"_{name}"][row]):
            entries[name] = row_of(info[name], row)
    return entries


def final_info(info: Any, row: int, names: Iterable[str]) -> dict[str, Any]:
    """Under SAME_STEP, where the row's episode has ended. Without `final_info`, the step's own is read."""
    if not isinstance(info, Mapping):
        return row_info([info[row].get("final_info", info[row])], 0, names)
    return row_info(info.get("final_info", info), row, names)


def row_of(values: Any, row: int) -> Any:
    """One env's part of a batch of arrays, which may be held in dicts and tuples."""
    if isinstance(values, Mapping):
        return {key: row_of(value, row) for key, value in values.items()}
    if isinstance(values, tuple):
        return tuple(row_of(value, row) for value in values)
    return values[row] if isinstance(values, list) or np.ndim(values) else values
