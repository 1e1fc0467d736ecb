"""Observations and the actions that followed them, for cloning. A row needs no next observation."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.batches.base import Batches, storage_device
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec


def around(rows: Tensor, start: int, stop: int, episode_bounds: Tensor) -> Tensor:
    """[B, stop - start]: the rows at these offsets. Past an end of its episode, that end's row repeats."""
    first, last = episode_bounds.index_select(0, rows).split(1, 1)
    return (rows[:, None] + torch.arange(start, stop, device=rows.device)).clamp(first, last)


class Demonstrations(Batches):
    """Uniform draws from the training episodes.

    `action` is a chunk's actions side by side. `observation` is [B, history, ...] if there is a history.
    """

    @classmethod
    def observation_copies(cls, observation: ObservationSpec) -> float:
        return 1

    def __init__(self, cfg: Any, agent: Agent, dataset: Dataset) -> None:
        self.batch_size = cfg.optim.batch_size
        self.history = getattr(cfg.network, "history_length", 1)
        self.chunk = getattr(cfg.network, "chunk_length", 1)
        if not dataset.in_order and max(self.history, self.chunk) > 1:
            raise UserError(
                "Chunks and histories need consecutive steps, but most rows of the dataset do not lead to "
                "the following one. Sort the rows by episode, and then by time. Or set network.chunk_length "
                "and network.history_length to 1."
            )
        self.normalizer = agent.normalizer
        self.device = agent.device
        place = storage_device(cfg, agent)
        self.episode_bounds = torch.from_numpy(dataset.episode_bounds).to(place)
        self.rows = torch.from_numpy(np.flatnonzero(~dataset.is_held_out)).to(place)
        self.observation = torch.from_numpy(dataset.observation).to(place)
        self.action = torch.from_numpy(dataset.action).to(place)

    def sample(self) -> TensorDict:
        rows = self.rows[torch.randint(len(self.rows), (self.batch_size,), device=self.rows.device)]
        action = self.actions(rows, 0, self.chunk).flatten(1)
        return TensorDict({"observation": self.observations(rows), "action": action}, rows.shape)

    def observations(self, rows: Tensor) -> Tensor:
        return self.normalizer(self._gather(self.observation, rows, 1 - self.history, 1).squeeze(1))

    def actions(self, rows: Tensor, start: int, stop: int) -> Tensor:
        return self._gather(self.action, rows, start, stop)

    def _gather(self, column: Tensor, rows: Tensor, start: int, stop: int) -> Tensor:
        window = around(rows, start, stop, self.episode_bounds)
        return column.index_select(0, window.flatten()).unflatten(0, window.shape).to(self.device)
