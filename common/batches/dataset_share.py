"""Batches that come partly from the replay buffer, and partly from a dataset that is never overwritten."""

import dataclasses
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from sotarl.common.agent import Agent
from sotarl.common.batches.transitions import DatasetTransitions, TransitionReplay
from sotarl.common.config.dataset_share import DatasetShareConfig
from sotarl.common.datasets.columns import check_memory
from sotarl.common.datasets.dataset import Dataset

KEYS = (
    "observation",
    "action",
    ("next", "observation"),
    ("next", "reward"),
    ("next", "terminated"),
    "discount",
    "discounted_steps",
    "weight",
)


class DatasetShareReplay(TransitionReplay):
    """The buffer's rows come first. Only they have priorities: the dataset's are drawn uniformly."""

    def __init__(self, cfg: DatasetShareConfig, agent: Agent, dataset: Dataset) -> None:
        self.buffer_rows = cfg.optim.batch_size - cfg.dataset_rows
        super().__init__(_with_batch_size(cfg, self.buffer_rows), agent, None)
        kind = _NStepTransitions if cfg.replay_buffer.n_step > 1 else DatasetTransitions
        self.logged = kind(_with_batch_size(cfg, cfg.dataset_rows), agent, dataset)

    def sample(self) -> TensorDict:
        collected = super().sample()
        logged = self.logged.sample()
        columns = {key: torch.cat([collected[key], logged[key]]) for key in KEYS}
        if self.options.prb:
            index = collected["index"]
            columns["index"] = torch.cat([index, index.new_full(logged.shape, -1)])
        return TensorDict(columns, [len(collected) + len(logged)])

    def update_priorities(self, batch: TensorDict) -> None:
        if self.options.prb:
            own = slice(self.buffer_rows)
            self.buffer.update_priority(batch["index"][own], batch["td_error"][own])


class _NStepTransitions(DatasetTransitions):
    """Each row leads `replay_buffer.n_step` steps on, or fewer where its episode ends."""

    def __init__(self, cfg: Any, agent: Agent, dataset: Dataset) -> None:
        check_memory(len(dataset), dataset.spec.observation, 1, 0)  # It copies the next observations.
        last = np.arange(len(dataset))
        reward = dataset.reward.copy()
        weight_sum = np.ones_like(reward)
        gamma = np.full_like(reward, cfg.optim.gamma)
        can_go_on = ~dataset.done & np.roll(dataset.has_next, -1)
        for _ in range(cfg.replay_buffer.n_step - 1):
            rows = np.flatnonzero(can_go_on[last])
            last[rows] += 1
            reward[rows] += gamma[rows] * dataset.reward[last[rows]]
            weight_sum[rows] += gamma[rows]
            gamma[rows] *= cfg.optim.gamma
        later = {"next_observation": dataset.next_observation[last], "terminated": dataset.terminated[last]}
        super().__init__(cfg, agent, dataclasses.replace(dataset, reward=reward, **later))  # type: ignore[arg-type]
        self.columns["gamma"] = torch.from_numpy(gamma[:, None]).to(self.rows.device)
        self.columns["weight_sum"] = torch.from_numpy(weight_sum[:, None]).to(self.rows.device)

    def sample(self) -> TensorDict:
        batch = super().sample()
        batch["discount"] = batch["gamma"] * ~batch["next", "terminated"]
        batch["discounted_steps"] = batch["weight_sum"]
        return batch


def _with_batch_size(cfg: DatasetShareConfig, rows: int) -> Any:
    return cfg.model_copy(update={"optim": cfg.optim.model_copy(update={"batch_size": rows})})
