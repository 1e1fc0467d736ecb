"""Drives a loop to the end of its budget, logging, evaluating and saving on the way."""

import collections
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from tqdm import tqdm

from sotarl.common.envs.notices import Notices
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.errors import number
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.assembly import Assembly
from sotarl.common.run.bar import progress_bar
from sotarl.common.run.evaluator import Evaluator
from sotarl.common.run.lockstep import StopVote
from sotarl.common.run.metrics import MetricsLog, read_rows
from sotarl.common.run.policy_file import save_policy
from sotarl.common.run.progress import Progress
from sotarl.common.run.request import Row
from sotarl.common.run.signals import StopRequest
from sotarl.common.run.state import save_checkpoint
from sotarl.common.run.verdict import Verdict, judge
from sotarl.common.storage.files import write_atomically
from sotarl.common.timing import timeit


class Trainer:
    def __init__(
        self,
        algorithm: Algorithm,
        run: Assembly,
        folder: Path,
        evaluator: Evaluator | None,
        on_log: Callable[[Row], object] | None,
    ) -> None:
        self.algorithm = algorithm
        self.cfg = run.cfg
        self.loop = run.loop
        self.assembly = run
        self.ranks = run.loop.agent.ranks
        self.folder = folder
        # Only the first rank has one.
        self.evaluator = evaluator
        self.evaluates = run.cfg.evaluates
        self.on_log = on_log
        # What `on_log` draws must not move the run's own random streams.
        self.callback_randomness = PrivateRandomness()
        self.progress = Progress()
        self.stop_request = StopRequest(patient=self.ranks.count > 1)
        self.stop_vote = StopVote(self.ranks)
        # Why the run ends before its budget: a key of the `stop` section, or "on_log".
        self.stopped_by: str | None = None
        self.unseen_info_keys = set(self.cfg.info_keys)
        self.notices = Notices()
        self.verdict: Verdict | None = None
        # The file of the policy that was saved last, and the step and the update that it is from.
        self.latest_policy = folder / "policy.pt"
        self.policy_saved_at: tuple[int, int] | None = None

    def run(self, log: MetricsLog | None) -> int | None:
        """The signal that interrupted the run, or None if it finished. Only the first rank has a `log`."""
        loop = self.loop
        total = loop.total_steps
        self.log = log
        self.stopped_by = self.progress.reason_to_stop(self.cfg)
        self._start_clock()
        with self.stop_request, progress_bar(loop.step, total, shown=self.ranks.is_first) as self.bar:
            while True:
                is_last = self.stopped_by is not None or loop.finished
                out_of_time = self.deadline is not None and time.perf_counter() >= self.deadline
                signal, out_of_time = self.stop_vote(self.stop_request.signal, out_of_time)
                if not self._do_what_is_due(is_last, out_of_time):
                    signal = self.ranks.from_first(self.stop_request.signal)
                elif is_last:
                    return self._judge()
                if self.ranks.count == 1:
                    signal = self.stop_request.signal  # It may have come since, as from `on_log`.
                if signal:
                    self._save()
                    return signal
                if self.stopped_by is None:
                    loop.iterate()
                    self.bar.update(min(loop.step, total) - self.bar.n)

    def _judge(self) -> int | None:
        """The signal that cut the verdict short, if one did. The run is saved, so a resume only judges."""
        if not self.cfg.logger.verdict:
            return None
        verdict = None
        if self.ranks.is_first:
            start = time.perf_counter()
            rows = read_rows(self.folder)
            verdict = judge(
                self.assembly,
                self.evaluator,
                self.progress,
                rows,
                self.stopped_by,
                lambda: self.stop_request.signal,
            )
            self.progress.seconds["verdict"] = time.perf_counter() - start
        self.verdict, signal = self.ranks.from_first((verdict, self.stop_request.signal))
        return None if self.verdict else signal

    def _do_what_is_due(self, is_last: bool, out_of_time: bool) -> bool:
        """Evaluates, logs and saves, each if it is time to. False if a signal cut the evaluation short."""
        step = self.loop.step
        progress = self.progress

        def due(last: int, interval: int) -> bool:
            return step > last if is_last else step // interval > last // interval

        scores: Row | None = {}
        is_extra_step = step == self.loop.extra_evaluation_step and step > progress.evaluated
        if self.evaluates and (due(progress.evaluated, self.cfg.logger.eval_iter) or is_extra_step):
            must_wait = not is_last and self.evaluator is not None and self.evaluator.must_wait()
            self.loop.pause_between_episodes = must_wait
            if not must_wait:
                scores = self._evaluate()
        if scores is None:
            return False
        if (
            scores
            or due(progress.logged, self.cfg.logger.log_iter)
            or (out_of_time and step > progress.logged)
        ):
            self._log(scores)
        if is_last or due(progress.saved, self.cfg.checkpoint.interval):
            self._save()
        return True

    def _evaluate(self) -> Row | None:
        self._check_training()
        scores = None
        with timeit("eval"):
            if self.evaluator and self.log:
                scores = self.evaluator.evaluate(lambda: self.stop_request.signal)
                for name, path in self.evaluator.record_videos(lambda: self.stop_request.signal).items():
                    self.log.add_video(self.loop.step, name, path)
            scores = self.ranks.from_first(scores)
        if scores is not None:
            reward, cost = scores["eval/reward"], scores.get("eval/cost", 0.0)
            self.progress.add_evaluation(self.loop.step, reward, cost, self.cfg.cost_limit)
            self._save_policy("policy.pt")
            if self.progress.is_at_best:
                self._save_policy("best_policy.pt")
        return scores

    def _log(self, scores: Row) -> None:
        step = self.loop.step
        row = self.progress.with_zeros(self.loop.pop_metrics() | scores) | self._pop_times()
        for key in ("train/cost", "eval/cost"):
            if not math.isfinite(row.get(key, 0)):
                del row[key]
                self.notices.show(f"{key} is left out where the env's info['cost'] is not a finite number.")
        if self.log:
            self.log.write(step, row)
        self.progress.logged = step
        if "validation/loss" in row and not self.evaluates:
            self._save_if_best(self.ranks.from_first(row["validation/loss"]))
        self._name_missing_info_keys(row)
        shown = {
            "train": row.get("train/reward"),
            "eval": self.progress.reward,
            "cost": row.get("eval/cost", row.get("train/cost")),
            "success": row.get("eval/success", row.get("train/success")),
            "validation": row.get("validation/loss"),
        }
        self.bar.set_postfix(
            {name: number(value) for name, value in shown.items() if value is not None}, False
        )

        reason = self.progress.reason_to_stop(self.cfg)
        if self.stopped_by != "on_log" and self._call_on_log({"step": step} | row):
            reason = reason or "on_log"
        if not self.loop.finished:
            self.stopped_by = self.stopped_by or self.ranks.from_first(reason)

    def _save_if_best(self, validation_loss: float) -> None:
        self.progress.add_validation(validation_loss)
        if validation_loss == self.progress.least_validation_loss:
            self._check_training()
            self._save_policy("best_policy.pt")

    def _call_on_log(self, row: Row) -> bool:
        """Whether it asks to stop. If it raises, all ranks save first."""
        asks_to_stop = False
        failure = None
        if self.on_log is not None and self.ranks.is_first:
            try:
                with self.callback_randomness.active():
                    asks_to_stop = bool(self.on_log(row))
            except Exception as error:
                failure = error
            self.loop.compiler.follow_changes()
            self.policy_saved_at = None  # It may have changed the weights.
        if self.ranks.from_first(failure is not None):
            self._save()
        if failure is not None:
            raise failure
        return asks_to_stop

    def _name_missing_info_keys(self, row: Row) -> None:
        if not self.unseen_info_keys or not {"train/reward", "eval/reward"} & row.keys():
            return
        for key in sorted(self.unseen_info_keys):
            if {f"train/{key}", f"eval/{key}"} & row.keys():
                continue
            if key == "cost":
                tqdm.write("No step has given info['cost'] so far. Until one does, every cost counts as 0.")
            else:
                tqdm.write(
                    f"logger.info_keys has '{key}', but no episode's last info has had that key so far."
                )
        self.unseen_info_keys.clear()

    def _start_clock(self) -> None:
        self.clock = time.perf_counter()
        self.cpu_clock = time.process_time()
        self.clock_step = self.loop.step
        self.deadline = None
        if self.cfg.stop.minutes is not None:
            spent = self.progress.elapsed + timeit.todict(percall=False).get("compile", 0)
            self.deadline = self.clock + 60 * self.cfg.stop.minutes - spent

    def _pop_times(self) -> Row:
        """The seconds in each timer since the last row, and the steps a second over that time."""
        seconds = timeit.todict(percall=False)
        timeit.erase()
        since_last_row = time.perf_counter() - self.clock
        progress = self.progress
        progress.elapsed += since_last_row + seconds.get("compile", 0)
        progress.cpu_seconds += time.process_time() - self.cpu_clock
        progress.seconds = dict(collections.Counter(progress.seconds) + collections.Counter(seconds))
        if self.loop.step > self.clock_step:
            seconds["speed"] = (self.loop.step - self.clock_step) / since_last_row
        seconds["elapsed"] = progress.elapsed
        seconds["cpu"] = progress.cpu_seconds
        self._start_clock()
        return {f"time/{name}": value for name, value in seconds.items()}

    def _check_training(self) -> None:
        """Comes before anything is saved, so that a diverged run or a wrong graph overwrites nothing."""
        self.loop.read_metrics()
        state = self.loop.agent.state_dict()
        device = self.loop.agent.device
        are_finite = torch.stack([value.isfinite().all().to(device) for value in state.values()])
        for name, is_finite in zip(state, are_finite.tolist(), strict=True):
            if not is_finite:
                self.loop.divergence.check(self.loop.step, f"{name} is non-finite")
        if reason := next(filter(None, self.ranks.gather(self.loop.compiler.check())), None):
            self.loop.compiler.refuse_training(reason)

    def _save_policy(self, name: str) -> None:
        """An evaluation, its best score and a checkpoint often come together, and share one policy."""
        if not self.ranks.is_first:
            return
        path, now = self.folder / name, (self.loop.step, self.loop.updates)
        if self.policy_saved_at != now or not self.latest_policy.exists():
            save_policy(path, self.algorithm, self.cfg, self.loop.agent, self.loop.step)
            self.policy_saved_at, self.latest_policy = now, path
        elif path != self.latest_policy:
            write_atomically(path, self.latest_policy.read_bytes())

    def _save(self) -> None:
        self._check_training()
        with timeit("checkpoint"):
            self.progress.saved = self.loop.step
            evaluation = self.evaluator.state_dict() if self.evaluator else {}
            save_checkpoint(self.assembly, self.progress, evaluation, self.folder)
            self._save_policy("policy.pt")
