"""Tiny envs, each of which gives a run one known trouble."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Match(gymnasium.Env):
    """The action should match the sign of the observation. The other arguments spoil that."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, length=4, pay=1.0, offset=0.0, noise=0.0, fixed=False):
        self.length = length
        self.pay = pay
        self.offset = offset
        self.noise = noise
        self.fixed = fixed

    def show(self):
        self.cue = (-1.0) ** self.steps if self.fixed else self.np_random.uniform(-1, 1)
        return np.float32([self.offset + self.cue])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def reward(self, action):
        return self.pay * (action == (self.cue > 0)) + self.noise * self.np_random.normal()

    def step(self, action):
        reward = float(self.reward(action))
        self.steps += 1
        return self.show(), reward, self.steps == self.length, False, {}


def rule(observation):
    return int(observation[0] > 0)


def balance(observation):
    """For CartPole."""
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def swing_up(observation):
    """For Pendulum: pumps in the energy that it has when upright, and catches it there."""
    height, side, speed = observation
    lacking = 15 * (1 - height) - speed**2 / 2
    torque = -10 * side - 2 * speed if height > 0.85 else lacking * speed
    return np.float32([torque]).clip(-2, 2)


class Lottery(Match):
    """Nothing to learn, and luck that no seed repeats. Envs with the same `stream` have the same luck."""

    count = 0

    def __init__(self, stream, shared=False, coins=False):
        super().__init__(length=1, fixed=True)
        Lottery.count += 1
        self.luck = np.random.default_rng([stream, 0 if shared else Lottery.count])
        self.coins = coins

    def reward(self, action):
        return self.luck.integers(2) if self.coins else self.luck.normal()


class Risky(Match):
    """Action 1 pays 1 and costs 1."""

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, float(action), terminated, truncated, {"cost": float(action)}


class Effort(Match):
    """Pushing only costs, so an untrained policy beats random play. `prize` pays for pushing to the cue."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, prize=0.0):
        super().__init__()
        self.prize = prize

    def reward(self, action):
        return self.prize * action[0] * self.cue - action[0] ** 2


class Trap(Match):
    """Each step costs 1, and a mistake ends the episode."""

    action_space = spaces.Discrete(4)

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, -1.0, terminated or action == 0, truncated, {}


class Alternate(Match):
    """It pays for changing the action, and shows nothing that helps. Only sampling does that."""

    def reset(self, *, seed=None, options=None):
        self.last = None
        return super().reset(seed=seed)

    def show(self):
        return np.float32([1])

    def reward(self, action):
        last, self.last = self.last, action
        return last is not None and action < 2 and last < 2 and last != action

    action_space = spaces.Discrete(6)


class Counting(Match):
    """Keeps every call that it gets."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def reset(self, *, seed=None, options=None):
        self.calls.append(("reset", seed))
        return super().reset(seed=seed)

    def step(self, action):
        self.calls.append(("step", int(action)))
        return super().step(action)
