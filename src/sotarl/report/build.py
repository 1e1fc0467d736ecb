"""Reads the runs, prints the tables, and writes the report's folder."""

import argparse
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from sotarl.common.errors import UserError, did_you_mean
from sotarl.report import comparison_figures, comparison_tables, figures, folder
from sotarl.report.comparison import Comparison, compare
from sotarl.report.curves import curves_figure, metric_name, x_name
from sotarl.report.formats import FORMATS, printable, to_csv, to_list, to_terminal
from sotarl.report.groups import Group, by_task, group_runs
from sotarl.report.labels import label_groups, natural_order, rename_groups
from sotarl.report.metrics import CPU_TIME
from sotarl.report.notices import find_warnings, missing_scores
from sotarl.report.published import attach_published, read_published
from sotarl.report.runs import Run, find_runs, read_run
from sotarl.report.tables import SUCCESS, run_table, score_table, time_table
from sotarl.report.times import time_figure
from sotarl.suites import read_suite

EVALUATION_RETURN = "eval/reward"
TRAINING_RETURN = "train/reward"
MAX_WARNINGS = 20
WARNINGS_FILE = "warnings.md"


@dataclasses.dataclass
class Report:
    """All that will be written and printed."""

    # By file name.
    texts: dict[str, str] = dataclasses.field(default_factory=dict)
    # By the stem of their files. Each is drawn only as it is saved, which bounds the memory.
    figures: dict[str, Callable[[], Figure]] = dataclasses.field(default_factory=dict)
    printed: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def add_table(self, stem: str, table: pd.DataFrame, title: str = "") -> None:
        if not table.empty:
            self.texts |= {f"{stem}.{suffix}": render(table) for suffix, render in FORMATS.items()}
            self.show(table, title)

    def show(self, table: pd.DataFrame, title: str) -> None:
        if title and not table.empty:
            self.printed.append(f"{printable(title)}\n\n{to_terminal(table)}")

    def add_figure(self, stem: str, draw: Callable[..., Figure], *arguments: object) -> None:
        self.figures[stem] = functools.partial(draw, *arguments)


def build_report(options: argparse.Namespace) -> None:
    """`options` are the arguments of `sotarl report`."""
    published = read_published(options.published) if options.published else {}
    suite = read_suite(options.suite) if options.suite else None
    folder.check_free(options.out, folder.FILES)
    runs, metrics = _read_runs(find_runs(options.folders), list(dict.fromkeys(options.metric)))

    groups = group_runs(runs, options.ignore)
    label_groups(groups)
    unmatched = attach_published(published, groups)
    rename_groups(groups, dict(options.rename), metrics)
    groups.sort(key=lambda group: (group.task.casefold(), natural_order(group.label)))

    report = Report()
    if metrics == [TRAINING_RETURN] and not options.metric:
        report.warnings.append(f"No run was evaluated, so the scores are the last {TRAINING_RETURN} of each.")
    if options.x == "cpu" and not all(run.logs(CPU_TIME) for run in runs):
        report.warnings.append(f"Runs that do not log {CPU_TIME} have no curve. Use --x time to see them.")
    if unmatched:
        report.warnings.append(f"These published figures match no group: {', '.join(unmatched)}.")
    endings = folder.endings(metrics)
    for metric in metrics:
        _add_scores(report, groups, metric, endings[metric], options)
    _add_runs(report, runs, groups, metrics[0])
    for metric in metrics:
        if comparison := compare(runs, groups, metric, suite):
            _add_comparison(report, comparison, endings[metric], options.x)
    report.warnings += find_warnings(runs, groups, metrics[0])
    report.warnings += [x for metric in metrics for group in groups for x in missing_scores(group, metric)]
    report.warnings = list(dict.fromkeys(report.warnings))

    _write(report, options.out)
    _print(report, options.out)
    print(f"Runs: {len(runs):,}. Groups: {len(groups):,}. The tables and figures are in {options.out}")


def _read_runs(folders: list[Path], asked: list[str]) -> tuple[list[Run], list[str]]:
    """The runs, and the metrics to report."""
    runs = [read_run(each, {SUCCESS, *(asked or [EVALUATION_RETURN, TRAINING_RETURN])}) for each in folders]
    logged = sorted({key for run in runs for key in run.metrics.keys})
    for metric in asked:
        if metric not in logged:
            raise UserError(
                f"No run logs {metric}.{did_you_mean(metric, logged)} They log: {', '.join(logged)}"
            )
    only_trained = EVALUATION_RETURN not in logged and any(
        run.finished and run.logs(TRAINING_RETURN) for run in runs
    )
    return runs, asked or [TRAINING_RETURN if only_trained else EVALUATION_RETURN]


