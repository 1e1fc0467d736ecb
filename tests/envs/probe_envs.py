"""Tiny Gymnasium envs whose right numbers are known. No torch here, so workers start quickly."""

import os
import subprocess
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes [steps so far, a random tag of the episode, the last action], and pays 1 a step."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 1}
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, length=None, offset=0.0, render_mode=None):
        self.length = length
        self.offset = offset
        self.render_mode = render_mode
        self.state = np.zeros(3, np.float32)  # One array for every observation, as some envs have.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.state[:] = self.offset, self.np_random.random(), 0
        return self.state, {}

    def step(self, action):
        self.steps += 1
        self.state[0] = self.offset + self.steps
        self.state[2] = action[0]
        return self.state, 1.0, self.steps == self.length, False, {}

    def render(self):
        return np.full((20, 30, 3), self.steps, np.uint8)


class Uneven(Counter):
    """Each new copy takes the next of `lengths`."""

    made = 0

    def __init__(self, lengths):
        super().__init__(lengths[Uneven.made % len(lengths)])
        Uneven.made += 1


class OddError(Exception):
    def __init__(self, first, second):  # Pickle cannot rebuild this.
        super().__init__(f"{first} {second}")


class Faulty(Counter):
    """Goes wrong on its third step."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        observation, *rest = super().step(action)
        if self.steps == 3 and self.fault == "raise":
            raise OddError("gearbox", "jammed")
        if self.steps == 3 and self.fault == "shape":
            observation = observation[:2]
        if self.steps == 3 and self.fault == "kill":
            os.kill(os.getpid(), 9)
        return observation, *rest


class WithSimulator(Counter):
    """Starts a process that it never ends. From step 20 it touches `stepping`, and may then hang."""

    def __init__(self, hang=False):
        super().__init__(length=50)
        self.hang = hang
        self.simulator = None

    def step(self, action):
        if self.steps == 20 and self.simulator is None:
            self.simulator = subprocess.Popen(["sleep", "300"])
            Path("stepping").touch()
            time.sleep(300 if self.hang else 0)
        return super().step(action)


IMAGE = spaces.Box(0, 255, (8, 6, 3), np.uint8)
VECTOR = spaces.Box(-1, 1, (2,), np.float64)
SPACES = {
    "box": VECTOR,
    "start": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([2, 3], start=[5, -1]),
    "binary": spaces.MultiBinary(2),
    "bytes": spaces.Box(0, 255, (16,), np.uint8),
    "tuple": spaces.Tuple([spaces.Discrete(2), VECTOR]),
    "nested": spaces.Dict([("z", VECTOR), ("a", spaces.Dict(y=spaces.Discrete(2), x=VECTOR))]),
    "image": IMAGE,
    "mixed": spaces.Dict(camera=IMAGE, state=VECTOR),
    "text": spaces.Text(4),
}


class Spaces(gymnasium.Env):
    """Observes samples of any of `SPACES`, and keeps the last action."""

    def __init__(self, observation="box", action="box"):
        self.observation_space = SPACES[observation]
        self.action_space = SPACES[action]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.action = action
        return self.observation_space.sample(), 0.0, False, False, {}


class ScaleReward(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


for env in (Counter, Uneven, Faulty, WithSimulator, Spaces):
    gymnasium.register(f"Probe{env.__name__}-v0", env, disable_env_checker=True)
