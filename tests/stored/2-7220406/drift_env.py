"""A user's env, which has no name."""

import gymnasium
import numpy as np


class Drift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, wind=0.0):
        self.wind = wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal()
        self.steps = 0
        return np.float32([self.position, 0]), {}

    def step(self, action):
        self.position += float(action[0]) + self.wind + 0.1 * self.np_random.normal()
        self.steps += 1
        return np.float32([self.position, self.steps]), -abs(self.position), False, self.steps == 13, {}