def _add_scores(
    report: Report, groups: list[Group], metric: str, ending: str, options: argparse.Namespace
) -> None:
    scores = score_table(groups, metric)
    report.add_table(f"scores{ending}", scores, f"Final {metric} of the finished runs, with 95% intervals")
    if "Estimated return" in scores:
        report.printed.append(
            "An estimated return is discounted, and comes from logged data. No env measured it.\n"
        )
    if tasks := _panels([group for group in groups if any(run.logs(metric) for run in group.runs)]):
        y_name = dict(options.rename).get(metric, metric_name(metric))
        report.add_figure(
            f"curves{ending}", curves_figure, tasks, metric, y_name, options.x, options.statistic
        )


def _add_runs(report: Report, runs: list[Run], groups: list[Group], metric: str) -> None:
    report.add_table("time", time_table(groups), "Seconds per run")
    if tasks := _panels([group for group in groups if group.counted]):
        report.add_figure("time", time_figure, tasks, metric)
    table = run_table(runs, groups, metric)
    report.add_table("runs", table)
    report.show(table[table["Status"] != "finished"], "Runs that did not finish")


def _add_comparison(report: Report, comparison: Comparison, ending: str, x_axis: str) -> None:
    report.add_table(f"tasks{ending}", comparison_tables.task_table(comparison, normalised=False))
    report.add_table(f"normalised{ending}", comparison_tables.task_table(comparison, normalised=True))
    if comparison.methods:
        title = f"{comparison.score_name} across tasks, from {comparison.metric}, with 95% intervals"
        report.add_table(f"aggregate{ending}", comparison_tables.aggregate_table(comparison), title)
        report.add_figure(f"aggregate{ending}", comparison_figures.aggregate_figure, comparison)
        _add_lines(report, comparison, ending, x_axis)
    if len(comparison.methods) > 1:
        pairs = comparison_tables.improvement_table(comparison)
        report.add_table(f"improvement{ending}", pairs, "How often a run of one method beats one of another")
        report.add_figure(f"improvement{ending}", comparison_figures.improvement_figure, comparison, pairs)
    if len(comparison.methods) > figures.MAX_NAMED_GROUPS:
        comparison.notes.append(
            f"The figures across tasks and the improvement table have only the {figures.MAX_NAMED_GROUPS} "
            "methods with the highest IQM."
        )
    report.warnings += comparison.notes


def _add_lines(report: Report, comparison: Comparison, ending: str, x_axis: str) -> None:
    profiles = comparison_tables.profile_lines(comparison)
    report.texts[f"profiles{ending}.csv"] = to_csv(comparison_tables.line_table(profiles, "Score", "Share"))
    report.add_figure(f"profiles{ending}", comparison_figures.profile_figure, comparison, profiles)

    lengths = comparison_tables.task_lengths(comparison) if x_axis == "frames" else None
    axis = "Share of the longest run on each task" if lengths else x_name(comparison.groups, x_axis)
    if curves := comparison_tables.efficiency_lines(comparison, x_axis, lengths):
        report.texts[f"efficiency{ending}.csv"] = to_csv(comparison_tables.line_table(curves, axis, "IQM"))
        report.add_figure(
            f"efficiency{ending}", comparison_figures.efficiency_figure, comparison, curves, axis
        )


def _panels(groups: list[Group]) -> dict[str, list[Group]]:
    return dict(itertools.islice(by_task(groups).items(), figures.MAX_PANELS))


def _write(report: Report, out: Path) -> None:
    texts = dict(report.texts)
    if report.warnings:
        texts[WARNINGS_FILE] = to_list(report.warnings)
    pictures = [f"{stem}.{suffix}" for stem in report.figures for suffix in folder.FIGURE_FORMATS]
    try:
        folder.make_room(out, [*texts, *pictures])
        for name, text in texts.items():
            (out / name).write_text(text, encoding="utf-8")
        with matplotlib.style.context(["default", figures.STYLE]):
            for stem, draw in report.figures.items():
                figures.save(draw(), out / stem)
    except OSError as error:
        raise UserError(f"Cannot write the report to {out}: {error.strerror}. Change --out.") from None


def _print(report: Report, out: Path) -> None:
    for text in report.printed:
        print(text)
    for warning in report.warnings[:MAX_WARNINGS]:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    if more := report.warnings[MAX_WARNINGS:]:
        print(f"Warning: There are {len(more)} more warnings, in {out / WARNINGS_FILE}.", file=sys.stderr)
