"""Stand-ins with the habits of real simulators. All overwrite what they have returned, and reuse one info."""

import types

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import VectorEnv
from rsl_rl.env import VecEnv
from tensordict import TensorDict

LIMIT = 6
FALLS_AT = 4


class Robots:
    """The actor sees [age, clock], and the critic the last action. Odd rows fall, and the others time out."""

    max_episode_length = LIMIT
    num_actions = 1
    single_observation_space = Dict(policy=Box(-np.inf, np.inf, (2,)), critic=Box(-np.inf, np.inf, (1,)))
    single_action_space = Box(-np.inf, np.inf, (1,))
    made = 0

    def __init__(self, num_envs=4, device="cpu", final=False, bound=None):
        Robots.made += 1
        self.num_envs, self.device, self.final = num_envs, device, final
        self.cfg = types.SimpleNamespace(is_finite_horizon=False)
        if bound:
            self.action_space = self.single_action_space = Box(-bound, bound, (1,))
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.age = torch.zeros(num_envs, device=device)
        self.reward = torch.zeros(num_envs, device=device)
        self.is_odd = torch.arange(num_envs, device=device) % 2 == 1
        self.groups = {"policy": self.age.new_zeros(num_envs, 2), "critic": self.age.new_zeros(num_envs, 1)}
        self.extras = {}

    def observe(self):
        self.groups["policy"].copy_(torch.stack([self.age, self.episode_length_buf], 1))
        return self.groups

    def restart(self, rows):
        self.age = self.age.masked_fill(rows, 0)
        self.episode_length_buf.masked_fill_(rows, 0)
        return self.observe()

    def move(self, actions):
        self.age += 1
        self.episode_length_buf += 1
        self.groups["critic"].copy_(actions)
        self.reward.copy_(self.age)
        return self.is_odd & (self.age >= FALLS_AT), self.episode_length_buf >= LIMIT

    def move_and_restart(self, actions):
        fell, timed_out = self.move(actions)
        if self.final:
            self.extras["final_obs"] = {name: x.clone() for name, x in self.observe().items()}
        self.extras["log"] = {"/Reward/rows": self.is_odd * 3, "../level": 2, "none": self.age.sum() * np.nan}
        return self.restart(fell | timed_out), self.reward, fell, timed_out, self.extras


class Plain(Robots, VecEnv):
    """No more than rsl_rl asks for, so it has no reset."""

    def get_observations(self):
        return TensorDict(self.observe(), [self.num_envs])

    def step(self, actions):
        groups, reward, fell, timed_out, extras = self.move_and_restart(actions)
        extras["time_outs"] = timed_out & ~fell
        return TensorDict(groups, [self.num_envs]), reward, (fell | timed_out).long(), extras


class LikeGenesis(Robots):
    """It inherits nothing, and follows rsl_rl 2: groups in the extras, "episode", and float time-outs."""

    def get_observations(self):
        return self.observe()["policy"], {"observations": {"critic": self.groups["critic"]}}

    def reset(self):
        self.restart(torch.ones_like(self.is_odd))

    def step(self, actions):
        _, reward, fell, timed_out, extras = self.move_and_restart(actions)
        observation, groups = self.get_observations()
        own = {"episode": extras["log"], "time_outs": (timed_out & ~fell).float()}
        return observation, reward, (fell | timed_out).int(), groups | own


class LikeIsaacLab(Robots, gymnasium.Env):
    def reset(self, seed=None, options=None):
        return self.restart(torch.ones_like(self.is_odd)), self.extras

    def step(self, action):
        return self.move_and_restart(action)


class LikeManiSkill(Robots, gymnasium.Env):
    """It resets only the rows that it is told to."""

    __module__ = "mani_skill.envs.sapien_env"
    max_episode_length = None

    def reset(self, seed=None, options=None):
        rows = torch.zeros_like(self.is_odd)
        rows[(options or {}).get("env_idx", slice(None))] = True
        return self.restart(rows), {}

    def step(self, action):
        fell, timed_out = self.move(action)
        return (
            self.observe(),
            self.reward,
            fell,
            timed_out,
            {"success": ~fell, "episode": {"age": self.age + 0}},
        )


class LikeManiSkillVectorEnv(VectorEnv):
    auto_reset = True

    def __init__(self, num_envs=4, **kwargs):
        self._env = LikeManiSkill(num_envs, **kwargs)
        self.num_envs = num_envs
        self.single_observation_space = self._env.single_observation_space
        self.single_action_space = self._env.single_action_space

    @property
    def unwrapped(self):
        return self._env

    def reset(self, *, seed=None, options=None):
        return self._env.reset(seed, options)

    def step(self, actions):
        groups, reward, fell, timed_out, info = self._env.step(actions)
        if (ended := fell | timed_out).any():
            last = {"final_observation": {name: x.clone() for name, x in groups.items()}, "final_info": info}
            groups, info = self._env.restart(ended), last | {"success": torch.zeros_like(ended)}
        return groups, reward, fell, timed_out, info
