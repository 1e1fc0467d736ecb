"""What the tables hold. `formats.py` writes them.

A cell is a text, a count, a float, an Estimate, a list of floats, or None.
"""

import collections
import statistics
from typing import Any

import pandas as pd

from sotarl.report.estimates import Estimate, estimate
from sotarl.report.groups import Group
from sotarl.report.runs import OfflineEstimate, Run

SUCCESS = "eval/success"
# These never overlap. Any other timer, such as `update/actor` or a user's own, runs inside one of them.
PHASES = ("collect", "update", "eval", "compile", "checkpoint")
MAX_LISTED_SEEDS = 10
# The score table has these only if a group has something to put in them.
OFFLINE_COLUMNS = ("Estimated return", "Estimate's spread", "Data's return", "Estimated on")
OPTIONAL_COLUMNS = ("Success", *OFFLINE_COLUMNS, "Stopped early")


def score_table(groups: list[Group], metric: str) -> pd.DataFrame:
    rows = []
    for group in groups:
        scores = group.scores(metric)
        offline = list(group.offline_estimates(metric).values())
        steps = _steps(group)
        rows.append(
            {
                "Task": group.task,
                "Group": group.label,
                "Preset": group.preset,
                "Frames": None if group.offline else steps,
                "Updates": steps if group.offline else None,
                "Seeds": len(scores) or len(offline),
                "Mean": _estimate(scores, "mean"),
                "IQM": _estimate(scores, "iqm"),
                "Success": None if metric == SUCCESS else _estimate(group.scores(SUCCESS), "mean"),
                **dict(zip(OFFLINE_COLUMNS, _offline_cells(offline), strict=True)),
                "Each seed": scores if 0 < len(scores) <= MAX_LISTED_SEEDS else None,
                "Published": group.published,
                "Stopped early": _early_stops(group) or None,
                "Left out": left_out(group, len(scores) or len(offline)),
                "Settings": group.differences,
            }
        )
    unused = {name for name in OPTIONAL_COLUMNS if all(row[name] is None for row in rows)}
    unused |= {"Frames", "Updates"} - {"Updates" if group.offline else "Frames" for group in groups}
    return as_table(rows).drop(columns=list(unused), errors="ignore")


def phase_seconds(group: Group) -> dict[str, float]:
    """Means over the finished runs, which add up to the wall-clock time."""
    seconds = {name: _mean_seconds(group, name) for name in PHASES}
    elapsed = statistics.fmean(run.elapsed for run in group.counted)
    return seconds | {"other": max(0.0, elapsed - sum(seconds.values()))}


def time_table(groups: list[Group]) -> pd.DataFrame:
    groups = [group for group in groups if group.counted]
    timers = {name for group in groups for run in group.counted for name in run.metrics.seconds}
    inner_timers = sorted(timers - set(PHASES))
    rows = []
    for group in groups:
        seconds = phase_seconds(group)
        row: dict[str, Any] = {"Task": group.task, "Group": group.label, "Total": sum(seconds.values())}
        seconds |= {f"of which {name}": _mean_seconds(group, name) for name in inner_timers}
        rows.append(row | {name: round(value, 3) or None for name, value in seconds.items()})
    return as_table(rows)


def run_table(runs: list[Run], groups: list[Group], metric: str) -> pd.DataFrame:
    group_of = {run: group for group in groups for run in group.runs}
    rows = [
        {
            "Folder": str(run.folder),
            "Task": group_of[run].task if run in group_of else "",
            "Group": group_of[run].label if run in group_of else run.algorithm,
            "Seed": "" if run.seed is None else str(run.seed),  # As text, so that it gets no commas.
            "Status": run.status,
            "Step": run.metrics.last_step,
            "Last value": run.score(metric),
            "Error": run.error,
        }
        for run in runs
    ]
    return as_table(rows)


def as_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    # Left to choose a type, pandas would turn a column of counts into floats if one were missing.
    return pd.DataFrame(rows, dtype=object)


def _estimate(scores: list[float], statistic: str) -> Estimate | None:
    return estimate(scores, statistic) if scores else None


def _offline_cells(estimates: list[OfflineEstimate]) -> list[Any]:
    if not estimates:
        return [None] * len(OFFLINE_COLUMNS)
    first = estimates[0]
    spreads = [each.spread for each in estimates if each.spread is not None]
    basis = f"{first.dataset.name}, discount {first.gamma:g}"
    if doubtful := sum(bool(each.warning) for each in estimates):
        basis += f"; {doubtful} with a warning"
    mean = estimate([each.estimated_return for each in estimates], "mean")
    return [mean, statistics.fmean(spreads) if spreads else None, first.data_return, basis]


def _steps(group: Group) -> int | None:
    """Of the shortest seed that used its whole budget. If all stopped early, of the longest."""
    steps = {run: run.metrics.last_step for run in group.counted if run.metrics.last_step}
    whole = [count for run, count in steps.items() if not run.stopped_by]
    return min(whole) if whole else max(steps.values(), default=None)


def _early_stops(group: Group) -> str:
    """As in "2 by stop.reward at 3,000 to 7,000"."""
    steps_by_cause = collections.defaultdict(list)
    for run in group.counted:
        if run.stopped_by:
            steps_by_cause[run.stopped_by].append(run.metrics.last_step or 0)
    parts = []
    for cause, steps in steps_by_cause.items():
        ends = sorted({min(steps), max(steps)})
        parts.append(f"{len(steps)} by {cause} at {' to '.join(f'{step:,}' for step in ends)}")
    return "; ".join(parts)


def left_out(group: Group, scored: int) -> str:
    counts = collections.Counter(run.status for run in group.unfinished)
    counts["repeated"] = len(group.runs) - len(group.unfinished) - len(group.counted)
    counts["unscored"] = len(group.counted) - scored
    return ", ".join(f"{count} {reason}" for reason, count in counts.items() if count)


def _mean_seconds(group: Group, timer: str) -> float:
    return statistics.fmean(run.metrics.seconds.get(timer, 0.0) for run in group.counted)
