"""A wrapper for envs that declare small codes, such as a board's pieces, as uint8 pixels."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sotarl.common.envs.spaces import leaf_spaces
from sotarl.common.spec.paths import nest, value_at


class CodesAsValues(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Turns each uint8 Box into float32, so that it is not read as an image and divided by 255."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.ObservationWrapper.__init__(self, env)
        self.leaves = dict(leaf_spaces(env.observation_space))
        self.boxes = {
            path: spaces.Box(leaf.low.astype(np.float32), leaf.high.astype(np.float32))
            for path, leaf in self.leaves.items()
            if isinstance(leaf, spaces.Box) and leaf.dtype == np.uint8
        }
        self.observation_space = nest(self.leaves | self.boxes, spaces.Dict, spaces.Tuple)

    def observation(self, observation: Any) -> Any:
        values = {path: value_at(observation, path) for path in self.leaves}
        return nest(values | {path: np.asarray(values[path], np.float32) for path in self.boxes})
