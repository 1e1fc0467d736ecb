"""The tables of a comparison across tasks, and the curves that its figures draw."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sotarl.report import aggregates
from sotarl.report.comparison import SAME_LENGTH, Comparison
from sotarl.report.estimates import Estimate, align, estimate
from sotarl.report.figures import MAX_NAMED_GROUPS
from sotarl.report.formats import WIDE_COLUMNS
from sotarl.report.groups import by_task
from sotarl.report.runs import held_curves
from sotarl.report.tables import as_table

THRESHOLDS = 101
HIGHEST_THRESHOLD = 8  # Or one Atari game, far above a human's score, would squeeze the rest of the profile.
EFFICIENCY_POINTS = 40
OWN_COLUMNS = ("Task", "Low", "High", "Notes", *WIDE_COLUMNS)


class Line(NamedTuple):
    x: np.ndarray
    y: Estimate


def best_methods(comparison: Comparison) -> list[str]:
    return list(comparison.aggregates)[:MAX_NAMED_GROUPS]


def task_table(comparison: Comparison, normalised: bool) -> pd.DataFrame:
    """Tasks by methods: in the metric's own units, or as normalised scores."""
    # In CSV, each method also has a column for each end of its interval.
    taken = {*OWN_COLUMNS, *(f"{method} {end}" for method in comparison.grid for end in ("low", "high"))}
    rows = []
    for task in comparison.scales if normalised else by_task(comparison.groups):
        row: dict[str, Any] = {"Task": task}
        if normalised:
            row["Low"], row["High"] = comparison.scales[task]
        for method, groups in comparison.grid.items():
            scores = groups[task].scores(comparison.metric) if task in groups else []
            values = comparison.normalised(task, scores) if normalised else scores
            row[f"{method} (method)" if method in taken else method] = (
                estimate(values, "mean") if scores else None
            )
        gaps = {method: comparison.gaps.get((method, task)) for method in comparison.grid}
        rows.append(row | {"Notes": "; ".join(f"{method}: {gap}" for method, gap in gaps.items() if gap)})
    return as_table(rows)


def aggregate_table(comparison: Comparison) -> pd.DataFrame:
    rows = []
    for method, estimates in comparison.aggregates.items():
        gaps = [task for task in comparison.tasks if (method, task) in comparison.gaps]
        rows.append(
            {
                "Method": method,
                "Tasks": len(comparison.tasks),
                "Runs": sum(map(len, comparison.scores(method))),
                **estimates,
                "Missing or shorter runs": ", ".join(gaps),
            }
        )
    return as_table(rows)


def improvement_table(comparison: Comparison) -> pd.DataFrame:
    rows = []
    for first, second in itertools.combinations(best_methods(comparison), 2):
        probability = aggregates.improvement(comparison.scores(first), comparison.scores(second))
        rows.append({"Method": first, "Over": second, "Probability of improvement": probability})
    return as_table(rows)


def profile_lines(comparison: Comparison) -> dict[str, Line]:
    scores = {method: comparison.scores(method) for method in best_methods(comparison)}
    every = np.concatenate([task for each in scores.values() for task in each])
    low, high = np.clip([every.min(), every.max()], [-1, 1], [0, HIGHEST_THRESHOLD])
    thresholds = np.linspace(low, high, THRESHOLDS)
    return {method: Line(thresholds, aggregates.profile(each, thresholds)) for method, each in scores.items()}


def task_lengths(comparison: Comparison) -> dict[str, int] | None:
    """The longest run on each task. None if they are all about the same."""
    lengths = {}
    for task in comparison.tasks:
        runs = [run for method in comparison.methods for run in comparison.grid[method][task].counted]
        lengths[task] = max(run.metrics.last_step or 1 for run in runs)
    return None if min(lengths.values()) >= SAME_LENGTH * max(lengths.values()) else lengths


def efficiency_lines(comparison: Comparison, x_axis: str, lengths: dict[str, int] | None) -> dict[str, Line]:
    """The IQM along the stretch that all of a method's runs cover. With `lengths`, x is a share of those."""
    lines = {}
    for method in best_methods(comparison):
        groups = [comparison.grid[method][task] for task in comparison.tasks]
        curves = {}
        for group in groups:
            for run in group.scored(comparison.metric):
                x, y = run.curve(comparison.metric, x_axis)
                curves[run] = x / lengths[group.task] if lengths else x, comparison.normalised(group.task, y)
        x = np.empty(0)
        if all(len(each) for each, _ in curves.values()):
            x, values = align(held_curves(curves), EFFICIENCY_POINTS)
        if len(x):
            ends = np.cumsum([len(group.scored(comparison.metric)) for group in groups])
            lines[method] = Line(x, aggregates.iqm_curve(np.split(values, ends[:-1])))
        else:
            comparison.notes.append(
                f"{method} has no efficiency curve: its runs share no stretch of the axis."
            )
    return lines


def line_table(lines: Mapping[str, Line], x_name: str, y_name: str) -> pd.DataFrame:
    rows = []
    for method, (x, y) in lines.items():
        for index, place in enumerate(x):
            point = Estimate(*(None if part is None else part[index] for part in y))
            rows.append({"Method": method, x_name: place, y_name: point})
    return as_table(rows)
