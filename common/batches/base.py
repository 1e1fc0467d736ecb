"""What the loops need from a source of batches."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict

from sotarl.common.agent import Agent
from sotarl.common.spec import ObservationSpec, TransitionArrays


def storage_device(cfg: Any, agent: Agent) -> torch.device:
    """Where the buffer or dataset lives."""
    return torch.device("cpu") if cfg.samples_on_host else agent.device


class Batches(ABC):
    """Built as `Kind(cfg, agent, dataset)`. `sample` and `update_priorities` run in the update's graph."""

    @classmethod
    def observation_copies(cls, observation: ObservationSpec) -> float:
        """How many observations it stores for each step, for the estimate of memory. 0 is unknown."""
        return 0

    def before_update(self) -> None:  # noqa: B027
        """Is not traced, so it may fill the tensors that `sample` reads with any Python code."""

    @abstractmethod
    def sample(self) -> TensorDict:
        """A batch as the networks see it, normalised."""

    def sample_periodic(self) -> TensorDict:
        """A batch for the agent's `periodic_update`."""
        return self.sample()

    def update_priorities(self, batch: TensorDict) -> None:  # noqa: B027
        """Takes what the update wrote into the batch."""


class Replay(Batches):
    """Batches of what the agent collects. It starts with the dataset, which may be None."""

    # If true, `add` gets tensors on the agent's device in place of arrays, and must copy what it keeps.
    wants_tensors = False

    @abstractmethod
    def add(self, transitions: TransitionArrays) -> None:
        """One step of every env."""

    def prepare(self, progress: float) -> None:
        """Comes before each round of updates, with the share of the budget that is spent."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, Any]:
        """The state. What is too large to copy goes straight into `folder`."""

    @abstractmethod
    def restore(self, state: dict[str, Any], folder: Path) -> None: ...

    def take_over(self, state: dict[str, Any], folder: Path, frames: int) -> int:
        """Adds the newest of another rank's `frames` steps, as far as they fit. Returns how many."""
        return 0

    @abstractmethod
    def end_episodes(self) -> None:
        """The envs restarted without having been done."""

    def close(self) -> None:
        """Frees what is held outside this process's memory."""
