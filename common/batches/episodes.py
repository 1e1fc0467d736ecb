"""Windows on whole episodes, with each step's return-to-go, for the decision transformers."""

import collections
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from sotarl.common.agent import Agent
from sotarl.common.batches.base import Batches, Replay, storage_device
from sotarl.common.datasets.columns import blocks
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec, TransitionArrays


class EpisodeWindows(Batches):
    """A batch is [B, context]: `observation`, `action`, `return_to_go`, `timestep` and `mask`.

    Every step is as likely to start a window. One that meets its episode's end is padded on the left,
    where `mask` is false.
    """

    @classmethod
    def observation_copies(cls, observation: ObservationSpec) -> float:
        return 1

    def __init__(self, cfg: Any, agent: Agent, dataset: Dataset) -> None:
        self.cfg = cfg
        self.normalizer = agent.normalizer
        self.device = agent.device
        place = storage_device(cfg, agent)
        dataset = dataset.whole
        self.columns = self.first_columns(dataset, place)
        self.capacity = len(self.columns["remaining"])
        # The row of the oldest step, and the count of steps. It is a tensor because a graph reads it.
        self.span = torch.tensor([0, len(dataset)], device=place)

    def first_columns(self, dataset: Dataset, device: torch.device) -> dict[str, torch.Tensor]:
        """On the CPU, these share the dataset's memory."""
        columns = _columns(dataset.observation, dataset.action, dataset.reward, dataset.lengths)
        return {key: column.to(device) for key, column in columns.items()}

    def sample(self) -> TensorDict:
        oldest, count = self.span
        context = self.cfg.network.context
        drawn = torch.randint(2**62, (self.cfg.optim.batch_size, 1), device=self.span.device)
        start = (oldest + drawn % count) % self.capacity
        padding = (context - self.columns["remaining"][start]).clamp(min=0)
        offset = torch.arange(context, device=start.device) - padding
        rows = ((start + offset.clamp(min=0)) % self.capacity).flatten()
        batch = {
            key: self.columns[key].index_select(0, rows).unflatten(0, offset.shape).to(self.device)
            for key in ("observation", "action", "return_to_go", "timestep")
        }
        batch["observation"] = self.normalizer(batch["observation"])
        batch["mask"] = (offset >= 0).to(self.device)
        return TensorDict(batch, offset.shape)


class EpisodeReplay(EpisodeWindows, Replay):
    """It also takes collected episodes. They push out the dataset's, worst first, and then the oldest."""

    def __init__(self, cfg: Any, agent: Agent, dataset: Dataset) -> None:
        self.worst_first = dataset.whole.returns.argsort(kind="stable")
        super().__init__(cfg, agent, dataset)
        self.lengths = collections.deque(dataset.whole.lengths[self.worst_first].tolist())
        # For each env, the observation, action and reward of each step of its unfinished episode.
        self.running: list[list[list[np.ndarray]]] = [[] for _ in range(cfg.env_count)]

    def first_columns(self, dataset: Dataset, device: torch.device) -> dict[str, torch.Tensor]:
        """The dataset's episodes from the worst to the best, and then empty rows."""
        ranks = self.worst_first.argsort()
        source_rows = torch.from_numpy(ranks.repeat(dataset.lengths).argsort(kind="stable"))
        capacity = max(self.cfg.replay_buffer.size, len(dataset))
        columns = {}
        for key, source in super().first_columns(dataset, torch.device("cpu")).items():
            columns[key] = torch.zeros(capacity, *source.shape[1:], dtype=source.dtype, device=device)
            # In blocks, so that there is no third copy of the observations.
            for start, stop in blocks(len(source), source[0].nbytes):
                columns[key][start:stop] = source[source_rows[start:stop]].to(device)
        return columns

    def add(self, transitions: TransitionArrays) -> None:
        keys: list[Any] = ["observation", "action", ("next", "reward")]
        for env, steps in enumerate(self.running):
            steps.append([transitions[key][env, 0].copy() for key in keys])
            if transitions["next", "done"][env, 0, 0]:
                observations, actions, rewards = zip(*steps, strict=True)
                self._append(np.stack(observations), np.stack(actions), np.concatenate(rewards))
                steps.clear()
            elif len(steps) >= self.capacity:
                raise UserError(
                    f"An episode has outgrown replay_buffer.size={self.capacity}. Set env.max_episode_steps."
                )

    def _append(self, observation: np.ndarray, action: np.ndarray, reward: np.ndarray) -> None:
        oldest, count = self.span.tolist()
        length = len(reward)
        while len(self.lengths) >= self.cfg.replay_buffer.num_episodes or count + length > self.capacity:
            dropped = self.lengths.popleft()
            oldest = (oldest + dropped) % self.capacity
            count -= dropped
        rows = (oldest + count + torch.arange(length)) % self.capacity
        for key, column in _columns(observation, action, reward, np.array([length])).items():
            self.columns[key][rows] = column.to(self.span.device)
        self.lengths.append(length)
        self.span.copy_(torch.tensor([oldest, count + length]))

    def save(self, folder: Path) -> dict[str, Any]:
        filled = min(int(self.span.sum()), self.capacity)
        return {
            "columns": {key: column[:filled].clone() for key, column in self.columns.items()},
            "span": self.span,
            "lengths": list(self.lengths),
            "running": [[list(map(torch.from_numpy, step)) for step in steps] for steps in self.running],
        }

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        for key, column in state["columns"].items():
            self.columns[key][: len(column)] = column
        self.span.copy_(state["span"])
        self.lengths = collections.deque(state["lengths"])
        self.running = [[list(map(torch.Tensor.numpy, step)) for step in steps] for steps in state["running"]]

    def end_episodes(self) -> None:
        """A cut episode has no true return, so it is dropped."""
        self.running = [[] for _ in self.running]


def _columns(
    observation: np.ndarray, action: np.ndarray, reward: np.ndarray, lengths: np.ndarray
) -> dict[str, torch.Tensor]:
    """The stored columns of episodes that lie one after another."""
    rows = np.arange(len(reward))
    # For each row, the first row of its episode, and the row after that episode's last.
    ends = np.repeat(lengths.cumsum(), lengths)
    starts = ends - np.repeat(lengths, lengths)
    # The sum of the rewards from each row to the end of the last episode.
    later_rewards = np.append(reward[::-1].cumsum(dtype=np.float64)[::-1], 0)
    return_to_go = later_rewards[rows] - later_rewards[ends]
    columns = {
        "observation": observation,
        "action": action,
        "return_to_go": return_to_go.astype(np.float32)[:, None],
        "timestep": rows - starts,
        "remaining": ends - rows,
    }
    return {key: torch.from_numpy(column) for key, column in columns.items()}
