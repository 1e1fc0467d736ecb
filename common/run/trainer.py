"""Drives a loop to the end of its budget, logging, evaluating and saving on the way."""

import collections
import dataclasses
import time
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from sotarl.common.config import Config, EpisodicConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.base import Envs
from sotarl.common.errors import NonFiniteError, UserError
from sotarl.common.loops.base import Loop
from sotarl.common.run.evaluation import evaluate
from sotarl.common.run.metrics import MetricsLog
from sotarl.common.run.policy_file import save_policy
from sotarl.common.run.signals import StopRequest
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.timing import timeit
from sotarl.deploy.video import TrainingVideos
from sotarl.scripts import Script


@dataclasses.dataclass
class Progress:
    """The steps at which each service last ran, and what it found."""

    logged: int = 0
    evaluated: int = 0
    saved: int = 0
    reward: float | None = None
    best_reward: float | None = None
    elapsed: float = 0.0
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)


class Trainer:
    def __init__(
        self,
        script: Script,
        cfg: Config,
        folder: Path,
        loop: Loop,
        dataset: Dataset | None,
        test_envs: Envs | None,
        log: MetricsLog,
    ) -> None:
        self.script = script
        self.cfg = cfg
        self.folder = folder
        self.loop = loop
        self.dataset = dataset
        self.test_envs = test_envs
        self.log = log
        self.progress = Progress()
        self.stop = StopRequest()
        self.videos = TrainingVideos(cfg, folder)

    def run(self) -> int | None:
        """The signal that interrupted the run, or None if it finished."""
        loop = self.loop
        total = self.cfg.total_steps
        self.clock = time.perf_counter()
        self.clock_step = loop.step
        bar = tqdm(
            total=total, initial=min(loop.step, total), unit="step", dynamic_ncols=True, mininterval=0.5
        )
        with self.stop, bar:
            while True:
                finished = loop.step >= total
                served = self._serve(bar, finished)
                if finished and served:
                    return None
                if self.stop.signal:
                    self._save()
                    return self.stop.signal
                loop.iterate()
                bar.update(min(loop.step, total) - bar.n)

    def _serve(self, bar: tqdm, finished: bool) -> bool:
        """Runs the services that are due. False if a stop request cut the evaluation short."""
        step = self.loop.step
        progress = self.progress
        logger = self.cfg.logger

        def due(last: int, interval: int) -> bool:
            return step > last if finished else step // interval > last // interval

        scores: dict[str, float] | None = {}
        pretrained = isinstance(self.cfg, EpisodicConfig) and step == self.cfg.optim.gradient_steps
        wanted = due(progress.evaluated, logger.eval_iter) or (pretrained and step > progress.evaluated)
        if self.test_envs and wanted and (scores := self._evaluate(self.test_envs)) is None:
            return False
        if scores or due(progress.logged, logger.log_iter):
            row = self.loop.pop_metrics() | (scores or {}) | self._pop_times()
            self.log.write(step, row)
            progress.logged = step
            shown = {"train": row.get("train/reward"), "eval": progress.reward}
            bar.set_postfix(
                {name: f"{value:.1f}" for name, value in shown.items() if value is not None}, False
            )
        if finished or due(progress.saved, self.cfg.checkpoint.interval):
            self._save()
        return True

    def _evaluate(self, envs: Envs) -> dict[str, float] | None:
        self._check_weights()
        loop = self.loop
        progress = self.progress
        with timeit("eval"):
            where = f" at step {loop.step}"
            scores = evaluate(self.cfg, loop.agent, envs, where, lambda: self.stop.signal)
            for name, path in self.videos.record(loop.agent, loop.step, lambda: self.stop.signal).items():
                self.log.add_video(loop.step, name, path)
        if scores is not None:
            progress.evaluated = loop.step
            progress.reward = scores["eval/reward"]
            if self.dataset and self.dataset.reference_returns:
                low, high = self.dataset.reference_returns
                scores["eval/normalized_score"] = 100 * (progress.reward - low) / (high - low)
            self._save_policy("policy.pt")
            if progress.best_reward is None or progress.reward > progress.best_reward:
                progress.best_reward = progress.reward
                self._save_policy("best_policy.pt")
        return scores

    def _pop_times(self) -> dict[str, float]:
        """The seconds in each timer since the last row, and the steps a second over that time."""
        seconds = timeit.todict(percall=False)
        now = time.perf_counter()
        progress = self.progress
        timeit.erase()
        speed = (self.loop.step - self.clock_step) / (now - self.clock)
        progress.elapsed += now - self.clock + seconds.get("compile", 0)
        progress.seconds = dict(collections.Counter(progress.seconds) + collections.Counter(seconds))
        self.clock = now
        self.clock_step = self.loop.step
        return {
            f"time/{name}": value
            for name, value in (seconds | {"speed": speed, "elapsed": progress.elapsed}).items()
        }

    def _check_weights(self) -> None:
        for name, value in self.loop.agent.state_dict().items():
            if not value.isfinite().all():
                raise NonFiniteError(
                    f"Training diverged: {name} is non-finite at step {self.loop.step}. Lower optim.lr."
                )

    def _save_policy(self, name: str) -> None:
        save_policy(self.folder / name, self.script.algorithm(), self.cfg, self.loop.agent, self.loop.step)

    def _save(self) -> None:
        self._check_weights()
        with timeit("checkpoint"):
            self.progress.saved = self.loop.step
            Checkpoints(self.folder).save(self._state)
            self._save_policy("policy.pt")

    def _state(self, folder: Path) -> dict[str, Any]:
        random = {"cpu": torch.get_rng_state()}
        if self.cfg.device != "cpu":
            random["cuda"] = torch.cuda.get_rng_state()
        return {
            "loop": self.loop.save(folder),
            "progress": dataclasses.asdict(self.progress),
            "random": random,
            "spec": self.loop.agent.spec.model_dump(),
            "dataset": self._fingerprint(),
            "metrics_size": self.log.size,
        }

    def _fingerprint(self) -> str | None:
        """None for an example dataset, which another CPU may make with other rounding."""
        cfg: Any = self.cfg
        return self.dataset.fingerprint if self.dataset and cfg.replay_buffer.dataset else None

    def restore(self, state: dict[str, Any], folder: Path) -> None:
        if state["dataset"] != self._fingerprint():
            raise UserError(
                f"The dataset has changed since {self.folder} was saved. Restore it, or use a new "
                "hydra.run.dir."
            )
        self.loop.restore(state["loop"], folder)
        self.progress = Progress(**state["progress"])
        torch.set_rng_state(state["random"]["cpu"])
        if self.cfg.device != "cpu" and "cuda" in state["random"]:
            torch.cuda.set_rng_state(state["random"]["cuda"])
        tqdm.write(f"Resuming from step {self.loop.step:,}.")
