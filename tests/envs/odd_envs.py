"""Envs with habits and faults that real ones have. No torch here, so workers start quickly."""

import os
import random
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Plain(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        return np.zeros(1, np.float32)

    def pay(self):
        return 0.0

    def report(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), self.report()

    def step(self, action):
        self.steps += 1
        self.action = action
        return self.observe(), self.pay(), False, False, self.report()


class Scripted(Plain):
    """Has the given spaces, and returns the given values from step `first_step` on."""

    def __init__(self, observation_space=None, action_space=None, observation=None, first_step=1, **result):
        self.observation_space = observation_space or Plain.observation_space
        self.action_space = action_space or Plain.action_space
        self.observation = observation
        self.first_step = first_step
        self.result = result

    def observe(self):
        return self.observation_space.sample() if self.observation is None else self.observation

    def step(self, action):
        names = ("observation", "reward", "terminated", "truncated", "info")
        result = dict(zip(names, super().step(action), strict=True))
        if self.steps >= self.first_step:
            result |= self.result
        return tuple(result.values())


class OldStep(Plain):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class OldReset(Plain):
    def reset(self):
        return self.observe()


class NoResetInfo(Plain):
    def reset(self, *, seed=None, options=None):
        return self.observe()


class OneAtATime(Plain):
    """Holds a lock file, as a robot's driver does."""

    def __init__(self, lock):
        os.close(os.open(lock, os.O_CREAT | os.O_EXCL))
        self.lock = Path(lock)

    def close(self):
        self.lock.unlink()


class GlobalNoise(Plain):
    """Draws as it is built, as it resets, and at every `period`th step."""

    def __init__(self, period=1):
        self.period = period
        self.offset = np.random.random()

    def reset(self, *, seed=None, options=None):
        self.bonus = random.random()
        return super().reset(seed=seed)

    def pay(self):
        if self.steps % self.period:
            return self.offset + self.bonus
        return np.random.normal() + random.gauss(0, 1)

    def report(self):
        return {"steps": self.steps, "is_success": np.True_, "goal": [self.steps, 7], "note": "text"}


class Curriculum(Plain):
    """Its level rises with each episode, and shows only in the reward of the third step."""

    level = 0

    def reset(self, *, seed=None, options=None):
        self.level += 1
        return super().reset(seed=seed)

    def pay(self):
        return float(self.level * (self.steps == 3))


class SavedCurriculum(Curriculum):
    def state_dict(self):
        return {"level": np.int64(self.level)}

    def load_state_dict(self, state):
        self.level = state["level"]


class Board(Plain):
    observation_space = spaces.Box(0, 255, (7, 7, 20), np.uint8)

    def observe(self):
        return self.np_random.integers(0, 2, (7, 7, 20), np.uint8)


def make_scripted(reward=1.0):
    return Scripted(reward=reward)


for env in (
    Scripted,
    OldStep,
    OldReset,
    NoResetInfo,
    OneAtATime,
    GlobalNoise,
    Curriculum,
    SavedCurriculum,
    Board,
):
    gymnasium.register(f"Odd{env.__name__}-v0", env, max_episode_steps=4)
