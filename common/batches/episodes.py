"""Windows on whole episodes, with each step's return-to-go, for the decision transformers."""

import collections
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from sotarl.common.agent import Agent
from sotarl.common.batches.base import Replay
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.spec import TransitionArrays


class EpisodeWindows(Replay):
    """A batch is [B, context]: `observation`, `action`, `return_to_go`, `timestep` and `mask`.

    Every step is as likely to start a window. One that meets its episode's end is padded on the left,
    where `mask` is false. Collected episodes push out the oldest, and first the dataset's worst.
    """

    def __init__(self, cfg: Any, agent: Agent, dataset: Dataset, room: int = 0) -> None:
        """`room` is the most steps to hold. Without any, the dataset's arrays are used as they are."""
        self.cfg = cfg
        self.normalizer = agent.normalizer
        dataset = dataset.whole
        self.capacity = max(room, len(dataset))
        # The first stored step's place, and the count of steps.
        self.span = torch.zeros(2, dtype=torch.long, device=agent.device)
        self.lengths: collections.deque[int] = collections.deque()
        self.running: list[list[list[np.ndarray]]] = [[] for _ in range(cfg.env_count)]
        columns = _steps(dataset.observation, dataset.action, dataset.reward, dataset.lengths)
        if room:
            self.columns = {
                key: torch.zeros(self.capacity, *x.shape[1:], dtype=x.dtype, device=agent.device)
                for key, x in columns.items()
            }
            self.add_dataset(dataset)
        else:
            self.columns = {key: x.to(agent.device) for key, x in columns.items()}
            self.span[1] = len(dataset)

    def sample(self) -> TensorDict:
        (oldest, count) = self.span
        context = self.cfg.network.context
        drawn = torch.randint(2**62, (self.cfg.optim.batch_size, 1), device=self.span.device)
        start = (oldest + drawn % count) % self.capacity
        padding = (context - self.columns["remaining"][start]).clamp(min=0)
        offset = torch.arange(context, device=start.device) - padding
        rows = ((start + offset.clamp(min=0)) % self.capacity).flatten()
        batch = {
            key: self.columns[key].index_select(0, rows).unflatten(0, offset.shape)
            for key in ("observation", "action", "return_to_go", "timestep")
        }
        batch["observation"] = self.normalizer(batch["observation"])
        return TensorDict(batch | {"mask": offset >= 0}, offset.shape)

    def add(self, transitions: TransitionArrays) -> None:
        for env, steps in enumerate(self.running):
            keys: list[Any] = ["observation", "action", ("next", "reward")]
            steps.append([transitions[key][env, 0].copy() for key in keys])
            if transitions["next", "done"][env, 0, 0]:
                observation, action, reward = map(np.stack, zip(*steps, strict=True))
                self._append(observation, action, reward[:, 0], self.cfg.replay_buffer.num_episodes)
                steps.clear()
            elif len(steps) >= self.capacity:
                raise UserError(
                    f"An episode has outgrown replay_buffer.size={self.capacity}. Set env.max_episode_steps."
                )

    def add_dataset(self, dataset: Dataset) -> None:
        for episode in dataset.returns.argsort(kind="stable"):
            rows = slice(dataset.starts[episode], dataset.starts[episode] + dataset.lengths[episode])
            self._append(dataset.observation[rows], dataset.action[rows], dataset.reward[rows], np.inf)

    def _append(self, observation: np.ndarray, action: np.ndarray, reward: np.ndarray, most: float) -> None:
        (oldest, count) = self.span.tolist()
        length = len(reward)
        while len(self.lengths) >= most or count + length > self.capacity:
            dropped = self.lengths.popleft()
            oldest = (oldest + dropped) % self.capacity
            count = count - dropped
        rows = (oldest + count + torch.arange(length)) % self.capacity
        for key, column in _steps(observation, action, reward, np.array([length])).items():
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
        self.running = [[[x.numpy() for x in step] for step in steps] for steps in state["running"]]

    def end_episodes(self) -> None:
        """A cut episode has no true return, so it is dropped."""
        self.running = [[] for _ in self.running]


def _steps(
    observation: np.ndarray, action: np.ndarray, reward: np.ndarray, lengths: np.ndarray
) -> dict[str, torch.Tensor]:
    """The stored columns of episodes that lie one after another."""
    ends = np.repeat(lengths.cumsum(), lengths)
    rows = np.arange(len(reward))
    from_here = np.append(reward[::-1].cumsum(dtype=np.float64)[::-1], 0)
    columns = {
        "observation": observation,
        "action": action,
        "return_to_go": (from_here[:-1] - from_here[ends]).astype(np.float32)[:, None],
        "timestep": rows - ends + np.repeat(lengths, lengths),
        "remaining": ends - rows,
    }
    return {key: torch.from_numpy(column) for key, column in columns.items()}
