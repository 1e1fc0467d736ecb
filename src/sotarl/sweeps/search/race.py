"""Trials: each runs one choice of settings on every task and seed, unless it falls behind at a rung."""

import bisect
import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sotarl.common.errors import UserError, did_you_mean
from sotarl.sweeps.search.runs import Goal, Result

Settings = dict[str, Any]
# Each task's name, with the values that count as 0 and 1 on it, if they are known.
Tasks = Mapping[str, tuple[float, float] | None]
# A median of fewer trials says too little to stop another.
MIN_PEERS = 4


class Job(NamedTuple):
    settings: Settings
    task: str
    seed: int
    # For `runs.train_to_bar`.
    bars: list[float]


# Runs jobs, at once or in turn. The same settings, task and seed must lead to the same folder each time.
Runner = Callable[[list[Job]], list[Result]]


@dataclasses.dataclass(eq=False)
class Trial:
    settings: Settings
    # By task and seed.
    results: dict[tuple[str, int], Result] = dataclasses.field(default_factory=dict)
    # The index of the rung where it was stopped.
    stopped_at: int | None = None

    @property
    def stages(self) -> int:
        """How many values all of its runs have: one for each rung, and one for the end."""
        reached = min((len(result.values) for result in self.results.values()), default=0)
        return reached if self.stopped_at is None else min(reached, self.stopped_at + 1)

    @property
    def failure(self) -> Result | None:
        return next((result for result in self.results.values() if result.error is not None), None)

    @property
    def state(self) -> str:
        """Once its race is over."""
        if self.stopped_at is not None:
            return "stopped"
        return "failed" if self.failure else "finished"


class Scale:
    """Scores trials at one stage, so that the size of one task's values does not decide."""

    def __init__(self, tasks: Tasks, trials: Iterable[Trial], stage: int) -> None:
        self.tasks = tasks
        self.stage = stage
        self.pools: dict[str, list[float]] = {task: [] for task in tasks}
        for trial in trials:
            for (task, _), result in trial.results.items() if trial.stages > stage else ():
                bisect.insort(self.pools[task], result.values[stage])

    def by_seed(self, trial: Trial) -> list[float]:
        """For each seed, the mean over the tasks."""
        scores: dict[int, list[float]] = {}
        for (task, seed), result in trial.results.items():
            scores.setdefault(seed, []).append(self._normalised(task, result.values[self.stage]))
        return [statistics.fmean(each) for each in scores.values()]

    def score(self, trial: Trial) -> float:
        return statistics.fmean(self.by_seed(trial))

    def _normalised(self, task: str, value: float) -> float:
        if len(self.tasks) == 1:
            return value
        if references := self.tasks[task]:
            low, high = references
            return (value - low) / (high - low)
        # Its rank among the runs on this task, from 0 to 1. An outlier cannot flatten the others.
        pool = self.pools[task]
        return (bisect.bisect_left(pool, value) + bisect.bisect_right(pool, value)) / (2 * len(pool))


class Race:
    """Stops a trial that is below the median of its peers at a rung.

    Trials come in batches, and a batch is judged only when all of its runs are back. So nothing depends on
    which run ends first, and the same batches lead to the same decisions again.
    """

    def __init__(self, runner: Runner, goal: Goal, tasks: Tasks, seeds: Sequence[int]) -> None:
        self.runner = runner
        self.goal = goal
        self.tasks = tasks
        self.seeds = list(seeds)
        self.trials: list[Trial] = []
        # The last stage, after the rungs.
        self.end = len(goal.rungs)

    def run(self, batch: Sequence[Settings]) -> list[Trial]:
        earlier = list(self.trials)
        new = [Trial(settings) for settings in batch]
        self.trials += new
        living = new
        for stage in range(self.end + 1):
            bars = [-math.inf] * stage + [self._bar(rung, earlier, living) for rung in range(stage, self.end)]
            self.advance(living, self.seeds, stage, bars)
            living = [trial for trial in living if trial.stages > stage]
            if stage < self.end:
                self._stop_those_behind(stage, earlier, living)
                living = [trial for trial in living if trial.stopped_at is None]
        self._check_metric_exists()
        return new

    def advance(self, trials: list[Trial], seeds: Sequence[int], stage: int, bars: list[float]) -> None:
        """Launches the runs that have neither failed nor reached this stage."""
        waiting = []
        for trial in trials:
            for run in ((task, seed) for task in self.tasks for seed in seeds):
                result = trial.results.get(run)
                if result is None or (result.error is None and len(result.values) <= stage):
                    waiting.append((trial, run))
        jobs = [Job(trial.settings, *run, bars) for trial, run in waiting]
        for (trial, run), result in zip(waiting, self.runner(jobs) if jobs else [], strict=True):
            trial.results[run] = result

    def scores(self, stage: int) -> dict[Trial, float]:
        """Of the trials that reached this stage."""
        scale = Scale(self.tasks, self.trials, stage)
        return {trial: scale.score(trial) for trial in self.trials if trial.stages > stage}

    def ranking(self) -> list[Trial]:
        """The finished trials, best first. The earlier one wins a tie."""
        scores = self.scores(self.end)
        return sorted(scores, key=lambda trial: -self.goal.merit(scores[trial]))

    def _bar(self, rung: int, earlier: list[Trial], living: list[Trial]) -> float:
        """A run pauses to be judged, unless it can be told beforehand what is good enough."""
        peers = _peers(rung, earlier, living)
        if not peers:
            return -math.inf
        is_one_run = len(self.tasks) * len(self.seeds) == 1
        return self._median(rung, peers) if is_one_run and peers[-1] in earlier else math.inf

    def _stop_those_behind(self, rung: int, earlier: list[Trial], living: list[Trial]) -> None:
        if peers := _peers(rung, earlier, living):
            median = self._median(rung, peers)
            scores = self.scores(rung)
            for trial in living:
                if trial.stages <= self.end and self.goal.merit(scores[trial]) < median:
                    trial.stopped_at = rung

    def _median(self, rung: int, peers: list[Trial]) -> float:
        scores = self.scores(rung)
        return statistics.median(self.goal.merit(scores[trial]) for trial in peers)

    def _check_metric_exists(self) -> None:
        results = [result for trial in self.trials for result in trial.results.values()]
        others = sorted({metric for result in results for metric in result.other_metrics})
        if others and not any(result.values for result in results):
            metric = self.goal.metric
            raise UserError(
                f"No run logs {metric}.{did_you_mean(metric, others)} Set hydra.sweeper.metric to one of: "
                f"{', '.join(others)}."
            )


def _peers(rung: int, earlier: list[Trial], living: list[Trial]) -> list[Trial]:
    """The earlier trials that reached the rung. If they are too few, the batch counts too."""
    reached = [trial for trial in earlier if trial.stages > rung]
    if len(reached) >= MIN_PEERS:
        return reached
    return reached + living if len(reached + living) > MIN_PEERS else []
