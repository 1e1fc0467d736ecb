"""Envs with a known optimum, or a known fault. Name them as `env.name=tiny_envs:Reach-v0`."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Reach(gymnasium.Env):
    """The first action should be (0.9, 15). Its distance is paid a step later, so values must bootstrap."""

    observation_space = spaces.Box(0, 4, (2,))
    action_space = spaces.Box(np.float32([0, -5]), np.float32([1, 20]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance = None
        return np.zeros(2, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.distance is not None:
            return np.zeros(2, np.float32), -self.distance, True, False, {}
        self.distance = float(np.linalg.norm((action - [0.9, 15]) / [0.5, 12.5]))
        return np.float32([1, self.distance]), 0.0, False, False, {}


class Cue(gymnasium.Env):
    """The first action should match one of four cues. A match pays 1, a step later."""

    def __init__(self, pixels=False, pairs=False):
        self.pixels = pixels
        self.pairs = pairs
        self.observation_space = spaces.Box(0, 255, (6, 6, 1), np.uint8) if pixels else spaces.Discrete(6)
        self.action_space = spaces.MultiDiscrete([2, 2]) if pairs else spaces.Discrete(4, start=-1)

    def show(self, state):
        self.state = state
        if not self.pixels:
            return state
        image = np.zeros((6, 6, 1), np.uint8)
        image[state] = 255
        return image

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(int(self.np_random.integers(4))), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.state >= 4:
            return self.show(self.state), float(self.state == 5), True, False, {}
        choice = 2 * action[0] + action[1] if self.pairs else action + 1
        return self.show(4 + int(choice == self.state)), 0.0, False, False, {}


class Side(gymnasium.Env):
    """One half of the image is lit, anew at each of four steps. Pushing that way pays up to `scale` / 4.

    Without `pixels`, the observation is the side itself: -1 or 1.
    """

    def __init__(self, discrete=False, pixels=True, scale=1.0):
        self.pixels = pixels
        self.scale = scale
        self.observation_space = (
            spaces.Box(0, 255, (6, 6, 1), np.uint8) if pixels else spaces.Box(-1, 1, (1,))
        )
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def show(self):
        self.side = self.np_random.choice([-1, 1])
        if not self.pixels:
            return np.float32([self.side])
        return np.tile(255 * (self.side * np.arange(-2.5, 3) > 0), (6, 1)).astype(np.uint8)[..., None]

    def push(self, action):
        """From -1, away from the lit side, to 1."""
        return float(self.side * (action.item() if action.ndim else 2 * action - 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        reward = self.scale * self.push(action) / 4
        return self.show(), reward, False, False, {}


class Ledge(Side):
    """Pushing to the lit side pays up to half as much again, but ends the episode, the surer the harder.

    No observation shows the end. Pushing away at all eight steps returns `scale`. An agent that overlooks
    the end goes over at once, for 0.19 of that. It takes a discount above 1/3 to prefer staying.
    """

    def step(self, action):
        risk = (1 + self.push(action)) / 2
        ended = bool(self.np_random.random() < risk)
        return self.show(), self.scale * (1 + risk / 2) / 8, ended, False, {}


class Steady(gymnasium.Env):
    """Pays 1 at every step, until a fault at step `fault_at` of this instance."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, discrete=False, bound=1.0, centre=0.0, spread=0.0, fault=None, fault_at=0):
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-bound, bound, (1,))
        self.centre = centre
        self.spread = spread
        self.fault = fault
        self.fault_at = fault_at
        self.steps = 0

    def observe(self):
        return self.np_random.normal(self.centre, self.spread, 2).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps == self.fault_at else None
        if fault == "crash":
            raise RuntimeError("the simulator broke")
        observation = self.observe() + (np.nan if fault == "observation" else 0)
        return observation, np.inf if fault == "reward" else 1.0, False, False, {}


gymnasium.register("Reach-v0", Reach)
gymnasium.register("Cue-v0", Cue)
gymnasium.register("Side-v0", Side, max_episode_steps=4)
gymnasium.register("Ledge-v0", Ledge, max_episode_steps=8)
gymnasium.register("Steady-v0", Steady, max_episode_steps=5)
