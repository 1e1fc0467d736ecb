"""Goal envs for the tests, named as `goal_envs:Class`."""

import itertools

import gymnasium
import numpy as np
from gymnasium import spaces


def goal_space(goal, **others):
    return spaces.Dict({"achieved_goal": goal, "desired_goal": goal, **others})


class Bits(gymnasium.Env):
    """Flip one bit a step until all match the goal. Its reward takes one goal at a time."""

    def __init__(self, bits=4, goal="binary"):
        self.bits = bits
        self.action_space = spaces.Discrete(bits)
        kinds = {
            "binary": spaces.MultiBinary(bits),
            "codes": spaces.MultiDiscrete([2] * bits, start=[5] * bits),
        }
        self.observation_space = goal_space(kinds[goal])
        self.start = 5 if goal == "codes" else 0

    def observe(self):
        dtype = self.observation_space["desired_goal"].dtype
        return {
            "achieved_goal": (self.state + self.start).astype(dtype),
            "desired_goal": (self.goal + self.start).astype(dtype),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        observation = self.observe()
        reward = self.compute_reward(observation["achieved_goal"], observation["desired_goal"], {})
        return observation, reward, reward == 0, self.steps == self.bits, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert achieved_goal in self.observation_space["achieved_goal"]
        return 0.0 if np.array_equal(achieved_goal, desired_goal) else -1.0


class Reach(gymnasium.Env):
    """Move a point to the goal. Episodes last 1 to 12 steps, and some end in a termination."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, fixed_goal=None, camera=False):
        self.fixed_goal = fixed_goal
        others = {"a_clock": spaces.Box(0, 12, (1,))}
        if camera:
            others["a_camera"] = spaces.Box(0, 255, (36, 36, 3), np.uint8)
        self.observation_space = goal_space(spaces.Box(-np.inf, np.inf, (2,), np.float64), **others)

    def observe(self):
        spaces = self.observation_space.items()
        clocks = {key: np.full(space.shape, self.steps, space.dtype) for key, space in spaces}
        return clocks | {"achieved_goal": self.position.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        if self.fixed_goal is not None:
            self.goal = np.full(2, self.fixed_goal, float)
        self.steps = 0
        self.length = self.np_random.integers(1, 13)
        return self.observe(), {}

    def step(self, action):
        self.position += 0.3 * action
        self.steps += 1
        info = {"push": action.copy(), "toll": 0.1 * self.steps}
        ended = self.steps == self.length
        reward = self.compute_reward(self.position, self.goal, info)
        return self.observe(), reward, ended and self.length % 2 == 0, ended, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal, axis=-1)


class Tolled(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal) - info["toll"] - np.square(info["push"]).sum()


class QuietlyTolled(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - desired_goal) - info.get("toll", 0)


class MixesRows(Reach):
    """On a batch, its reward has the right shape and the wrong values."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        gap = achieved_goal - desired_goal
        return -abs(gap[..., 0]) - abs(gap).max()


class IgnoresTheGoal(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.linalg.norm(achieved_goal - self.goal, axis=-1)


class InfiniteAtTheGoal(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.where((achieved_goal == desired_goal).all(-1), np.inf, 0)


class OnTheEdge(Reach):
    """Always exactly at the target's edge, in numbers that float32 rounds to either side."""

    def step(self, action):
        self.position = self.goal + np.array([0.1, 0])
        return super().step(0 * action)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= 0.1)


class Forgetful(Reach):
    """No two of its episodes are alike, so a resume cannot replay one."""

    episodes = itertools.count()

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=next(self.episodes))


class NoReward(gymnasium.Env):
    observation_space = goal_space(spaces.Box(-1, 1, (2,)))
    action_space = Reach.action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


class UnlikeGoals(NoReward):
    observation_space = goal_space(spaces.Box(-1, 1, (2,)), desired_goal=spaces.Box(-1, 1, (3,)))


class ImageGoals(NoReward):
    observation_space = goal_space(spaces.Box(0, 255, (36, 36, 3), np.uint8))


class LateBonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + (self.unwrapped.steps == 9), *rest


class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

    def compute_reward(self, *arguments):
        return 2 * self.unwrapped.compute_reward(*arguments)


class Batched(gymnasium.vector.SyncVectorEnv):
    """A plain SyncVectorEnv would be taken apart into its envs."""

    def __init__(self):
        super().__init__([Reach])


class MaskedBits(Bits):
    """The first bit may not be flipped."""

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        return observation, {"action_mask": np.arange(self.bits) > 0}

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"action_mask": np.arange(self.bits) > 0}


class EndsAtTheGoal(Reach):
    """Reaching the goal terminates, and so does a fall, which no goal explains."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.5

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        is_there = self.compute_terminated(self.position, self.goal, info)
        return observation, reward, is_there or self.steps == 4, truncated, info
