"""Pendulum with a random mass that only the critic sees, and noisy sensors. From the repository's root:

sotarl train ppo preset=ppo/hidden_mass
"""

import torch
from gymnasium.spaces import Box, Dict

from sotarl.common.envs.tensor import TensorEnv
from sotarl.common.envs.tensor.classic import Pendulum


class HiddenMass(TensorEnv):
    """Each episode draws a mass from 0.5 to 1.5. `noise` is the sensors' standard deviation."""

    max_episode_steps = Pendulum.max_episode_steps

    def __init__(self, noise=0.2):
        self.noise = noise
        self.pendulum = Pendulum()
        self.pendulum.max_torque = 4.0  # A light rod feels more than the motor's limit of 2.
        self.action_space = self.pendulum.action_space
        self.observation_space = Dict(policy=Box(-20, 20, (3,)), critic=Box(-20, 20, (4,)))

    def reset(self, count, device):
        return {
            "rod": self.pendulum.reset(count, device),
            "mass": 0.5 + torch.rand(count, 1, device=device),
            "error": self.noise * torch.randn(count, 3, device=device),
        }

    def step(self, state, action):
        rod, reward, terminated = self.pendulum.step(state["rod"], action / state["mass"])
        error = self.noise * torch.randn_like(state["error"])
        return {"rod": rod, "mass": state["mass"], "error": error}, reward, terminated

    def observe(self, state):
        exact = self.pendulum.observe(state["rod"])
        return {"policy": exact + state["error"], "critic": torch.cat([exact, state["mass"]], 1)}
