"""Brings logged actions from the env's terms to the agent's: [-1, 1], or counted from 0."""

import numpy as np

from sotarl.common.datasets.columns import Column, Entries, blocks, top_key
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionKind, ActionPart, ActionSpec
from sotarl.common.spec.paths import listed

# Unclipped exploration noise leaves an action a little outside its bounds. In half-ranges, no value may be
# further out than NOISE_LIMIT, and at most NOISY_SHARE of them further than half of that.
NOISE_LIMIT = 1.0
NOISY_SHARE = 0.1
MAX_INFERRED_CHOICES = 10_000
# For an agent that takes either kind of action, whole numbers of a wider range are continuous.
MAX_SUGGESTED_CHOICES = 100


def read_actions(
    columns: Entries, spec: ActionSpec | None, request: Request
) -> tuple[np.ndarray, ActionSpec]:
    """With no `spec`, the data gives one."""
    if spec is not None:
        _check_widths(columns, spec, request.notes)
    column = _side_by_side(list(columns.values()))
    discrete = request.discrete if spec is None else spec.kind != "continuous"
    if discrete is None:
        discrete = _suggests_choices(column, request.notes)
    values = column.numbers(np.float64 if discrete else np.float32)
    if discrete:
        why = (
            "which is not a discrete action. For continuous actions, use a script and an env that take them."
        )
        column.refuse(values != np.round(values), values, 0, why)
    if spec is None:
        spec = _infer(columns, column, values, discrete)
        request.notes.append(f"With no env, the actions' bounds are the data's own range: {bounds(spec)}.")
    elif request.widens_actions:
        own = _infer(columns, column, values, discrete)
        wider = {
            "low": np.minimum(spec.low, own.low).tolist(),
            "high": np.maximum(spec.high, own.high).tolist(),
        }
        spec = ActionSpec(**spec.model_dump() | wider)
    if not discrete:
        return _scale(column, values, spec, request.notes), spec
    why = f"outside the env's actions, {bounds(spec)}. Check env.name."
    column.refuse((values < spec.low) | (values > spec.high), values, 0, why)
    values -= spec.low
    return values.astype(np.int64), spec


def bounds(spec: ActionSpec) -> str:
    return f"{listed(spec.low)} to {listed(spec.high)}"


def _suggests_choices(column: Column, notes: list[str]) -> bool:
    values = column.numbers()
    if (values != np.round(values)).any():
        return False
    discrete = bool(np.ptp(values, axis=0).max() < MAX_SUGGESTED_CHOICES)
    notes.append(
        f"The actions are whole numbers that span {'at most' if discrete else 'over'} "
        f"{MAX_SUGGESTED_CHOICES} values. Assumed that they are {'discrete' if discrete else 'continuous'}."
    )
    return discrete


def _check_widths(columns: Entries, spec: ActionSpec, notes: list[str]) -> None:
    sizes = {part.path: part.size for part in spec.parts} | {(): spec.size}
    for path, column in columns.items():
        if column.width != sizes[path]:
            raise UserError(
                f"'{column.key}' has {column.width} values a row, but the env's {spec.kind} action has "
                f"{sizes[path]}. Save actions as env.step takes them, or check env.name."
            )
    if spec.parts and () in columns:
        order = ", ".join(part.name for part in spec.parts)
        notes.append(
            f"'{columns[()].key}' is one array. Assumed that each row holds, in this order: {order}."
        )


def _side_by_side(columns: list[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]

    def read(start: int, stop: int) -> np.ndarray:
        return np.concatenate([column.finite(start, stop, np.float64) for column in columns], axis=1)

    shape = (len(columns[0]), sum(column.width for column in columns))
    return Column(top_key(columns[0].key), shape, np.dtype(np.float64), read, columns[0].place)


def _infer(columns: Entries, joined: Column, values: np.ndarray, discrete: bool) -> ActionSpec:
    low = tuple(values.min(0).tolist())
    high = tuple(values.max(0).tolist())
    kind: ActionKind = "continuous"
    dtype = "float32"
    shape = joined.shape[1:] or (1,)
    if discrete:
        why = f"which would make over {MAX_INFERRED_CHOICES:,} choices. Number the actions from 0."
        joined.refuse(values - low >= MAX_INFERRED_CHOICES, values, 0, why)
        kind = "discrete" if joined.width == 1 else "multi_discrete"
        dtype = "int64"
        shape = () if joined.width == 1 else shape
    if () in columns:
        return ActionSpec(kind=kind, shape=shape, dtype=dtype, low=low, high=high)
    single_value = () if discrete else (1,)
    parts = tuple(
        ActionPart(path=path, shape=column.shape[1:] or single_value, dtype=dtype)
        for path, column in columns.items()
    )
    return ActionSpec(kind=kind, shape=(joined.width,), dtype=dtype, low=low, high=high, parts=parts)


def _scale(column: Column, values: np.ndarray, spec: ActionSpec, notes: list[str]) -> np.ndarray:
    """The inverse of `ActionSpec.decode`, in place."""
    low = np.array(spec.low, np.float32)
    high = np.array(spec.high, np.float32)
    centre, scale, _, _ = spec.affine
    # Where low equals high, the action becomes 0, which decodes to that value.
    half_range = np.where(scale > 0, scale, 1)
    # A dimension with an open end is not scaled, so it is not clipped to [-1, 1].
    limit = np.where(np.isfinite(low) & np.isfinite(high), 1, np.inf)
    why = f"far outside the env's bounds, {bounds(spec)}. Check env.name, or clip the actions if the env did."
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
        notes.append(f"Clipped {clipped:,} of {len(values):,} actions to the env's bounds, {bounds(spec)}.")
    return values
