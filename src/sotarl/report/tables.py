"""What the tables hold. `formats.py` writes them."""

import collections
import statistics
from typing import Any

from sotarl.report.estimates import estimate
from sotarl.report.groups import Group
from sotarl.report.published import Published, matching_entry
from sotarl.report.runs import Run

# A cell is text, a count, a float, an Estimate, a list of floats, or None.
Table = list[dict[str, Any]]
# These never overlap. Any other timer, be it `update/actor` or a user's own, runs inside one of them.
PHASES = ("collect", "update", "eval", "compile", "checkpoint")
MAX_LISTED_SEEDS = 10


def score_table(groups: list[Group], published: Published) -> Table:
    table: Table = []
    for group in groups:
        scores = group.scores
        entry = matching_entry(published, group)
        left_out = collections.Counter(run.status for run in group.unfinished)
        left_out["repeated"] = len(group.runs) - len(group.unfinished) - len(group.counted)
        left_out["unscored"] = len(group.counted) - len(scores)
        table.append(
            {
                "Task": group.task,
                "Group": group.label,
                "Preset": group.preset,
                "Updates" if group.offline else "Frames": min(
                    (run.step for run in group.counted if run.step), default=None
                ),
                "Seeds": len(scores),
                "Mean": estimate(scores, "mean") if scores else None,
                "IQM": estimate(scores, "iqm") if scores else None,
                "Each seed": scores if 0 < len(scores) <= MAX_LISTED_SEEDS else None,
                "Published": published[entry] if entry else "",
                "Left out": ", ".join(f"{count} {status}" for status, count in left_out.items() if count),
                "Settings": group.differences,
            }
        )
    units = [unit for unit in ("Frames", "Updates") if any(unit in row for row in table)]
    return [dict.fromkeys(["Task", "Group", "Preset", *units]) | row for row in table]


def phase_seconds(group: Group) -> dict[str, float]:
    """Means over the finished runs, which add up to the wall-clock time."""
    seconds = {name: _mean_seconds(group, name) for name in PHASES}
    elapsed = statistics.fmean(run.elapsed for run in group.counted)
    return seconds | {"other": max(0.0, elapsed - sum(seconds.values()))}


def time_table(groups: list[Group]) -> Table:
    parts = sorted({name for group in groups for run in group.counted for name in run.seconds} - set(PHASES))
    table: Table = []
    for group in groups:
        if group.counted:
            phases = phase_seconds(group)
            table.append(
                {"Task": group.task, "Group": group.label, "Total": sum(phases.values())}
                | {name: round(seconds, 3) or None for name, seconds in phases.items()}
                | {f"of which {name}": round(_mean_seconds(group, name), 3) or None for name in parts}
            )
    return table


def run_table(runs: list[Run], groups: list[Group]) -> Table:
    group_of = {run: group for group in groups for run in group.runs}
    return [
        {
            "Folder": str(run.folder),
            "Task": group_of[run].task if run in group_of else "",
            "Group": group_of[run].label if run in group_of else run.algorithm,
            "Seed": "" if run.seed is None else str(run.seed),  # A name, so with no commas.
            "Status": run.status,
            "Step": run.step,
            "Last value": run.score,
            "Error": run.error,
        }
        for run in runs
    ]


def _mean_seconds(group: Group, timer: str) -> float:
    return statistics.fmean(run.seconds.get(timer, 0.0) for run in group.counted)
