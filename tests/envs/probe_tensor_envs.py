"""Tiny tensor envs."""

import numpy as np
import torch
from gymnasium import spaces

from sotarl.common.envs.tensor import TensorEnv


class Clock(TensorEnv):
    """Shows the time and some noise, and pays the time. Even rows end at 3, and odd ones are cut at 5."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(0, 10, (1,))
    max_episode_steps = 5

    def reset(self, count, device):
        return {"time": torch.zeros(count, device=device), "noise": torch.rand(count, device=device)}

    def step(self, state, action):
        time = state["time"] + 1
        is_even = torch.arange(len(time), device=time.device) % 2 == 0
        terminated = is_even & (time == 3)
        info = {"cost": action, "is_success": terminated, "last_time": time}
        return {"time": time, "noise": state["noise"]}, time, terminated, info

    def observe(self, state):
        return torch.stack([state["time"], state["noise"]], 1)


class Simulator(Clock):
    """`Clock`, as a GPU simulator would be: it keeps its state, seeds torch, and writes over its outputs."""

    traceable = False

    def reset(self, count, device):
        self.values = torch.zeros(count, 2, device=device)
        return self.reset_where(None, torch.ones(count, dtype=torch.bool, device=device))

    def step(self, state, action):
        time, noise = self.values.unbind(1)
        _, _, terminated, info = super().step({"time": time, "noise": noise}, action)
        time += 1
        return None, time, terminated, info | {"last_time": time}

    def observe(self, state):
        return self.values

    def reset_where(self, state, ended):
        torch.manual_seed(0)
        self.values.masked_fill_(ended[:, None], 0)


class Mixed(TensorEnv):
    """An image, numbers and a category, with two choices to make."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (12, 12, 3), np.uint8),
        place=spaces.Box(0, 1, (2,)),
        room=spaces.Discrete(3, start=1),
    )
    action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])
    max_episode_steps = 4

    def reset(self, count, device):
        return {
            "image": (255 * torch.rand(count, 12, 12, 3, device=device)).to(torch.uint8),
            "place": torch.rand(count, 2, device=device),
            "room": torch.randint(1, 4, (count,), device=device),
        }

    def step(self, state, action):
        return state, 10 * action[:, 0] + action[:, 1], action[:, 0] < 0


class Pictures(Mixed):
    observation_space = Mixed.observation_space["image"]
    action_space = spaces.Discrete(2)

    def step(self, state, action):
        return state | {"image": state["image"] + 1}, action, action < 0

    def observe(self, state):
        return state["image"]
