"""An env of 64x64 frames that cost nothing to draw."""

from typing import Any

import gymnasium
import numpy as np


class Flicker(gymnasium.Env):
    """Each frame is one random shade of grey."""

    observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._frame(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self._frame(), float(action[0]), False, False, {}

    def _frame(self) -> np.ndarray:
        return np.full((64, 64, 3), self.np_random.integers(256), np.uint8)


gymnasium.register("Flicker-v0", Flicker, max_episode_steps=100)
