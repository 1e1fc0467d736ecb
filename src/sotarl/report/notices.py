"""What a reader of the report should know about its runs."""

from collections.abc import Iterator

from sotarl.report import figures
from sotarl.report.groups import INPUTS, SCRIPT_HASH, Group, by_task
from sotarl.report.runs import Run


def find_warnings(runs: list[Run], groups: list[Group], metric: str) -> Iterator[str]:
    tasks = by_task(groups)
    if len(tasks) > figures.MAX_PANELS:
        yield f"The figures show only the first {figures.MAX_PANELS} of {len(tasks)} tasks."
    if any(len(rivals) > figures.MAX_NAMED_GROUPS for rivals in tasks.values()):
        yield f"The figures name only the {figures.MAX_NAMED_GROUPS} highest-scoring groups of a task."
    versioned = [(group.algorithm, group.task) for group in groups if SCRIPT_HASH in group.settings]
    for algorithm, task in dict.fromkeys(versioned):
        yield (
            f"The script of {algorithm} changed between its runs on {task}, or a module of yours did, so "
            f"each version has its own groups. To pool them, add --ignore {SCRIPT_HASH}."
        )
    for name in INPUTS:
        for task in dict.fromkeys(group.task for group in groups if f"input.{name}" in group.settings):
            yield (
                f"Runs on {task} with the same settings differ in their {name}, so they are in separate "
                f"groups. To pool them, add --ignore {name}."
            )
    for group in groups:
        yield from _repeated_seeds(group)
        if count := sum(run.breaks_cost_limit for run in group.counted):
            yield (
                f"{group.label} on {group.task} ended above loss.cost_limit in {count} of "
                f"{len(group.counted)} runs. To see the costs, add --metric eval/cost."
            )
        if group.settings.get("env.library") == "python" and len(group.counted) > 1:
            yield (
                f"{group.label} on {group.task} pools {len(group.counted)} runs whose env was given from "
                "Python. Arguments that it does not keep were not compared, so check that it was one task."
            )
    for task, rivals in tasks.items():
        if len({each.scale for group in rivals for each in group.offline_estimates(metric).values()}) > 1:
            yield f"The estimates on {task} differ in their data, discount or horizon. Do not compare them."
    for run in runs:
        if run.estimate_fault:
            yield f"{run.folder / 'estimate.json'} {run.estimate_fault}. Run `sotarl estimate` again."
        if line := run.metrics.first_damaged_line:
            yield f"{run.folder / 'metrics.jsonl'}: skipped damaged lines; the first is line {line}."


def _repeated_seeds(group: Group) -> Iterator[str]:
    counted = {run.seed: run for run in group.counted}
    for run in group.runs:
        if run.finished and run is not counted[run.seed]:
            yield (
                f"{run.folder} repeats seed {run.seed} of {group.label} on {group.task}. "
                f"Only {counted[run.seed].folder} counts."
            )


def missing_scores(group: Group, metric: str) -> Iterator[str]:
    estimated = group.offline_estimates(metric)
    if group.counted and not estimated and not any(run.logs(metric) for run in group.runs):
        advice = ", or run `sotarl estimate`" if group.offline else ""
        yield f"{group.label} on {group.task} logs no {metric}. Choose another key with --metric{advice}."
        return
    for run in group.counted:
        if run in estimated:
            if estimated[run].warning:
                yield f"{run.folder}: {estimated[run].warning}"
        elif run.score(metric) is None and run.offline_estimate:
            yield f"{run.folder} was estimated on other data or settings than its group, and is left out."
        elif run.score(metric) is None:
            yield f"{run.folder} ends with no finite {metric}, and is left out."
