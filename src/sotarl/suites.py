"""Suites: lists of tasks, with the two reference scores that put each task's return on one scale."""

import functools
import os
import re
from pathlib import Path
from typing import Any, Literal, Self

import pydantic

from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.storage import migrations

BUILT_IN = Path(__file__).parent / "configs" / "suite"
# A sweep keeps its suite's tasks in this file, for its reports.
SAVED_FILE = "suite-tasks.json"
ATARI = r"ALE/|NoFrameskip-v\d$"
LAYOUT = "Under `tasks:`, write a line such as `Hopper-v5: {low: -20, high: 3234}` for each task."

Actions = Literal["discrete", "continuous"]


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Task(_Strict):
    # The returns whose normalised scores are 0 and 1.
    low: float | None = None
    high: float | None = None
    actions: Actions | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, value: Any) -> Any:
        if isinstance(value, list) and len(value) == 2:
            return {"low": value[0], "high": value[1]}
        return {} if value is None else value

    @pydantic.model_validator(mode="after")
    def _scores_make_a_scale(self) -> Self:
        if (self.low is None) != (self.high is None):
            raise ValueError("give both low and high, or neither")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError("high must be above low")
        return self


class Suite(_Strict):
    # By env.name.
    tasks: dict[str, Task] = pydantic.Field(min_length=1)
    # Of the tasks that do not give their own.
    actions: Actions | None = None
    # Config keys for every job.
    settings: dict[str, Any] = {}

    @pydantic.field_validator("tasks", mode="before")
    @classmethod
    def _from_names(cls, tasks: Any) -> Any:
        is_names = isinstance(tasks, list) and all(isinstance(name, str) for name in tasks)
        return dict.fromkeys(tasks) if is_names else tasks

    def actions_of(self, env_name: str) -> Actions | None:
        """None if neither this suite nor one of ours says."""
        holders = [suite for suite in (self, *_built_in_suites()) if env_name in suite.tasks]
        kinds = (suite.tasks[env_name].actions or suite.actions for suite in holders)
        return next(filter(None, kinds), None)


def suite_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def read_suite(name: str) -> Suite:
    """One of ours, or a YAML file."""
    path = BUILT_IN / f"{name}.yaml" if name in suite_names() else Path(os.path.expanduser(name))
    if not os.path.isfile(path):
        raise UserError(
            f"There is no suite '{name}'.{did_you_mean(name, suite_names())} Choose one of "
            f"{', '.join(suite_names())}, or give a YAML file."
        )
    try:
        return Suite.model_validate(read_yaml(path))
    except pydantic.ValidationError as error:
        first = error.errors()[-1]
        place = ": ".join(map(str, first["loc"]))
        problem = "there is no such key" if first["type"] == "extra_forbidden" else first["msg"]
        raise UserError(
            f"{path}, {place}: {problem.removeprefix('Value error, ')}. {LAYOUT} Config keys go under "
            "`settings:`."
        ) from None


def reference_scores(
    env_name: str, folder: Path | None = None, suite: Suite | None = None
) -> tuple[float, float] | None:
    """The returns whose normalised scores are 0 and 1. A DeepMind Control task is named as `cheetah-run`.

    They come from `suite`, else from the suite of the sweep in `folder`, else from our suites.
    """
    sources = [suite.tasks if suite else {}, saved_tasks(folder) if folder else {}]
    sources += [each.tasks for each in _built_in_suites()]
    # Papers use one table for an Atari game, with or without sticky actions.
    names = (env_name, re.sub(r"^(?:ale_py:)?ALE/(\w+)-v5$", r"\1NoFrameskip-v4", env_name))
    for task in (tasks[name] for tasks in sources for name in names if name in tasks):
        if task.low is not None and task.high is not None:
            return task.low, task.high
    return None


def saved_tasks(sweep_folder: Path) -> dict[str, Task]:
    path = sweep_folder / SAVED_FILE
    if not path.is_file():
        return {}
    with migrations.reading_json(path, "Delete it, and run the sweep's command again.") as content:
        return {name: Task.model_validate(task) for name, task in content["tasks"].items()}


def to_save(tasks: dict[str, Task], sweep_folder: Path) -> dict[str, Any]:
    """The new content of the sweep's `SAVED_FILE`, which keeps the tasks of earlier launches."""
    return {"tasks": {name: task.model_dump() for name, task in (saved_tasks(sweep_folder) | tasks).items()}}


@functools.cache
def _built_in_suites() -> list[Suite]:
    return [read_suite(name) for name in suite_names()]
