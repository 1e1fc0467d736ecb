"""Transitions for an agent's updates, and the steps that follow a transition for its periodic ones."""

from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict

from sotarl.common.agent import Agent
from sotarl.common.batches.base import storage_device
from sotarl.common.batches.transitions import TransitionReplay
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.spec import TransitionArrays


class LookaheadReplay(TransitionReplay):
    """A periodic batch holds one `observation` [B, ...], and the `loss.horizon` steps from there.

    `action`, `valid` and all of `next` are [B, horizon, ...]. A sequence never leaves its episode: past the
    end, its last step is repeated with `valid` false. `mean_abs_reward` is that of every step so far.
    """

    def __init__(self, cfg: Any, agent: Agent, dataset: Dataset | None) -> None:
        super().__init__(cfg, agent, dataset, lookahead=cfg.loss.horizon)
        self.device = agent.device
        self.abs_reward_sum = torch.zeros((), dtype=torch.float64, device=storage_device(cfg, agent))
        self.reward_count = torch.zeros_like(self.abs_reward_sum)

    def add(self, transitions: TransitionArrays) -> None:
        super().add(transitions)
        rewards = transitions["next", "reward"]
        self.abs_reward_sum.add_(abs(rewards).sum())
        self.reward_count.add_(len(rewards))

    def prepare(self, progress: float) -> None:
        """There is no importance exponent to raise."""

    def sample_periodic(self) -> TensorDict:
        steps = self.buffer.sample_ahead()
        after = steps["next"]
        mean_abs_reward = (self.abs_reward_sum / self.reward_count).to(self.device, torch.float32)
        columns = {
            "observation": self.normalizer(steps["observation"][:, 0]),
            "action": steps["action"],
            "valid": steps["valid"],
            "mean_abs_reward": self.normalizer.reward(mean_abs_reward.expand(len(steps), 1)),
            ("next", "observation"): self.normalizer(after["observation"]),
            ("next", "reward"): self.normalizer.reward(after["reward"]),
            ("next", "terminated"): after["terminated"],
        }
        return TensorDict(columns, [len(steps)])

    def save(self, folder: Path) -> dict[str, Any]:
        totals = {"abs_reward_sum": self.abs_reward_sum.item(), "reward_count": self.reward_count.item()}
        return super().save(folder) | totals

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        super().restore(state, folder)
        self.abs_reward_sum.fill_(state["abs_reward_sum"])
        self.reward_count.fill_(state["reward_count"])

    def take_over(self, state: dict[str, Any], folder: Path, frames: int) -> int:
        self.abs_reward_sum.add_(state["abs_reward_sum"])
        self.reward_count.add_(state["reward_count"])
        return super().take_over(state, folder, frames)
