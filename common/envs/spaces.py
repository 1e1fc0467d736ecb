"""Reads Gymnasium spaces into specs."""

from collections.abc import Iterator

import numpy as np
from gymnasium import Space, spaces

from sotarl.common.errors import UserError
from sotarl.common.spec import ActionKind, ActionSpec, ObservationSpec, Part, Spec


def read_spaces(observation_space: Space, action_space: Space) -> Spec:
    return Spec(observation=read_observation_space(observation_space), action=read_action_space(action_space))


def read_observation_space(space: Space) -> ObservationSpec:
    parts = tuple(_parts(space, ()))
    if not parts:
        raise UserError("The env's observation space is empty. Give it at least one array.")
    sizes = {part.encoded_shape[1:] for part in parts if part.is_image}
    if len(sizes) > 1:
        raise UserError(f"The observation's images differ in size: {sorted(sizes)}. Resize them to one size.")
    return ObservationSpec(parts=parts)


def _parts(space: Space, path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from _parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, item in enumerate(space.spaces):
            yield from _parts(item, (*path, index))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = _choices(space)
        yield Part(path=path, kind="categories", shape=space.shape or (), counts=counts, starts=starts)
    elif isinstance(space, spaces.Box) and _is_image(space):
        channels_last = len(space.shape) > 2 and space.shape[-1] <= min(space.shape[-3:-1])
        yield Part(path=path, kind="image_hwc" if channels_last else "image_chw", shape=space.shape)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(path=path, kind="values", shape=space.shape)
    else:
        raise UserError(
            f"Observations of type {type(space).__name__} are not supported. Use env.wrappers to turn them "
            "into Box, Discrete, MultiDiscrete or MultiBinary spaces, or a Dict or Tuple of those."
        )


def _is_image(space: spaces.Box) -> bool:
    return space.dtype == np.uint8 and len(space.shape) >= 2 and bool((space.high == 255).all())


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[tuple[int, ...], tuple[int, ...]]:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist())


def read_action_space(space: Space) -> ActionSpec:
    kind: ActionKind
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        # Envs write "unbounded" as infinity or as the largest float32.
        low, high = (np.where(abs(x) < 1e30, x, np.copysign(np.inf, x)) for x in (space.low, space.high))
        kind = "continuous"
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts, starts = _choices(space)
        low = np.array(starts)
        high = np.add(starts, counts) - 1
        kind = "discrete" if isinstance(space, spaces.Discrete) else "multi_discrete"
    elif isinstance(space, spaces.MultiBinary):
        kind = "multi_discrete"
        low = np.zeros(space.shape)
        high = np.ones(space.shape)
    else:
        raise UserError(
            f"The action space {space} is not supported. Use env.wrappers to turn it into a Box of floats, "
            "or a Discrete, MultiDiscrete or MultiBinary space."
        )
    bounds = tuple(low.ravel().tolist()), tuple(high.ravel().tolist())
    return ActionSpec(
        kind=kind, shape=space.shape or (), dtype=str(space.dtype), low=bounds[0], high=bounds[1]
    )
