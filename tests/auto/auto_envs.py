"""Tiny envs, each with one trait that `auto` should notice or survive."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces


class Puck(gymnasium.Env):
    """A push changes its speed. It should stay near 0. With `speed=False`, only its place shows."""

    action_space = spaces.Discrete(2)

    def __init__(self, speed=True, length=40):
        self.size = 1 + speed
        self.length = length
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.state = self.np_random.uniform(-1, 1, 2) * [1, 0.1]
        return np.float32(self.state[: self.size]), {}

    def step(self, action):
        self.steps += 1
        self.state += self.state[1], 0.02 * (action - 0.5) - 0.01 * self.state[0] - 0.02 * self.state[1]
        return np.float32(self.state[: self.size]), -abs(self.state[0]), False, self.steps == self.length, {}


class Fuse(gymnasium.Env):
    """It has no time limit. Each step costs 0.3, and a strong action ends it, for a cost of 9."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, bonus=0.0):
        self.bonus = bonus  # For a gentle action.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        blows = abs(action[0]) > 0.7
        reward = -9.0 if blows else -0.3 + self.bonus * (abs(action[0]) < 0.1)
        return np.zeros(1, np.float32), reward, blows, False, {}


class Board(gymnasium.Env):
    """It declares small codes as pixels, and never pays."""

    observation_space = spaces.Box(0, 255, (5, 5, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(4, size=(5, 5, 3), dtype=np.uint8), 0.0, False, False, {}


class Parts(gymnasium.Env):
    """Each part of the observation and of the action changes the return."""

    def __init__(self, image=False, mixed=True):
        parts = {"at": spaces.Box(-99, 99, (2,)), "kind": spaces.Discrete(3)}
        if image:
            parts["camera"] = spaces.Box(0, 255, (6, 6, 2), np.uint8)
        self.observation_space = spaces.Dict(parts)
        gear = spaces.Discrete(3, start=1)
        self.action_space = spaces.Dict(gear=gear, push=spaces.Box(0, 5, (1,))) if mixed else gear

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        push = action["gear"] + action["push"][0] if isinstance(action, dict) else action
        return self.observation_space.sample(), float(push * self.np_random.random()), False, False, {}


class Luck(Puck):
    """The action picks which of two draws is paid. So policies differ on given episodes, by luck alone."""

    def step(self, action):
        return (
            np.float32(self.np_random.normal(size=2)),
            self.np_random.normal(size=2)[action],
            True,
            False,
            {},
        )


class Fragile(Puck):
    """It fails in a run that stacks frames, as that adds a wrapper that copies each observation."""

    class Observation(np.ndarray):
        def __deepcopy__(self, memo):
            if os.environ.get("FRAGILE_DIES"):
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("no copies")

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.view(self.Observation), *rest


gymnasium.register("Parts-v0", Parts, max_episode_steps=11)
gymnasium.register("Board-v0", Board, max_episode_steps=20)
