"""A small env with images, which needs no renderer."""

import gymnasium
import numpy as np


class Spot(gymnasium.Env):
    """One pixel is lit. Naming the half that it is in pays 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (6, 6, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward = float(action == self.place // 18)
        return self._show(), reward, False, False, {}

    def _show(self):
        self.place = self.np_random.integers(36)
        return (255 * (np.arange(36) == self.place)).astype(np.uint8).reshape(6, 6, 1)
