"""Reads the runs, prints the tables, and writes the report's folder."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import matplotlib.style

from sotarl.common.errors import UserError, did_you_mean
from sotarl.report import figures
from sotarl.report.curves import curves_figure
from sotarl.report.formats import FORMATS, printable, to_terminal
from sotarl.report.groups import Group, by_task, group_runs, repeated_seeds
from sotarl.report.labels import label_groups
from sotarl.report.published import Published, matching_entry, read_published
from sotarl.report.runs import Run, find_runs, read_run
from sotarl.report.tables import run_table, score_table, time_table
from sotarl.report.times import time_figure

DEFAULT_METRIC = "eval/reward"
MAX_WARNINGS = 20
FILES = [
    *(f"{table}.{suffix}" for table in ("scores", "time", "runs") for suffix in FORMATS),
    *(f"{figure}.{suffix}" for figure in ("curves", "time") for suffix in ("png", "pdf")),
]


def build_report(
    folders: list[Path],
    out: Path,
    metric: str | None,
    against_time: bool,
    statistic: str,
    ignored: list[str],
    published_file: Path | None,
) -> None:
    published = read_published(published_file) if published_file else {}
    _check_out(out)
    key = metric or DEFAULT_METRIC
    runs = [read_run(folder, key) for folder in find_runs(folders)]
    logged = sorted(set().union(*(run.logged_keys for run in runs)))
    if metric and metric not in logged:
        raise UserError(f"No run logs {metric}.{did_you_mean(metric, logged)} They log: {', '.join(logged)}")
    groups = label_groups(group_runs(runs, ignored))
    tables = {
        "scores": score_table(groups, published),
        "time": time_table(groups),
        "runs": run_table(runs, groups),
    }
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / ".sotarl-report").touch()
        for name in FILES:  # Or an earlier report's figure could stay beside this one's tables.
            (out / name).unlink(missing_ok=True)
        for (name, table), (suffix, render) in itertools.product(tables.items(), FORMATS.items()):
            if table:
                (out / f"{name}.{suffix}").write_text(render(table), encoding="utf-8")
        with matplotlib.style.context(["default", figures.STYLE]):
            if tasks := _panels([group for group in groups if any(len(run.points) for run in group.runs)]):
                figures.save(curves_figure(tasks, key, against_time, statistic), out / "curves")
            if tasks := _panels([group for group in groups if group.counted]):
                figures.save(time_figure(tasks), out / "time")
    except OSError as error:
        raise UserError(f"Cannot write the report to {out}: {error.strerror}. Change --out.") from None

    unfinished = [row for row in tables["runs"] if row["Status"] != "finished"]
    for title, table in (
        (f"Final {printable(key)} of the finished runs, with 95% intervals", tables["scores"]),
        ("Seconds per run", tables["time"]),
        ("Runs that did not finish", unfinished),
    ):
        if table:
            print(f"{title}\n\n{to_terminal(table)}")

    warnings = list(_warnings(runs, groups, key, published))
    if len(warnings) > MAX_WARNINGS:
        warnings[MAX_WARNINGS:] = [f"There are {len(warnings) - MAX_WARNINGS} more warnings."]
    for warning in warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    print(f"Runs: {len(runs):,}. Groups: {len(groups):,}. The tables and figures are in {out}")


def _check_out(out: Path) -> None:
    """A report replaces an earlier report, but never a file of the user's that has the same name."""
    taken = [name for name in FILES if (out / name).exists()]
    if taken and not (out / ".sotarl-report").exists():
        raise UserError(f"{out / taken[0]} is not from a report, and would be replaced. Change --out.")


def _panels(groups: list[Group]) -> dict[str, list[Group]]:
    return dict(itertools.islice(by_task(groups).items(), figures.MAX_PANELS))


def _warnings(runs: list[Run], groups: list[Group], metric: str, published: Published) -> Iterator[str]:
    tasks = by_task(groups)
    if len(tasks) > figures.MAX_PANELS:
        yield f"The figures show only the first {figures.MAX_PANELS} of {len(tasks)} tasks."
    if any(len(rivals) > figures.MAX_NAMED_GROUPS for rivals in tasks.values()):
        yield f"The figures name only the {figures.MAX_NAMED_GROUPS} highest-scoring groups of a task."
    matched = {matching_entry(published, group) for group in groups}
    if unmatched := [": ".join(names) for names in published if names not in matched]:
        yield f"These published figures match no group: {', '.join(unmatched)}."
    for group in groups:
        yield from repeated_seeds(group)
        if group.counted and not any(len(run.points) for run in group.runs):
            yield f"{group.label} on {group.task} logs no {metric}. Choose another key with --metric."
        else:
            unscored = [run for run in group.counted if run.score is None]
            yield from (f"{run.folder} ends with no finite {metric}, and is left out." for run in unscored)
    for run in runs:
        if lines := run.damaged_lines:
            yield f"{run.folder / 'metrics.jsonl'}: skipped damaged lines; the first is line {lines[0]}."
