"""What the run needs from a training loop, and the bookkeeping that the loops share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from sotarl.common.agent import Agent, Metrics
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import Config
from sotarl.common.errors import NonFiniteError
from sotarl.common.loops.collector import BaseCollector
from sotarl.common.nn.optim import Optimizer


class Update:
    """An update as one graph. Its metrics stay on the device until `metrics` is called."""

    def __init__(self, update: Callable[[], Metrics], compiler: Compiler) -> None:
        self.names: list[str] = []
        self.values = torch.zeros(0)

        def step() -> Tensor:
            metrics = update()
            self.names = list(metrics)
            return torch.stack([value.detach().float().reshape(()) for value in metrics.values()])

        self.step = compiler(step)

    def __call__(self) -> None:
        self.values = self.step()

    def metrics(self) -> dict[str, float]:
        return dict(zip(self.names, self.values.tolist(), strict=True))


class Loop(ABC):
    """Advances training a little at a time. Between calls to `iterate`, the run may save or stop."""

    def __init__(self, cfg: Config, agent: Agent, collector: BaseCollector) -> None:
        self.agent, self.collector, self.total_frames = agent, collector, cfg.collector.total_frames
        self.optimizers = [module for module in agent.modules() if isinstance(module, Optimizer)]
        self.updates = 0
        self.latest_metrics: dict[str, float] = {}

    @staticmethod
    @abstractmethod
    def planned_updates(cfg: Any) -> float: ...

    @abstractmethod
    def iterate(self) -> None: ...

    @property
    def frames(self) -> int:
        return self.collector.frames

    def advance_schedules(self) -> None:
        self.agent.frames.fill_(self.frames)
        for optimizer in self.optimizers:
            optimizer.schedule(self.frames / self.total_frames)

    def record(self, update: Update) -> None:
        metrics = update.metrics()
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise NonFiniteError(
                    f"Training diverged: {name} is non-finite ({value}) at step {self.frames}. "
                    "Lower optim.lr, or set optim.max_grad_norm, env.normalize_observation or "
                    "env.normalize_reward."
                )
        self.latest_metrics |= metrics

    def pop_metrics(self) -> dict[str, float]:
        """The latest update's metrics, and the means of the episodes that ended since the last call."""
        metrics = self.latest_metrics | {"updates": self.updates}
        episodes, self.collector.episodes = self.collector.episodes, []
        if episodes:
            metrics["reward"] = sum(episode.reward for episode in episodes) / len(episodes)
            metrics["episode_length"] = sum(episode.length for episode in episodes) / len(episodes)
        return {f"train/{name}": value for name, value in metrics.items()}

    def save(self, folder: Path) -> dict[str, Any]:
        """The loop's state. What is too large to copy goes straight into `folder`."""
        return {
            "agent": self.agent.state_dict(),
            "collector": self.collector.state_dict(),
            "updates": self.updates,
            "latest_metrics": self.latest_metrics,
        }

    def restore(self, state: dict[str, Any], folder: Path) -> bool:
        """Whether the running episodes continue."""
        self.agent.load_state_dict(state["agent"])
        self.updates, self.latest_metrics = state["updates"], state["latest_metrics"]
        continued = self.collector.restore(state["collector"])
        if not continued:
            tqdm.write(f"This resume is not exact: {self.collector.what_restarts}.")
        return continued

    def close(self) -> None:  # noqa: B027
        """Frees what the loop holds outside this process's memory."""
