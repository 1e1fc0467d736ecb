"""One small task, written for each env library. No torch here, so workers start quickly.

An episode draws a length from 2 to 5, and a tag. It shows [time, length, tag], and pays the time. An even
length terminates, and an odd one is truncated. Only the action `time % 2` is legal, and the other costs 100.
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from sotarl.common.envs.base import Backend

CLOCK = spaces.Box(0, 9, (3,))
WITH_MASK = spaces.Dict(clock=CLOCK, action_mask=spaces.MultiBinary(2))


def first_clock(uniform):
    """From two numbers between 0 and 1."""
    return np.float32([0, 2 + int(4 * uniform[0]), uniform[1]])


class Clock(gymnasium.Env):
    """Its mask is in the info, or comes from a method."""

    observation_space = CLOCK
    action_space = spaces.Discrete(2)

    def __init__(self, by_method=False):
        if by_method:
            self.action_masks = self.legal

    def legal(self):
        return np.arange(2) == self.clock[0] % 2

    def info(self):
        mask = {} if hasattr(self, "action_masks") else {"action_mask": self.legal()}
        return {"time": float(self.clock[0])} | mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = first_clock(self.np_random.random(2))
        return self.clock, self.info()

    def step(self, action):
        fine = 100 * (not self.legal()[action])
        self.clock[0] += 1  # In place, as some envs do.
        time, length, _ = self.clock.tolist()
        ended = time == length
        return self.clock, time - fine, ended and length % 2 == 0, ended and length % 2 == 1, self.info()


def sync(num_envs, mode="NextStep", by_method=False):
    return SyncVectorEnv([lambda: Clock(by_method)] * num_envs, autoreset_mode=mode)


def wrapped(num_envs, mode, by_method=False):
    return RecordEpisodeStatistics(sync(num_envs, mode, by_method))


def listed(num_envs, mode):
    return DictInfoToList(sync(num_envs, mode))


def in_processes(num_envs, mode="NextStep", by_method=False, shared_memory=True):
    return AsyncVectorEnv([lambda: Clock(by_method)] * num_envs, shared_memory, autoreset_mode=mode)


class Solo:
    """PettingZoo's parallel API, with one agent."""

    possible_agents = ("solo",)

    def __init__(self):
        self.env = Clock()

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return Clock.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["solo"]
        return tuple({"solo": value} for value in self.env.reset(seed=seed))

    def step(self, actions):
        result = self.env.step(actions["solo"])
        self.agents = [] if result[2] or result[3] else self.agents
        return tuple({"solo": value} for value in result)

    def close(self):
        pass


class Wall:
    """Of a library that sotarl has no backend for."""

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.clocks = np.zeros((num_envs, 3), np.float32)


class WallBackend(Backend):
    observation_space = CLOCK
    action_space = Clock.action_space

    @classmethod
    def accepts(cls, env):
        return type(env) is Wall

    def reset(self, rows, seeds):
        if seeds is not None:
            self.random = np.random.default_rng(seeds)
        self.env.clocks[rows] = [first_clock(each) for each in self.random.random((rows.sum(), 2))]
        return self.env.clocks, self.info()

    def step(self, actions):
        time, length, _ = self.env.clocks.T
        fine = 100 * (actions != time % 2)
        time += 1
        ended = time == length
        return self.env.clocks, time - fine, ended & (length % 2 == 0), ended, self.info()

    def info(self):
        time = self.env.clocks[:, 0]
        return {"time": time, "action_mask": np.arange(2) == time[:, None] % 2}

    def state_dict(self):
        return {"clocks": self.env.clocks, "random": self.random.bit_generator.state}

    def load_state_dict(self, state):
        self.env.clocks = state["clocks"]
        self.random.bit_generator.state = state["random"]
