"""Envs with awkward spaces or renderers. Name them as `env.name=deploy_envs:Mixed-v0`."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

ACTIONS = {
    "box": spaces.Box(np.array([[0.0, -5.0]]), np.array([[1.0, 20.0]]), dtype=np.float64),
    "open": spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf])),
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[5, -1]),
    "binary": spaces.MultiBinary(3),
}


class Mixed(gymnasium.Env):
    """Every kind of observation at once, at random."""

    def __init__(self, action="box"):
        self.action_space = ACTIONS[action]
        self.observation_space = spaces.Dict(
            {
                "arm": spaces.Tuple([spaces.Box(900, 1100, (2, 2)), spaces.Discrete(3, start=-1)]),
                "arm/0": spaces.MultiDiscrete([2, 4], start=[1, 0]),
                "camera": spaces.Box(0, 255, (8, 8, 3), np.uint8),
                "depth": spaces.Box(0, 255, (8, 8), np.uint8),
            }
        )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(np.sum(action)), False, False, {}


class Fading(gymnasium.Env):
    """Its picture is 20 grey levels brighter at each step. It draws from the global generators."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    observation_space = spaces.Box(-9, 9, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None, breaks_at=None):
        self.render_mode = render_mode
        self.breaks_at = breaks_at

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([np.random.rand(), torch.rand(())]), float(action[0]), False, False, {}

    def render(self):
        if self.steps == self.breaks_at:
            raise RuntimeError("the screen broke")
        return np.full((25, 37, 3), 20 * self.steps, np.uint8)


gymnasium.register("Mixed-v0", Mixed, max_episode_steps=10)
gymnasium.register("Fading-v0", Fading, max_episode_steps=10)
