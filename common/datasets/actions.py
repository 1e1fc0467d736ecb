"""Brings logged actions from the env's terms to the agent's: [-1, 1], or counted from 0."""

import numpy as np

from sotarl.common.datasets.columns import Column, blocks
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec

# Unclipped exploration noise leaves an action a little outside its bounds. In half-ranges, no value may be
# further out than NOISE_LIMIT, and at most NOISY_SHARE of them further than half of that.
NOISE_LIMIT = 1.0
NOISY_SHARE = 0.1
MAX_INFERRED_CHOICES = 10_000


def read_actions(
    column: Column, spec: ActionSpec | None, discrete: bool, notes: list[str]
) -> tuple[np.ndarray, ActionSpec]:
    if spec is not None:
        discrete = spec.kind != "continuous"
        if column.width != spec.size:
            raise UserError(
                f"'{column.key}' has {column.width} values a row, but the env's {spec.kind} action has "
                f"{spec.size}. Save actions as env.step takes them, or check env.name."
            )
    values = column.numbers(np.float64 if discrete else np.float32)
    if discrete:
        why = (
            "which is not a discrete action. For continuous actions, use a script and an env that take them."
        )
        column.refuse(values != np.round(values), values, 0, why)
    if spec is None:
        spec = _infer(column, values, discrete)
        notes.append(f"With no env, the actions' bounds are the data's own range: {_bounds(spec)}.")
    return (_count_from_zero(column, values, spec) if discrete else _scale(column, values, spec, notes)), spec


def _infer(column: Column, values: np.ndarray, discrete: bool) -> ActionSpec:
    low = tuple(values.min(0).tolist())
    high = tuple(values.max(0).tolist())
    if not discrete:
        return ActionSpec(
            kind="continuous", shape=column.shape[1:] or (1,), dtype="float32", low=low, high=high
        )
    why = f"which would make over {MAX_INFERRED_CHOICES:,} choices. Number the actions from 0."
    column.refuse(values - low >= MAX_INFERRED_CHOICES, values, 0, why)
    if column.width == 1:
        return ActionSpec(kind="discrete", shape=(), dtype="int64", low=low, high=high)
    return ActionSpec(kind="multi_discrete", shape=column.shape[1:], dtype="int64", low=low, high=high)


def _count_from_zero(column: Column, values: np.ndarray, spec: ActionSpec) -> np.ndarray:
    why = f"outside the env's actions, {_bounds(spec)}. Check env.name."
    column.refuse((values < spec.low) | (values > spec.high), values, 0, why)
    values -= spec.low
    return values.astype(np.int64)


def _scale(column: Column, values: np.ndarray, spec: ActionSpec, notes: list[str]) -> np.ndarray:
    """The inverse of `ActionSpec.decode`, in place."""
    low = np.array(spec.low, np.float32)
    high = np.array(spec.high, np.float32)
    closed = np.isfinite(low) & np.isfinite(high)
    first = np.where(closed, spec.low, -1)
    last = np.where(closed, spec.high, 1)
    centre = (first + last) / 2
    half_range = np.where(last > first, (last - first) / 2, 1)
    limit = np.where(closed, 1, np.inf)
    why = (
        f"far outside the env's bounds, {_bounds(spec)}. Check env.name, or clip the actions if the env did."
    )
    clipped = 0
    noisy = 0
    for start, stop in blocks(len(values), 32 * spec.size):
        block = values[start:stop]
        inside = np.clip(block, low, high)
        if (inside != block).any():
            excess = abs(block - inside) / half_range
            column.refuse(excess > NOISE_LIMIT, block, start, why)
            noisy += int((excess > NOISE_LIMIT / 2).sum())
            if noisy > NOISY_SHARE * values.size:
                column.refuse(excess > NOISE_LIMIT / 2, block, start, f"one of many that are {why}")
            clipped += int(excess.any(1).sum())
        block[:] = np.clip((inside - centre) / half_range, -limit, limit)
    if clipped:
        notes.append(f"Clipped {clipped:,} of {len(values):,} actions to the env's bounds, {_bounds(spec)}.")
    return values


def _bounds(spec: ActionSpec) -> str:
    if len(set(spec.low)) == len(set(spec.high)) == 1:
        return f"{spec.low[0]:g} to {spec.high[0]:g}"
    low, high = (", ".join(f"{bound:g}" for bound in side) for side in (spec.low, spec.high))
    return f"[{low}] to [{high}]"
