"""Small envs to give to `sotarl.train`."""

import gymnasium
import numpy as np
from gymnasium import spaces

SMOKE = {"budget": "smoke", "device": "cpu"}


class Walk(gymnasium.Env):
    """Episodes of `length` steps that pay the action. It records the length of each that it has left."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=10, pay=None):
        self.length = length
        self.pay = pay
        self.time = 0
        self.lengths = []
        self.closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.time:
            self.lengths.append(self.time)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        reward = action.item() if self.pay is None else self.pay
        info = {"is_success": self.length == 10, "distance": 2 * self.time, "cost": self.time}
        return np.float32([self.time]), reward, False, self.time == self.length, info

    def close(self):
        self.closed = True


class Rig(Walk):
    """Only one can be open at a time."""

    in_use = False

    def __init__(self):
        if Rig.in_use:
            raise OSError("the rig is in use")
        Rig.in_use = True
        super().__init__()

    def close(self):
        Rig.in_use = False


def make_walk(**arguments):
    return Walk(**arguments)
