"""The arguments of `sotarl report`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="a run, or a folder with runs at any depth")
    add("-o", "--out", type=Path, default=Path("report"), metavar="FOLDER", help="default: report")
    add("--metric", metavar="KEY", help="a key of metrics.jsonl (default: eval/reward)")
    add("--x", choices=("frames", "time", "cpu"), default="frames", help="the x axis (default: frames)")
    add("--statistic", choices=("mean", "iqm"), default="mean", help="what the curves show (default: mean)")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="KEY",
        help="pool runs that differ in this config key or section, or in script_hash; may be repeated",
    )
    add(
        "--rename",
        action="append",
        nargs=2,
        default=[],
        metavar=("OLD", "NEW"),
        help="show an env, task, algorithm, group or metric under another name; may be repeated",
    )
    add("--published", type=Path, metavar="FILE", help="a YAML file of figures to show beside the scores")


def run(arguments: argparse.Namespace) -> None:
    # Imported here, so that `--help` does not wait for matplotlib and pandas.
    from sotarl.report.build import ReportOptions, build_report

    options = ReportOptions(
        out=arguments.out,
        metric=arguments.metric,
        x_axis=arguments.x,
        statistic=arguments.statistic,
        ignored=arguments.ignore,
        published_file=arguments.published,
        new_names=dict(arguments.rename),
    )
    build_report(arguments.folders, options)
