"""Brings logged actions from the env's terms to the agent's: [-1, 1], or counted from 0."""

import numpy as np

from sotarl.common.datasets.columns import Column, Entries, blocks, side_by_side
from sotarl.common.datasets.keys import named
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionPart, ActionSpec
from sotarl.common.spec.actions import kind_of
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
        _check_widths(columns, spec, request)
    if request.has_env and request.columns.discrete is not None:
        request.notes.append("The env gives the actions, so replay_buffer.columns.discrete has no effect.")
    column = side_by_side(list(columns.values()))
    discrete = _discrete_columns(columns, column, request) if spec is None else ~np.array(spec.is_continuous)
    values = column.numbers(np.float64 if discrete.all() else np.float32)
    why = "which is not a discrete action. For continuous actions, use a script and an env that take them."
    if spec and spec.kind == "mixed":
        why = f"but that column is discrete. The action is {spec.reading()}."
    elif not spec and request.columns.discrete:
        why = "but replay_buffer.columns.discrete says that it is a choice."
    choices = values[:, discrete]
    column.refuse(choices != choices.round(), choices, 0, why)
    if spec is None:
        spec = _infer(columns, column, values, discrete)
        request.notes.append(f"With no env, the actions' bounds are the data's own range: {bounds(spec)}.")
    elif request.widens_actions:
        own = _infer(columns, column, values, discrete)
        low, high = np.minimum(spec.low, own.low).tolist(), np.maximum(spec.high, own.high).tolist()
        spec = ActionSpec(**spec.model_dump() | {"low": low, "high": high})
    lowest, highest = np.array([spec.low, spec.high])[:, discrete]
    why = f"outside {request.owner}'s actions, {bounds(spec)}. {request.misfit()}"
    column.refuse((choices < lowest) | (choices > highest), choices, 0, why)
    return spec.encode_values(values) if discrete.all() else _scale(column, values, spec, request), spec


def bounds(spec: ActionSpec) -> str:
    return f"{listed(spec.low)} to {listed(spec.high)}"


def _discrete_columns(columns: Entries, joined: Column, request: Request) -> np.ndarray:
    """A flag for each column, where no env says."""
    own_names = ["/".join(map(str, path or [i])) for path, each in columns.items() for i in range(each.width)]
    names = np.array(request.action_names or own_names)
    is_label = np.isin(names, request.labelled)
    if request.columns.discrete is not None:
        distinct = list(dict.fromkeys(names.tolist()))
        return is_label | np.isin(names, named(request.columns, "discrete", distinct, "action's columns"))
    if request.discrete is not None:
        return np.full(joined.width, request.discrete)
    values = joined.numbers()
    whole = (values == np.round(values)).all(0)
    is_narrow = np.ptp(values, axis=0) < MAX_SUGGESTED_CHOICES
    discrete = whole if whole.all() and (is_label.any() or is_narrow.all()) else is_label
    # A dial is often saved as whole numbers, so one beside fractions is no choice unless the user says so.
    if (assumed := whole & ~is_label & (is_narrow | whole.all())).any():
        request.notes.append(
            f"These action columns hold whole numbers: {', '.join(dict.fromkeys(names[assumed]))}. Assumed "
            f"that they are {'discrete' if discrete.all() else 'continuous'}. To choose, list those that are "
            "choices in replay_buffer.columns.discrete."
        )
    return discrete


def _check_widths(columns: Entries, spec: ActionSpec, request: Request) -> None:
    sizes = {part.path: part.size for part in spec.parts} | {(): spec.size}
    for path, column in columns.items():
        if column.width != sizes[path]:
            advice = request.misfit("Save actions as env.step takes them, or check env.name.")
            raise UserError(
                f"'{column.key}' has {column.width} values a row, but {request.owner}'s {spec.kind} action "
                f"has {sizes[path]}. {advice}"
            )
    if spec.parts and () in columns:
        order = ", ".join(part.name for part in spec.parts)
        request.notes.append(
            f"'{columns[()].key}' is one array. Assumed that each row holds, in this order: {order}."
        )


def _infer(columns: Entries, joined: Column, values: np.ndarray, discrete: np.ndarray) -> ActionSpec:
    low = tuple(values.min(0).tolist())
    high = tuple(values.max(0).tolist())
    choices = values[:, discrete]
    why = f"which would make over {MAX_INFERRED_CHOICES:,} choices. Number the actions from 0."
    joined.refuse(choices - choices.min(0) >= MAX_INFERRED_CHOICES, choices, 0, why)
    dtype = "int64" if discrete.all() else "float32"
    fields = kind_of((~discrete).tolist()) | {"dtype": dtype, "low": low, "high": high}
    if () in columns:
        return ActionSpec(**fields, shape=() if fields["kind"] == "discrete" else joined.shape[1:] or (1,))
    parts = []
    start = 0
    for path, column in columns.items():
        single_value, dtype = ((), "int64") if discrete[start] else ((1,), "float32")
        parts.append(ActionPart(path=path, shape=column.shape[1:] or single_value, dtype=dtype))
        start += column.width
    return ActionSpec(**fields, shape=(joined.width,), parts=tuple(parts))


def _scale(column: Column, values: np.ndarray, spec: ActionSpec, request: Request) -> np.ndarray:
    """The inverse of `ActionSpec.decode`, in place."""
    low = np.array(spec.low, np.float32)
    high = np.array(spec.high, np.float32)
    centre, scale, _, _ = spec.affine
    # Where low equals high, the action becomes 0, which decodes to that value.
    half_range = np.where(scale > 0, scale, 1)
    # A choice, or a dimension with an open end, is not scaled, so it is not clipped to [-1, 1].
    limit = np.where(np.isfinite(low) & np.isfinite(high) & spec.is_continuous, 1, np.inf)
    limits = f"{request.owner}'s bounds, {bounds(spec)}."
    why = f"far outside {limits} {request.misfit('Check env.name, or clip the actions if the env did.')}"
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
        request.notes.append(f"Clipped {clipped:,} of {len(values):,} actions to {limits}")
    return values
