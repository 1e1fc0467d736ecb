"""A wrapper for envs that declare small codes, such as a board's pieces, as uint8 pixels."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class CodesAsValues(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Turns each uint8 Box into float32, so that it is not read as an image and divided by 255."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.ObservationWrapper.__init__(self, env)
        self.observation_space = _float_space(env.observation_space)

    def observation(self, observation: Any) -> Any:
        return _float_values(observation, self.env.observation_space)


def _holds_bytes(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8


def _float_space(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _float_space(entry) for key, entry in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_float_space(entry) for entry in space])
    if _holds_bytes(space):
        return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
    return space


def _float_values(value: Any, space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _float_values(value[key], entry) for key, entry in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_float_values(item, entry) for item, entry in zip(value, space, strict=True))
    return np.asarray(value, np.float32) if _holds_bytes(space) else value
