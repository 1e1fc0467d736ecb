"""What the run needs from a training loop, and the bookkeeping that the loops share."""

import itertools
import math
import statistics
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.steps import Episode
from sotarl.common.errors import NonFiniteError, UserError
from sotarl.common.loops.collector import BaseCollector
from sotarl.common.loops.divergence import Divergence
from sotarl.common.loops.updates import SampledUpdates
from sotarl.common.nn.optim import Optimizer, torch_optimizers
from sotarl.common.replay.arrays import InPlaceTensor

# A run that logs seldom still notices within this many updates that it has diverged.
UPDATES_BETWEEN_CHECKS = 256


class Loop(ABC):
    """Advances training a little at a time. Between calls to `iterate`, the run may save or stop."""

    # Keys that a resume may usually change, but that give this loop's saved state its meaning.
    fixed_on_resume: ClassVar[tuple[str, ...]] = ()
    # For a loop that holds a rollout and learns from all of it: the key with its number of frames.
    rollout_key: ClassVar[str | None] = None
    # For a loop that updates on drawn batches.
    learner: SampledUpdates

    def __init__(
        self,
        cfg: Any,
        agent: Any,
        compiler: Compiler,
        collector: BaseCollector | None,
        dataset: Dataset | None,
    ) -> None:
        self.cfg = cfg
        self.agent: Agent = agent
        self.compiler = compiler
        self.collector = collector
        self.divergence = Divergence(cfg, agent, compiler.device)
        self.total_steps: int = cfg.total_steps
        self.optimizers = [module for module in agent.modules() if isinstance(module, Optimizer)]
        # By their metrics' names. A temperature's gradient says nothing new.
        self.logged_optimizers = {
            f"{name.removesuffix('optim').rstrip('._')}_grad_norm".lstrip("_"): module
            for name, module in agent.named_modules()
            if isinstance(module, Optimizer) and sum(weight.numel() for weight in module.params) > 1
        }
        self.frames_seen = InPlaceTensor(agent.frames)
        self.updates = 0
        self._metrics: dict[str, float] = {}
        # A step at which to evaluate, whatever logger.eval_iter says.
        self.extra_evaluation_step: int | None = None
        # The run sets this while it waits to evaluate on the training env.
        self.pause_between_episodes = False

    @abstractmethod
    def iterate(self) -> None: ...

    @property
    def frames(self) -> int:
        """Of all ranks."""
        return self.collector.frames * self.agent.ranks.count if self.collector else 0

    @property
    def step(self) -> int:
        """How much of the budget is spent: frames, plus any updates made offline."""
        return self.frames

    @property
    def finished(self) -> bool:
        return self.step >= self.total_steps

    def advance_schedules(self, step: int) -> None:
        self.frames_seen.fill(self.frames)
        self.schedule_learning_rates(step)

    def schedule_learning_rates(self, step: int) -> None:
        progress = step / self.total_steps
        for optimizer in self.optimizers:
            optimizer.schedule(progress)

    def record(self, metrics: dict[str, float]) -> None:
        try:
            for name, value in metrics.items():
                if not math.isfinite(value):
                    self.divergence.check(self.step, f"{name} is non-finite ({value})")
            if metrics:
                self.divergence.check(self.step)
        except NonFiniteError:
            if self.collector:
                self.collector.check()  # The env may be the cause.
            raise
        self._metrics |= metrics

    def run_updates(self, count: int) -> None:
        """Runs `learner`. Its metrics stay on the device until they are needed."""
        done = self.updates
        self.updates += count
        self.learner.run(done, count)
        if self.updates // UPDATES_BETWEEN_CHECKS > done // UPDATES_BETWEEN_CHECKS:
            self.read_metrics()

    def read_metrics(self) -> None:
        """Fetches the metrics that are still on the device, and raises if one is not finite."""
        if hasattr(self, "learner"):
            self.record(self.learner.pop_metrics())

    @property
    def latest_metrics(self) -> dict[str, float]:
        self.read_metrics()
        return self._metrics

    def _with_gradient_norms(self) -> dict[str, float]:
        """`latest_metrics`, for a row or a checkpoint. Reading the norms after each update would be slow."""
        metrics = self.latest_metrics
        for name, optimizer in self.logged_optimizers.items():
            if self.updates and (norm := optimizer.gradient_norm()) is not None:
                metrics[name] = norm
        return metrics

    def pop_metrics(self) -> dict[str, float]:
        """The latest update's metrics, and the means of the episodes that ended since the last call."""
        device_means = {}
        if self.collector and self.collector.totals:
            self.collector.check()
            device_means = self.collector.totals.pop_means()
        own_episodes = self.collector.pop_episodes() if self.collector else []
        own = self._with_gradient_norms()
        latest, episodes = zip(*self.agent.ranks.gather((own, own_episodes)), strict=True)
        metrics = {name: statistics.fmean(each[name] for each in latest) for name in own}
        metrics["updates"] = self.updates
        if any(episodes):
            metrics = with_episode_means(metrics, list(itertools.chain(*episodes)))
        logged = self.collector.pop_logged() if self.collector else {}
        return {f"train/{name}": value for name, value in (metrics | device_means).items()} | logged

    def restart_episodes(self) -> None:
        """Starts new training episodes, after an evaluation has used their envs."""
        assert self.collector is not None
        if not self.collector.between_episodes:
            self.cut_episodes()
        self.collector.restart()

    def change_rank_count(self, earlier_count: int) -> None:
        """Follows `restore`, where the run was saved with another number of ranks."""
        if self.collector is None:
            return
        ranks = self.agent.ranks
        if ranks.index >= earlier_count:
            self.collector.pop_episodes()  # They are those of the rank that this one copies.
        steps = math.ceil(self.collector.frames * earlier_count / (ranks.count * self.cfg.env_count))
        self.collector.frames = steps * self.cfg.env_count
        self.restart_episodes()

    def take_over(self, state: dict[str, Any], folder: Path) -> None:  # noqa: B027
        """Keeps what a rank that is gone had collected. `state` and `folder` are what it saved."""

    def cut_episodes(self) -> None:  # noqa: B027
        """Marks what is stored of the running episodes as cut short."""

    def save(self, folder: Path) -> dict[str, Any]:
        """The loop's state. What is too large to copy goes straight into `folder`."""
        return {
            "agent": self.agent.state_dict(),
            "torch_optimizers": {
                name: each.state_dict() for name, each in torch_optimizers(self.agent).items()
            },
            "collector": self.collector and self.collector.state_dict(),
            "updates": self.updates,
            "latest_metrics": self._with_gradient_norms(),
        }

    def restore(self, state: dict[str, Any], folder: Path) -> bool:
        """Whether the running episodes continue."""
        try:
            self.agent.load_state_dict(state["agent"])
        except RuntimeError as error:
            raise UserError(
                f"The checkpoint in {folder} does not fit {type(self.agent).__name__}'s networks. Resume it "
                f"with the script as it was, or use a new run folder.\n{error}"
            ) from None
        for name, optimizer in torch_optimizers(self.agent).items():
            if name in state["torch_optimizers"]:
                optimizer.load_state_dict(state["torch_optimizers"][name])
            else:
                tqdm.write(f"This resume is not exact: the checkpoint has no state for {name}.")
        self.updates = state["updates"]
        self._metrics = state["latest_metrics"]
        if self.collector is None or self.collector.restore(state["collector"]):
            return True
        tqdm.write(f"This resume is not exact: {self.collector.what_restarts}.")
        return False

    def close(self) -> None:  # noqa: B027
        """Frees what the loop holds outside this process's memory."""


def with_episode_means(metrics: dict[str, float], episodes: list[Episode]) -> dict[str, float]:
    """The mean of an `info` key is over the episodes that have it. A missing `success` or `cost` is 0."""
    means = metrics | {
        "reward": sum(episode.reward for episode in episodes) / len(episodes),
        "episode_length": sum(episode.length for episode in episodes) / len(episodes),
    }
    for key in sorted({key for episode in episodes for key in episode.info}):
        if key in means and key != "cost":
            raise info_key_clash(key)
        counted = [episode for episode in episodes if key in episode.info or key in ("success", "cost")]
        means[key] = statistics.fmean(episode.info.get(key, 0) for episode in counted)
    return means


def info_key_clash(key: str) -> UserError:
    return UserError(
        f"The env's info['{key}'] would be logged in place of the run's own metric of that name. Rename it "
        "in the env, or remove it from logger.info_keys."
    )
