"""The race: each round trains the candidates for a time, scores them, and keeps the best."""

import contextlib
import functools
import math
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.auto.choices import Keys
from sotarl.auto.journal import Journal
from sotarl.auto.plan import Candidate
from sotarl.auto.task import Setup, Task
from sotarl.common.errors import NonFiniteError, UserError, number
from sotarl.common.run.bar import bars_are_hidden
from sotarl.common.run.folder import error_to_store, read_summary
from sotarl.common.run.request import Row
from sotarl.common.run.signals import Paused
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.sweeps.parallel import Crash, side_by_side

# Of the time that is left: the most for a later round, for all of those, and if each has its own core.
ROUND, LATER_ROUNDS, LAST_ROUND_ON_MANY_CORES = 0.25, 0.6, 0.75
# These are for the winner alone. The race scores its candidates itself.
IN_THE_RACE = {
    **dict.fromkeys(["logger.backend", "logger.baseline", "stop.reward", "stop.patience"]),
    **dict.fromkeys(["logger.video", "logger.verdict"], False),
    "logger.num_test_episodes": 0,
}


class Rounds:
    """Candidates are known by their numbers. The journal has their scores, so a race can go on."""

    def __init__(self, task: Task, journal: Journal, cores: int, tick: Callable[[], object]) -> None:
        self.task = task
        self.journal = journal
        self.plan = journal.plan
        self.candidates = journal.plan.candidates
        self.cores = cores
        self.tick = tick
        # How many candidates each round has.
        self.sizes = [len(self.candidates)]
        fewest = max(2, journal.cores)
        while len(self.sizes) < 2 or self.sizes[-1] > fewest:
            self.sizes.append(min(max(math.ceil(self.sizes[-1] / 2), fewest), self.sizes[0]))

    def winner(self) -> int | None:
        """Races. None if every candidate failed."""
        living = list(range(self.sizes[0]))
        for stage, places in enumerate(self.sizes):
            living = self._best(living, stage - 1, places) if stage else living
            self.stage = stage
            self._run_round(living)
        sound = {index: x.outlooks for index, x in enumerate(self.candidates) if x.scores and not x.error}
        return max(sound, key=lambda index: (len(sound[index]), sound[index][-1]), default=None)

    def _best(self, living: list[int], stage: int, places: int) -> list[int]:
        """Half of the places go to the best of other kinds, as some start slowly and end higher."""
        scored = {n: self.candidates[n] for n in living if len(self.candidates[n].scores) > stage}
        ranked = sorted(scored, key=lambda n: -scored[n].outlooks[stage])
        kinds = [(scored[n].script, "env.frame_skip" in scored[n].keys) for n in ranked]
        leaders = [ranked[kinds.index(kind)] for kind in dict.fromkeys(kinds)][: 1 + places // 2]
        return sorted(list(dict.fromkeys(leaders + ranked))[:places])

    def _run_round(self, living: list[int]) -> None:
        candidates, last_stage = self.candidates, len(self.sizes) - 1
        due = [n for n in living if len(candidates[n].scores) <= self.stage and not candidates[n].error]
        if not due:
            return
        waves = math.ceil(len(living) / self.cores)
        has_spare_cores = self.cores > 1 and waves == 1 and not self.plan.slow_step_seconds
        share = min(ROUND, LATER_ROUNDS / last_stage)
        if has_spare_cores and self.stage == last_stage:
            share = LAST_ROUND_ON_MANY_CORES
        seconds = share * self.journal.left() / waves
        is_too_short = seconds < 2 * max(candidates[n].overhead for n in living)
        if self.stage and (is_too_short or self._has_reached_target()):
            for index in due:
                candidates[index].scores.append(candidates[index].scores[-1])
            return
        tqdm.write(f"Round {self.stage + 1} of {len(self.sizes)}:")
        calls = [functools.partial(self._attempt, index, seconds) for index in due]
        for place, result in side_by_side(calls, self.cores, max(self.journal.left(), 0) + 60, self.tick):
            self._record(due[place], result)

    def _has_reached_target(self) -> bool:
        target = self.task.typed.get("stop.reward")
        if target is None or self.plan.by_step or "loss.cost_limit" in self.task.typed:
            return False
        return any(each.scores[-1] >= target for each in self.candidates if each.scores)

    def _record(self, index: int, result: tuple[Candidate, str] | Exception | None) -> None:
        if isinstance(result, Crash):
            error = str(result).replace("hydra.launcher.n_jobs", "its cores, with taskset")
            result = self.candidates[index].model_copy(update={"error": error}), f"failed. {error}"
        if isinstance(result, Exception):
            raise result
        if result is not None:  # None was stopped by a signal.
            self.candidates[index], text = result
            self.journal.save()
            tqdm.write(f"  {index}. {self.candidates[index].label}: {text}")

    def _attempt(self, index: int, seconds: float) -> tuple[Candidate, str] | UserError | None:
        """It may run in another process, so it changes nothing but the candidate's folder."""
        candidate = self.candidates[index].model_copy(deep=True)
        is_late = self.journal.left() < 0.4 * self.journal.seconds
        has_a_result = any(each.scores for each in self.candidates)
        if not self.stage and has_a_result and (is_late or self._has_reached_target()):
            return candidate.model_copy(update={"error": "It was not tried."}), "not tried"
        folder = self.journal.folder_of(index)
        seconds = seconds - candidate.overhead if self.stage else candidate.seconds
        with _writing_to(folder.with_suffix(".log")):
            try:
                return candidate, self._train_and_score(candidate, folder, seconds)
            except Exception as error:
                # Its text may hold a secret, so that goes only to the terminal.
                traceback.print_tb((error.__cause__ or error).__traceback__)
                status = (read_summary(folder) or {}).get("status")
                is_refusal = isinstance(error, UserError) and not isinstance(error, NonFiniteError)
                if is_refusal and self.stage and status != "failed":
                    return UserError(str(error))  # A refusal to go on is no fault of the setting's.
                candidate.error = error_to_store(error)
                return candidate, f"failed with {error!r:.1000}"

    def _train_and_score(self, candidate: Candidate, folder: Path, seconds: float) -> str:
        start = time.perf_counter()
        first_step, elapsed = reached(folder)
        # The seconds of training in this round, each with its row.
        rows: list[tuple[float, Row]] = [(0.0, {"step": first_step, "time/elapsed": elapsed})]
        parent = multiprocessing.parent_process() if self.cores > 1 else None

        def pause_in_time(row: Row) -> None:
            spent, last = rows[-1]
            spent += row["time/elapsed"] - last["time/elapsed"] - row.get("time/compile", 0)
            rows.append((spent, row))
            if parent is None:
                self.tick()
            is_orphan = parent is not None and not parent.is_alive()
            is_over = row["step"] >= run.cfg.total_steps or row["time/elapsed"] >= latest_end
            if spent >= seconds or is_over or is_orphan:
                raise Paused("search")

        # The schedules are those that it would have as the winner.
        frames = first_step + candidate.speed * max(0.6 * self.journal.left(), 2 * seconds)
        # If the guess of its speed is far too high, stop.minutes brings a row.
        latest_end = elapsed + max(self.journal.left() / 2, seconds)
        own = {"logger.log_iter": math.ceil(candidate.speed * seconds / 30), "stop.minutes": latest_end / 60}
        keys = candidate.keys | budget_keys(candidate, frames) | self.task.typed | IN_THE_RACE | own
        with self.task.open(candidate.script, keys, pause_in_time) as run:
            if first_step < run.cfg.total_steps:
                with contextlib.suppress(Paused):
                    run.train(folder)
            (middle, early), (spent, last) = rows[(len(rows) - 1) // 2], rows[-1]
            if spent > middle:  # Random frames come first, and are quicker.
                candidate.speed = (last["step"] - early["step"]) / (spent - middle)
            returns = [row["train/reward"] for _, row in rows if "train/reward" in row]
            text = self._score(candidate, run, folder, max(returns[-3:], default=-math.inf))
        candidate.overhead = time.perf_counter() - start - (last["time/elapsed"] - elapsed)
        return f"{text} after {last['step']:,} frames"

    def _score(self, candidate: Candidate, run: Setup, folder: Path, in_training: float) -> str:
        episodes = candidate.keys["logger.num_test_episodes"]
        may_sample = self.plan.may_sample and run.cfg.loop == "on_policy"
        if self.sizes[0] == 1 and not may_sample:
            candidate.scores.append(0.0)
            return "not scored, as it has no rival,"
        scores = run.score(folder, self.stage, episodes, run.cfg.logger.test_sample and not may_sample)
        candidate.sampled = False
        # Where it sees only a part of the state, the likeliest action may walk in a circle.
        if may_sample and in_training > scores["eval/reward"]:
            sampled = run.score(folder, self.stage, episodes, sample=True)
            noise = sampled["eval/reward_std"] / math.sqrt(episodes)
            if sampled["eval/reward"] - noise > scores["eval/reward"]:
                scores, candidate.sampled = sampled, True
        candidate.scores.append(self._merit(scores, run.cfg.cost_limit))
        text = f"{number(scores['eval/reward'])}{' with sampled actions' * candidate.sampled}"
        if self.plan.by_step:
            text += f" in {scores['eval/episode_length']:,.0f} steps"
        return text if run.cfg.cost_limit is None else f"{text}, at a cost of {number(scores['eval/cost'])},"

    def _merit(self, scores: Row, cost_limit: float | None) -> float:
        reward, cost = scores["eval/reward"], scores.setdefault("eval/cost", 0.0)
        if self.plan.by_step:
            return reward / scores["eval/episode_length"]
        if cost_limit is None or cost <= cost_limit:
            return reward
        # An early lead may come from breaking the limit. Training will bring the cost down, and some of it.
        return reward - abs(reward - self.plan.random_reward) * min(1 - cost_limit / cost, 0.75)


def reached(folder: Path) -> tuple[int, float]:
    """The step of a run's last checkpoint, and the seconds of compiling and training up to it."""
    latest = Checkpoints(folder).latest()
    progress: Any = Checkpoints(folder).load(latest)["progress"] if latest else {"saved": 0, "elapsed": 0.0}
    return progress["saved"], progress["elapsed"]


def budget_keys(candidate: Candidate, frames: float) -> Keys:
    """A kill loses half a minute at most."""
    interval = math.ceil(30 * candidate.speed)
    return {"collector.total_frames": math.ceil(frames), "checkpoint.interval": interval}


@contextlib.contextmanager
def _writing_to(path: Path) -> Iterator[None]:
    with path.open("a", buffering=1) as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
        token = bars_are_hidden.set(True)
        try:
            yield
        finally:
            bars_are_hidden.reset(token)
