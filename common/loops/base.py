"""What the run needs from a training loop, and the bookkeeping that the loops share."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.errors import NonFiniteError
from sotarl.common.loops.collector import BaseCollector
from sotarl.common.nn.optim import Optimizer


class Loop(ABC):
    """Advances training a little at a time. Between calls to `iterate`, the run may save or stop."""

    def __init__(self, cfg: Config, agent: Agent, collector: BaseCollector | None) -> None:
        self.agent = agent
        self.collector = collector
        self.total_steps = cfg.total_steps
        self.optimizers = [module for module in agent.modules() if isinstance(module, Optimizer)]
        self.updates = 0
        self.latest_metrics: dict[str, float] = {}

    @abstractmethod
    def iterate(self) -> None: ...

    @property
    def frames(self) -> int:
        return self.collector.frames if self.collector else 0

    @property
    def step(self) -> int:
        """How much of the budget is spent: frames, plus any updates made offline."""
        return self.frames

    def advance_schedules(self, step: int) -> None:
        self.agent.frames.fill_(self.frames)
        for optimizer in self.optimizers:
            optimizer.schedule(step / self.total_steps)

    def record(self, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise NonFiniteError(
                    f"Training diverged: {name} is non-finite ({value}) at step {self.step}. "
                    "Lower optim.lr, or set optim.max_grad_norm, env.normalize_observation or "
                    "env.normalize_reward."
                )
        self.latest_metrics |= metrics

    def pop_metrics(self) -> dict[str, float]:
        """The latest update's metrics, and the means of the episodes that ended since the last call."""
        metrics = self.latest_metrics | {"updates": self.updates}
        if self.collector and self.collector.episodes:
            episodes = self.collector.episodes
            self.collector.episodes = []
            metrics["reward"] = sum(episode.reward for episode in episodes) / len(episodes)
            metrics["episode_length"] = sum(episode.length for episode in episodes) / len(episodes)
        return {f"train/{name}": value for name, value in metrics.items()}

    def save(self, folder: Path) -> dict[str, Any]:
        """The loop's state. What is too large to copy goes straight into `folder`."""
        return {
            "agent": self.agent.state_dict(),
            "collector": self.collector and self.collector.state_dict(),
            "updates": self.updates,
            "latest_metrics": self.latest_metrics,
        }

    def restore(self, state: dict[str, Any], folder: Path) -> bool:
        """Whether the running episodes continue."""
        self.agent.load_state_dict(state["agent"])
        self.updates = state["updates"]
        self.latest_metrics = state["latest_metrics"]
        if self.collector is None or self.collector.restore(state["collector"]):
            return True
        tqdm.write(f"This resume is not exact: {self.collector.what_restarts}.")
        return False

    def close(self) -> None:  # noqa: B027
        """Frees what the loop holds outside this process's memory."""
