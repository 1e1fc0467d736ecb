"""Reads Gymnasium spaces into specs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sotarl.common.errors import UserError
from sotarl.common.spec import ActionPart, ActionSpec, LeftOut, ObservationSpec, Part, Spec
from sotarl.common.spec.actions import kind_of
from sotarl.common.spec.paths import SpacePath, path_name

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Grey, colour and RGBA images, and short stacks of frames, have no more channels than this.
FEW_CHANNELS = 4
# The policy has one output for each whole number in an integer Box's range.
MOST_INTEGER_CHOICES = 10_000


class AgentActions(spaces.Dict):
    """The action space of an env with several agents, by their names."""


def read_spaces(observation_space: Space, action_space: Space) -> Spec:
    return Spec(observation=read_observation_space(observation_space), action=read_action_space(action_space))


def check_same_spaces(first: Spec, other: Spec) -> None:
    if differences := first.differences(other):
        raise UserError(
            f"Two copies of the env have different spaces. {' '.join(differences)} Give every copy the same."
        )


def own_order(space: Space, path: SpacePath = ()) -> list[SpacePath]:
    """The paths of the arrays, with each Dict's keys in the order that it has them."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [path]
    items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
    # Several agents are always listed in sorted order.
    items = sorted(items) if isinstance(space, AgentActions) else items  # type: ignore[assignment]
    return [leaf for key, item in items for leaf in own_order(item, (*path, key))]


def leaf_spaces(space: Space, path: SpacePath = ()) -> Iterator[tuple[SpacePath, Any]]:
    """What the Dict and Tuple spaces hold, in the order that specs use."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from leaf_spaces(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, item in enumerate(space.spaces):
            yield from leaf_spaces(item, (*path, index))
    else:
        yield path, space


def read_observation_space(space: Space) -> ObservationSpec:
    parts = []
    left_out = []
    for path, leaf in leaf_spaces(space):
        if isinstance(leaf, ARRAY_SPACES):
            parts.append(_read_part(leaf, path))
        else:
            left_out.append(LeftOut(path=path, space_type=type(leaf).__name__))
    if left_out and not parts:
        entry = left_out[0]
        raise UserError(
            f"Observations of type {entry.space_type} are not supported, so nothing can read "
            f"{path_name('observation', entry.path)}. Use env.wrappers to turn them into Box, Discrete, "
            "MultiDiscrete or MultiBinary spaces, or a Dict or Tuple of those."
        )
    if all(0 in part.shape for part in parts):
        raise UserError(
            "The env's observation space is empty. Give it at least one value, such as a constant."
        )
    sizes = {part.encoded_shape[1:] for part in parts if part.is_image}
    if len(sizes) > 1:
        raise UserError(f"The observation's images differ in size: {sorted(sizes)}. Resize them to one size.")
    return ObservationSpec(parts=tuple(parts), left_out=tuple(left_out))


def _read_part(space: Any, path: SpacePath) -> Part:
    shape = space.shape or ()
    fields: dict[str, Any] = {"path": path, "shape": shape, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = _choices(space)
        return Part(kind="categories", counts=counts, starts=starts, **fields)
    if isinstance(space, spaces.MultiBinary):
        fields.update(low=(0,), high=(1,), multi_binary=True)
    else:
        fields.update(low=_compact(space.low), high=_compact(space.high))
    if len(shape) < 2 or 0 in shape:
        return Part(kind="values", **fields)
    if space.dtype == np.uint8 and fields["high"] == (255,):
        return Part(kind="image_hwc" if has_channels_last(shape) else "image_chw", **fields)
    return Part(kind="values", grid="hwc" if has_channels_last(shape) else "chw", **fields)


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether the last three axes are [H, W, C], and not [C, H, W]."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    if middle in (first, last):  # Two equal neighbours are the sides of a square.
        return middle == first
    if min(first, last) <= FEW_CHANNELS and min(first, last) <= middle:
        return last <= first
    # Otherwise the sides are the two neighbours that are nearest in length.
    return max(first, middle) / min(first, middle) <= max(middle, last) / min(middle, last)


def _compact(bound: np.ndarray) -> tuple[float, ...]:
    values = bound.ravel().astype(float)
    if (values == values[:1]).all():
        values = values[:1]
    return tuple(values.tolist())


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[tuple[int, ...], tuple[int, ...]]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist())


def read_action_space(space: Space) -> ActionSpec:
    parts, low, high = [], [], []
    for path, leaf in leaf_spaces(space):
        lowest, highest = _action_bounds(leaf, path)
        low += lowest.ravel().tolist()
        high += highest.ravel().tolist()
        parts.append(ActionPart(path=path, shape=leaf.shape or (), dtype=str(leaf.dtype)))
    if not low:
        raise UserError("The env's action space is empty. Give it at least one value.")
    fields = kind_of([part.is_continuous for part in parts for _ in range(part.size)])
    fields.update(low=low, high=high, dtype=str(np.result_type(*(part.dtype for part in parts))))
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):  # Even with one dimension.
        fields["kind"] = "multi_discrete"
    if not parts[0].path:
        return ActionSpec(**fields, shape=parts[0].shape)
    agents = tuple(sorted(space.spaces)) if isinstance(space, AgentActions) else ()
    return ActionSpec(**fields, shape=(len(low),), parts=tuple(parts), agents=agents)


def _action_bounds(space: Space, path: SpacePath) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = _choices(space)
        return np.array(starts), np.add(starts, counts) - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    if not isinstance(space, spaces.Box):
        where = f" of {path_name('action', path)}" if path else ""
        raise UserError(
            f"The action space {space}{where} is not supported. Use env.wrappers to turn it into a Box, "
            "Discrete, MultiDiscrete or MultiBinary space, or a Dict or Tuple of those."
        )
    bounds = np.array([space.low, space.high], float)
    if not np.issubdtype(space.dtype, np.floating) and (bounds[1] - bounds[0] >= MOST_INTEGER_CHOICES).any():
        raise UserError(
            f"{path_name('action', path)} is a Box of integers with more than {MOST_INTEGER_CHOICES:,} "
            "values in one dimension. Narrow its bounds, or make it a Box of floats."
        )
    # Envs write "unbounded" as infinity or as the largest float32.
    low, high = np.where(abs(bounds) < 1e30, bounds, np.copysign(np.inf, bounds))
    return low, high
