"""Encoders that a user might write. Name them as `network.encoder=own_encoders:Awkward`."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Awkward(nn.Module):
    """Has batch norm, dropout, a frozen layer, an unused one and a call to `len`."""

    def __init__(self, space):
        super().__init__()
        self.frozen = nn.Linear(spaces.flatdim(space), 8).requires_grad_(False)
        self.norm = nn.BatchNorm1d(8)
        self.trained = nn.Linear(8, 6)
        self.dropout = nn.Dropout(0.2)
        self.unused = nn.Linear(2, 2)

    def forward(self, batch):
        features = self.norm(self.frozen(batch.view(len(batch), -1)))
        return self.dropout(self.trained(features).tanh())


class Recorder(nn.Module):
    """Has no parameters, and keeps what it was given."""

    def __init__(self, space):
        super().__init__()
        self.space = space

    def forward(self, batch):
        self.batch = batch
        return batch["camera"].flatten(1)


class MixedReader(nn.Module):
    """For deploy_envs:Mixed-v0."""

    def __init__(self, space):
        super().__init__()
        self.table = nn.Embedding(3, 2)
        self.convolution = nn.Conv2d(space["camera"].shape[-1], 2, 3)

    def forward(self, batch):
        position, gear = batch["arm"]
        camera = self.convolution(batch["camera"].permute(0, 3, 1, 2)).mean((2, 3))
        return torch.cat([position.flatten(1), self.table(gear + 1), batch["arm/0"], camera], 1)


class Parity(gymnasium.Env):
    """One step, which pays 1 for saying whether a large number is odd. No MLP can read that."""

    observation_space = spaces.Box(0, 100_000, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = self.np_random.integers(100_000)
        return np.float32([self.number]), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action == self.number % 2), True, False, {}


class LastDigit(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.table = nn.Embedding(10, 8)

    def forward(self, batch):
        return self.table(batch[:, 0].long() % 10)


gymnasium.register("Parity-v0", Parity)
