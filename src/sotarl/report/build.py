"""Reads the runs, prints the tables, and writes the report's folder."""

import dataclasses
import itertools
import sys
from pathlib import Path

import matplotlib.style
import pandas as pd

from sotarl.common.errors import UserError, did_you_mean
from sotarl.report import figures
from sotarl.report.curves import CurveOptions, curves_figure, metric_name
from sotarl.report.formats import FORMATS, printable, to_terminal
from sotarl.report.groups import Group, by_task, group_runs
from sotarl.report.labels import label_groups, natural_order, rename_groups
from sotarl.report.metrics import CPU_TIME
from sotarl.report.notices import find_warnings
from sotarl.report.published import attach_published, read_published
from sotarl.report.runs import Run, find_runs, read_run
from sotarl.report.tables import SUCCESS, run_table, score_table, time_table
from sotarl.report.times import time_figure

EVALUATION_RETURN = "eval/reward"
TRAINING_RETURN = "train/reward"
MAX_WARNINGS = 20
MARKER = ".sotarl-report"  # Marks a folder whose files a report may replace.
FILES = [
    *(f"{table}.{suffix}" for table in ("scores", "time", "runs") for suffix in FORMATS),
    *(f"{figure}.{suffix}" for figure in ("curves", "time") for suffix in ("png", "pdf")),
]


@dataclasses.dataclass(frozen=True)
class ReportOptions:
    out: Path
    metric: str | None
    x_axis: str
    statistic: str
    ignored: list[str]
    published_file: Path | None
    new_names: dict[str, str]


def build_report(folders: list[Path], options: ReportOptions) -> None:
    published = read_published(options.published_file) if options.published_file else {}
    _check_out(options.out)
    runs, metric = _read_runs(find_runs(folders), options.metric)

    groups = group_runs(runs, options.ignored)
    label_groups(groups)
    unmatched = attach_published(published, groups)
    rename_groups(groups, options.new_names, metric)
    groups.sort(key=lambda group: (group.task.casefold(), natural_order(group.label)))

    tables = {
        "scores": score_table(groups, metric),
        "time": time_table(groups),
        "runs": run_table(runs, groups, metric),
    }
    try:
        _clear(options.out)
        _write_tables(tables, options.out)
        _write_figures(groups, metric, options)
    except OSError as error:
        raise UserError(
            f"Cannot write the report to {options.out}: {error.strerror}. Change --out."
        ) from None

    _print_tables(tables, metric)
    warnings = list(find_warnings(runs, groups, metric))
    if unmatched:
        warnings.insert(0, f"These published figures match no group: {', '.join(unmatched)}.")
    if options.x_axis == "cpu" and not all(run.logs(CPU_TIME) for run in runs):
        warnings.insert(0, f"Runs that do not log {CPU_TIME} have no curve. Use --x time to see them.")
    if metric == TRAINING_RETURN and not options.metric:
        warnings.insert(0, f"No run was evaluated, so the scores are the last {metric} of each.")
    _print_warnings(warnings)
    print(f"Runs: {len(runs):,}. Groups: {len(groups):,}. The tables and figures are in {options.out}")


def _check_out(out: Path) -> None:
    """A report replaces an earlier report, but never a file of the user's that has the same name."""
    taken = [name for name in FILES if (out / name).exists()]
    if taken and not (out / MARKER).exists():
        raise UserError(f"{out / taken[0]} is not from a report, and would be replaced. Change --out.")


def _read_runs(folders: list[Path], asked: str | None) -> tuple[list[Run], str]:
    """The runs, and the metric to report."""
    metric = asked or EVALUATION_RETURN
    wanted = {metric, SUCCESS} if asked else {metric, SUCCESS, TRAINING_RETURN}
    runs = [read_run(folder, wanted) for folder in folders]
    logged = sorted({key for run in runs for key in run.metrics.keys})
    if asked and asked not in logged:
        raise UserError(f"No run logs {asked}.{did_you_mean(asked, logged)} They log: {', '.join(logged)}")
    if metric not in logged and any(run.finished and run.logs(TRAINING_RETURN) for run in runs):
        return runs, TRAINING_RETURN
    return runs, metric


def _clear(out: Path) -> None:
    """Otherwise an earlier report's figure could stay beside this one's tables."""
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()
    for name in FILES:
        (out / name).unlink(missing_ok=True)


def _write_tables(tables: dict[str, pd.DataFrame], out: Path) -> None:
    for name, table in tables.items():
        if not table.empty:
            for suffix, render in FORMATS.items():
                (out / f"{name}.{suffix}").write_text(render(table), encoding="utf-8")


def _write_figures(groups: list[Group], metric: str, options: ReportOptions) -> None:
    axis_name = options.new_names.get(metric, metric_name(metric))
    curve_options = CurveOptions(metric, axis_name, options.x_axis, options.statistic)
    with_curves = [group for group in groups if any(run.logs(metric) for run in group.runs)]
    with_times = [group for group in groups if group.counted]
    with matplotlib.style.context(["default", figures.STYLE]):
        if tasks := _panels(with_curves):
            figures.save(curves_figure(tasks, curve_options), options.out / "curves")
        if tasks := _panels(with_times):
            figures.save(time_figure(tasks, metric), options.out / "time")


def _panels(groups: list[Group]) -> dict[str, list[Group]]:
    return dict(itertools.islice(by_task(groups).items(), figures.MAX_PANELS))


def _print_tables(tables: dict[str, pd.DataFrame], metric: str) -> None:
    runs = tables["runs"]
    titled = {
        f"Final {printable(metric)} of the finished runs, with 95% intervals": tables["scores"],
        "Seconds per run": tables["time"],
        "Runs that did not finish": runs[runs["Status"] != "finished"],
    }
    for title, table in titled.items():
        if not table.empty:
            print(f"{title}\n\n{to_terminal(table)}")
        if "Estimated return" in table:
            print("An estimated return is discounted, and comes from logged data. No env measured it.\n")


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings[:MAX_WARNINGS]:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    if len(warnings) > MAX_WARNINGS:
        print(f"Warning: There are {len(warnings) - MAX_WARNINGS} more warnings.", file=sys.stderr)
