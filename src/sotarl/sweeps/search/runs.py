"""One run of a trial: its values at the rungs and at its end, and how it pauses at a rung."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, field_validator

from sotarl.common.config import Config, Section
from sotarl.common.errors import UserError
from sotarl.common.run.folder import FolderInUse, read_summary
from sotarl.common.run.metrics import read_rows
from sotarl.common.run.request import OnLog, Row
from sotarl.common.run.signals import Paused, StopRequest
from sotarl.common.storage.checkpoints import Checkpoints


class Goal(Section):
    metric: str = "eval/reward"
    direction: Literal["maximize", "minimize"] = "maximize"
    # The shares of the budget at which a trial may be stopped.
    rungs: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.25, 0.5)

    @field_validator("rungs")
    @classmethod
    def _in_order(cls, rungs: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(rungs)))

    def merit(self, value: float) -> float:
        """Higher is better, whatever the direction."""
        return value if self.direction == "maximize" else -value


class Result(NamedTuple):
    folder: Path
    # The metric at each rung that the run has reached and then, if it has finished, at its end.
    values: list[float]
    error: str | None = None
    # If the run finished and never logged the metric, what it did log.
    other_metrics: tuple[str, ...] = ()


def train_to_bar(
    train: Callable[[OnLog | None], float | None],
    goal: Goal,
    bars: Sequence[float],
    cfg: Config,
    folder: Path,
    owns_folder: bool = True,
) -> float | None:
    """Calls `train`, and pauses it at the first rung where its merit is below that rung's bar.

    A pause changes neither the config nor the training, so a run that goes on equals an unbroken one.
    Without `owns_folder`, the folder may hold other settings, which only `train` can tell.
    """
    summary = read_summary(folder) if owns_folder else None
    # With no checkpoint, a run starts over, whatever its folder holds.
    values = _at_rungs(goal, cfg, read_rows(folder)) if summary or Checkpoints(folder).latest() else []

    def is_below() -> bool:
        return any(goal.merit(value) < bar for value, bar in zip(values, bars, strict=False))

    def pause_if_below(row: Row) -> None:
        _add_row(values, goal, cfg, row)
        if is_below():
            raise Paused("search")

    if summary and (summary["error"] or "").startswith("Training diverged"):
        raise UserError(summary["error"])  # It would do so again.
    if summary and summary["status"] != "finished" and is_below():
        return None
    can_pause = any(bar > -math.inf for bar in bars)
    with contextlib.suppress(Paused):
        return _once_free(lambda: train(pause_if_below if can_pause else None), folder)
    return None


def read_result(goal: Goal, cfg: Config | None, folder: Path, error: str | None) -> Result:
    """`cfg` is None if the run's settings were refused."""
    if cfg is None:
        return Result(folder, [], error)
    rows = read_rows(folder)
    values = _at_rungs(goal, cfg, rows)
    summary = {} if error is not None else read_summary(folder) or {}
    if summary.get("status") != "finished":
        return Result(folder, values, error)
    if summary.get("within_limit") is False:
        return Result(folder, values, f"Its last mean cost, {summary['cost']:g}, is above loss.cost_limit.")
    logged = [row[goal.metric] for row in rows if goal.metric in row]
    if not logged:
        others = tuple(sorted({key for row in rows for key in row} - {"step"}))
        return Result(folder, [], f"It never logged {goal.metric}.", others)
    if not math.isfinite(logged[-1]):
        return Result(folder, values, f"Its last {goal.metric} is {logged[-1]}.")
    # With few evaluations, or by stop.reward, a run can end before it has a value at each rung.
    return Result(folder, values + [logged[-1]] * (len(goal.rungs) + 1 - len(values)))


def _at_rungs(goal: Goal, cfg: Config, rows: list[Row]) -> list[float]:
    values: list[float] = []
    for row in rows:
        _add_row(values, goal, cfg, row)
    return values


def _add_row(values: list[float], goal: Goal, cfg: Config, row: Row) -> None:
    """A rung's value is the first one that is logged from there on, before the end of the budget."""
    value = row.get(goal.metric, math.nan)
    # An early lead may come from breaking a cost limit, so such runs are judged only at their end.
    if not math.isfinite(value) or cfg.cost_limit is not None:
        return
    spent = row["step"] / cfg.total_steps
    if cfg.stop.minutes:
        spent = max(spent, row["time/elapsed"] / (60 * cfg.stop.minutes))
    values += [value for rung in goal.rungs[len(values) :] if rung <= spent < 1]


def _once_free(train: Callable[[], float | None], folder: Path) -> float | None:
    """The jobs of a killed launcher may still be running. That is no failure of the trial."""
    with contextlib.suppress(FolderInUse):
        return train()
    print(f"Waiting for another process, which is writing {folder}.")
    while True:
        with StopRequest() as stop:
            time.sleep(1)
        if stop.signal:
            raise SystemExit(128 + stop.signal)
        with contextlib.suppress(FolderInUse):
            return train()
