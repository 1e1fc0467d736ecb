"""Envs whose observation has entries that an actor should not read."""

import gymnasium
import numpy as np
from gymnasium import spaces

VECTOR = spaces.Box(-1, 1, (3,))
STATE = spaces.Box(-1, 1, (5,))
IMAGE = spaces.Box(0, 255, (8, 8, 1), np.uint8)
LAYOUTS = {
    "groups": {"policy": VECTOR, "critic": STATE},
    "only_policy": {"policy": VECTOR},
    "taught": {"policy": VECTOR, "teacher": STATE},
    "pixel_actor": {"policy": IMAGE, "critic": STATE},
    "pixel_critic": {"policy": VECTOR, "critic": IMAGE, "spare": spaces.Discrete(3, start=1)},
    "masked": {"actor": VECTOR, "critic": STATE, "action_mask": spaces.MultiBinary(3)},
    "extras": {"policy": STATE, "critic": VECTOR},
    "nested": {"arm": spaces.Dict(joints=VECTOR, load=STATE), "goal": spaces.Discrete(4)},
}


class Entries(gymnasium.Env):
    """Random observations, in episodes of 7 steps."""

    def __init__(self, layout="groups", discrete=False):
        self.observation_space = spaces.Dict(LAYOUTS[layout])
        self.action_space = spaces.Discrete(3) if discrete or layout == "masked" else spaces.Box(-1, 1, (2,))

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        observation = self.observation_space.sample()
        if "action_mask" in observation:
            observation["action_mask"][self.np_random.integers(3)] = 1
        return observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), float(np.sum(action)), False, self.steps == 7, {"cost": 1.0}


class Target(gymnasium.Env):
    """One step, which pays for an action near a target. `critic` has that, and `policy` a noisy copy."""

    observation_space = spaces.Dict(policy=spaces.Box(-2, 2, (1,)), critic=spaces.Box(-2, 2, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        target = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        self.shown = {"critic": target, "policy": np.float32(self.np_random.normal(0, 0.05) - target)}
        return self.shown, {}

    def step(self, action):
        return self.shown, -float(abs(action - self.shown["critic"])[0]), True, False, {}
