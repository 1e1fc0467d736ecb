"""Puts runs that differ only in their seed together."""

import collections
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sotarl.common.errors import UserError, did_you_mean
from sotarl.report.runs import Run

TASK_KEYS = ("env.name", "env.task", "replay_buffer.dataset")
# These change neither what is learnt nor how it is scored. A preset or budget only names other keys' values.
INCIDENTAL = (
    *("seed", "env.seed", "resume", "preset", "budget"),
    *("logger", "checkpoint", "replay_buffer.scratch_dir"),
)
SCORING_KEYS = ("logger.test_epsilon", "logger.max_test_steps")


@dataclasses.dataclass(eq=False)
class Group:
    task: str
    algorithm: str
    settings: dict[str, Any]
    runs: list[Run] = dataclasses.field(default_factory=list)
    label: str = ""  # Unique within the task.
    differences: str = ""  # All that sets it apart, where the label has no room for that.

    @property
    def preset(self) -> str:
        return next((str(run.config["preset"]) for run in self.runs if "preset" in run.config), "")

    @property
    def offline(self) -> bool:
        """Then a step is an update, not a frame."""
        return not any(key.startswith("collector.") for key in self.runs[0].config)

    @property
    def counted(self) -> list[Run]:
        """One finished run for each seed: a repeat is no new evidence, and would narrow the intervals."""
        return list({run.seed: run for run in self.runs if run.status == "finished"}.values())

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if run.status != "finished"]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.counted if run.score is not None]


def group_runs(runs: list[Run], ignored: list[str]) -> list[Group]:
    """A run without a config belongs to no group."""
    keys = {key for run in runs for key in run.config}
    for name in ignored:
        if not any(_within(key, [name]) for key in keys):
            raise UserError(f"--ignore {name}: no run sets that key.{did_you_mean(name, keys)}")
    keys = {key for key in keys if key in SCORING_KEYS or not _within(key, INCIDENTAL)}
    keys = {key for key in keys if not _within(key, ignored)}
    groups: dict[tuple, Group] = {}
    names = _short_names({str(run.config.get("replay_buffer.dataset", "")) for run in runs})
    for run in sorted(runs, key=lambda run: (str(run.seed).zfill(10), run.folder)):
        if run.config:
            settings = {key: value for key, value in run.config.items() if key in keys}
            if "device" in settings:  # A sweep spreads its seeds over the GPUs.
                settings["device"] = str(settings["device"]).partition(":")[0]
            identity = (run.algorithm, *sorted((key, str(_plain(value))) for key, value in settings.items()))
            if identity not in groups:
                groups[identity] = Group(_task(settings, names), run.algorithm, settings)
            groups[identity].runs.append(run)
    return list(groups.values())


def by_task(groups: list[Group]) -> dict[str, list[Group]]:
    tasks = collections.defaultdict(list)
    for group in groups:
        tasks[group.task].append(group)
    return tasks


def repeated_seeds(group: Group) -> list[str]:
    return [
        f"{run.folder} repeats seed {run.seed} of {group.label} on {group.task}. Only {kept.folder} counts."
        for kept in group.counted
        for run in group.runs
        if run is not kept and run.status == "finished" and run.seed == kept.seed
    ]


def _within(key: str, names: Iterable[str]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _short_names(datasets: set[str]) -> dict[str, str]:
    """A file's own name, unless another shares it. A Minari id stays whole."""
    last = {dataset: Path(dataset).name if Path(dataset).is_absolute() else dataset for dataset in datasets}
    uses = collections.Counter(last.values())
    return {dataset: name if uses[name] == 1 else dataset for dataset, name in last.items()}


def _task(settings: dict[str, Any], names: dict[str, str]) -> str:
    name, task, dataset = (str(settings.get(key, "")) for key in TASK_KEYS)
    env = f"{name} {task}".strip()
    dataset = names.get(dataset, dataset)
    return f"{env} ({dataset})" if env and dataset else env or dataset or "any task"
