"""Takes numbers out of what an env's step gives: its reward, its flags and its `info`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.spec.paths import map_leaves

SUCCESS_KEYS = ("is_success", "success")
COST_KEY = "cost"
# Where an env that resets inside `step` puts the last observations: Gymnasium's name, and ManiSkill's.
FINAL_KEYS = ("final_obs", "final_observation")
LARGEST_COST = float(np.finfo(np.float32).max)


def as_number(value: Any) -> float | None:
    """A number, or an array or tensor that holds one. None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, RuntimeError):
        return None


def row_info(info: Any, row: int, names: Iterable[str]) -> dict[str, Any]:
    """One env's entries. `info["_name"]` marks the envs that gave `name`. Or `info` is a list of dicts."""
    if type(info) in (list, tuple):
        own = info[row]
        return {name: own[name] for name in names if name in own} if own else {}
    entries = {}
    for name in names:
        if name in info and (f"_{name}" not in info or info[f"_{name}"][row]):
            entries[name] = row_of(info[name], row)
    return entries


def row_of(values: Any, row: int) -> Any:
    """One env's part of a batch of arrays, which may be held in dicts and tuples."""
    return map_leaves(lambda x: x[row] if isinstance(x, list) or getattr(x, "ndim", None) else x, values)


def as_array(values: Any, dtype: Any = None) -> np.ndarray:
    """A copy on the host, also of a tensor."""
    return np.array(values.numpy(force=True) if hasattr(values, "requires_grad") else values, dtype)


def read_values(values: Sequence[Any], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A step's reward, terminated and truncated, as new arrays with one axis."""
    reward, terminated, truncated = values
    if type(reward) is tuple and len(reward) == count:  # Single envs' numbers, which are quicker so.
        return np.array(reward, float), np.array(terminated, bool), np.array(truncated, bool)
    try:
        return (
            as_array(reward, float).reshape(count),
            as_array(terminated, bool).reshape(count),
            as_array(truncated, bool).reshape(count),
        )
    except (TypeError, ValueError):
        raise UserError(
            f"The env's step() gave reward={reward!r:.40}, terminated={terminated!r:.40} and "
            f"truncated={truncated!r:.40}. Make each an array with a number for each of its {count} envs."
        ) from None


def cost_in(info: Any) -> float:
    """One env's cost of a step: 0 if it gives none, and NaN if that is not one finite number."""
    cost = as_number(info.get(COST_KEY, 0)) if info else 0.0
    return cost if cost is not None and abs(cost) <= LARGEST_COST else math.nan


def gives_cost(info: Any) -> bool:
    if type(info) not in (list, tuple):
        return bool(info) and COST_KEY in info
    return any(info) and any(own and COST_KEY in own for own in info)  # Most are empty.


def read_costs(info: Any, count: int) -> np.ndarray:
    """`cost_in`, for each env of a batch."""
    if type(info) in (list, tuple):
        return np.array([cost_in(own) for own in info])
    try:
        costs = as_array(info[COST_KEY], float).reshape(count)
    except (TypeError, ValueError):
        return np.full(count, np.nan)
    costs[abs(costs) > LARGEST_COST] = np.nan
    return np.where(as_array(info.get(f"_{COST_KEY}", True)), costs, 0.0)


def read_episode_info(info: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, float]:
    """Those of `keys` that an episode's last info has, and `success`."""
    numbers = {}
    for key in keys:
        if key not in info or key == COST_KEY:  # That one is summed.
            continue
        number = as_number(info[key])
        if number is None:
            raise UserError(
                f"logger.info_keys names '{key}', but info['{key}'] is {info[key]!r:.60}, which is not one "
                "number. Make it a number, or remove it from logger.info_keys."
            )
        numbers[key] = number
    for key in SUCCESS_KEYS:
        success = as_number(info.get(key))  # Nobody asked for it, so another kind of value is no error.
        if success is not None:
            numbers.setdefault("success", success)
    return numbers


def read_extra(info: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """An entry of one env's info that the algorithm needs, as numbers of that shape."""
    if name not in info:
        raise UserError(
            f"The algorithm needs info['{name}'] at every step, but the env's info lacks it."
            f"{did_you_mean(name, map(str, info))} Make step() return it, or remove it from env_extras or "
            "replay_buffer.her_info."
        )
    value = info[name]
    if type(value) is np.ndarray and value.shape == shape and value.dtype.kind in "biuf":
        return value
    value = as_array(value, object if isinstance(value, list | tuple) else None)
    # Axes of length 1 may be added or left out.
    fits = value.squeeze().shape == tuple(length for length in shape if length != 1)
    try:
        if fits and info[name] is not None and value.dtype.kind not in "US":
            return value.astype(np.float32).reshape(shape)
    except (TypeError, ValueError):
        pass
    raise UserError(
        f"The algorithm needs info['{name}'] as numbers of shape {tuple(shape)}, but it is "
        f"{info[name]!r:.60}. Change the env, or the shape in env_extras or replay_buffer.her_info."
    )
