"""How far a cloned policy's actions are from those of held-out episodes. See docs/demonstrations.md.

The loss is the mean absolute error of the actions that it would take, or the share of wrong choices. A
flow's own loss would not do: it has other units, and it rises while the flow's actions still improve.
"""

from typing import Any

import torch
from torch import Tensor

from sotarl.common.batches.demonstrations import Demonstrations, around
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.randomness import PrivateRandomness

MOST_ROWS = 1_024


class Validation:
    def __init__(self, agent: Any, batches: Demonstrations, dataset: Dataset) -> None:
        self.agent = agent
        self.batches = batches
        self.steps = agent.cfg.network.actions_taken
        self.is_continuous = torch.tensor(agent.spec.action.is_continuous, device=agent.device)
        self.held_out_rows = self._some_of(torch.from_numpy(dataset.is_held_out).nonzero()[:, 0])
        self.training_rows = self._some_of(batches.rows)
        self.repeat_loss = self._loss(batches.actions(self.held_out_rows, -1, 0), self.held_out_rows)

    @torch.no_grad()
    def metrics(self) -> dict[str, float]:
        rows = self.held_out_rows
        with PrivateRandomness().active(0):  # The same noise each time, and none of the run's.
            plans = self._plans(rows)
            training_plans = self._plans(self.training_rows)
        return {
            "validation/loss": self._loss(plans, rows),
            "validation/train_loss": self._loss(training_plans, self.training_rows),
            "validation/repeat_loss": self.repeat_loss,
            # The rows are shuffled, so this gives each the plan for another's observation.
            "validation/shuffled_loss": self._loss(plans.roll(1, 0), rows),
        }

    def _some_of(self, rows: Tensor) -> Tensor:
        """None of them starts an episode, where there is no last action to repeat."""
        rows = rows.to(self.batches.rows.device)
        rows = rows[self.batches.episode_bounds[rows, 0] < rows]
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:MOST_ROWS]]

    def _plans(self, rows: Tensor) -> Tensor:
        """[rows, steps, size]: the actions that the policy would take."""
        blocks = [self.agent.plans(self.batches.observations(x)) for x in rows.split(self.batches.batch_size)]
        return torch.cat(blocks)[:, : self.steps]

    def _loss(self, plans: Tensor, rows: Tensor) -> float:
        actions = self.batches.actions(rows, 0, self.steps)
        errors = torch.where(self.is_continuous, (plans - actions).abs(), plans != actions).float()
        is_in_episode = around(rows, -1, self.steps, self.batches.episode_bounds).diff() > 0
        return errors[is_in_episode.to(errors.device)].mean().item()
