"""Finds run folders, and reads what a report needs from each."""

import dataclasses
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import yaml

from sotarl.common.config.keys import flatten
from sotarl.common.errors import UserError
from sotarl.common.storage import migrations
from sotarl.report.estimates import Curve
from sotarl.report.metrics import CPU_TIME, ELAPSED, Metrics, read_metrics
from sotarl.scripts.table import SCRIPTS

# Folders inside a run that hold no other run.
PARTS_OF_A_RUN = ("abandoned-", "candidates", "checkpoint", "wandb")
# These parts of a fingerprint count as one: the version of the code.
CODE_PARTS = ("code", "env_code", "env_in_main", "test_code", "teacher_code", "teacher_in_main", "history")
MAX_CONFIG_VALUES = 100_000
NO_VALUES = pd.Series(dtype=float)


class _ConfigLoader(yaml.CSafeLoader):
    """Reads `1e-3` as a number, as `read_yaml` does. That one is too slow for a thousand files."""


_ConfigLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


class OfflineEstimate(pydantic.BaseModel):
    """What `sotarl estimate` left in a run's folder."""

    step: int  # Of the policy that was scored.
    estimated_return: float
    spread: float | None
    data_return: float
    warning: str | None
    dataset: Path
    dataset_checksum: Any
    gamma: float
    horizon: int

    @property
    def scale(self) -> tuple[str, float, int]:
        """Two estimates can be compared only if this is the same."""
        return str(self.dataset_checksum), self.gamma, self.horizon


@dataclasses.dataclass(eq=False)
class Run:
    folder: Path
    status: str = "damaged"
    error: str = ""
    algorithm: str = ""
    is_variant: bool = False
    script_hash: str | None = None
    keys_at_default: Collection[str] = ()
    stopped_by: str | None = None
    breaks_cost_limit: bool = False
    # Those of an env that was given from Python. They tell groups apart as config keys do.
    env_arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The parts of its fingerprint, each as a text. One that is not known is left out.
    identity: dict[str, str] = dataclasses.field(default_factory=dict)
    # By dotted key. A list is held as its JSON text.
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    metrics: Metrics = dataclasses.field(default_factory=Metrics)
    offline_estimate: OfflineEstimate | None = None
    # Why the folder's estimate.json is not used, if it is not.
    estimate_fault: str = ""

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def elapsed(self) -> float:
        return self.score(ELAPSED) or 0.0

    def logs(self, metric: str) -> bool:
        return metric in self.metrics.keys

    def score(self, metric: str) -> float | None:
        """The last value. None if that is not finite: an earlier value does not replace it."""
        values = self.metrics.series.get(metric, NO_VALUES).to_numpy()
        return float(values[-1]) if len(values) and np.isfinite(values[-1]) else None

    def curve(self, metric: str, x_axis: str) -> Curve:
        """The x and y values of the finite points."""
        series = self.metrics.series.get(metric, NO_VALUES)
        x, y = series.index.to_numpy(float), series.to_numpy()
        if x_axis != "frames":
            key, unit = (ELAPSED, 1) if x_axis == "time" else (CPU_TIME, 60)
            x = self.metrics.series.get(key, NO_VALUES).reindex(x).to_numpy() / unit
        finite = np.isfinite(x) & np.isfinite(y)
        return x[finite], y[finite]


def held_curves(curves: dict[Run, Curve]) -> list[Curve]:
    """A run that stopped early keeps its final value, as its policy does, until the last one ends."""
    end = max((x[-1] for x, _ in curves.values()), default=0)
    return [
        (np.append(x, end), np.append(y, y[-1])) if run.stopped_by and x[-1] < end else (x, y)
        for run, (x, y) in curves.items()
    ]


def find_runs(roots: list[Path]) -> list[Path]:
    """Each run once, however many of the roots or links lead to it."""
    found = []
    seen = set()
    for root in roots:
        if not root.is_dir():
            raise UserError(f"{root} is not a folder. Give a run's folder, or one that holds runs.")
        for name, subfolders, files in os.walk(root, followlinks=True):
            real_path = Path(name).resolve()
            if real_path in seen:
                subfolders.clear()
                continue
            seen.add(real_path)
            skipped: tuple[str, ...] = (".", *PARTS_OF_A_RUN) if "auto.json" in files else (".",)
            if "summary.json" in files or {"config.yaml", "metrics.jsonl"} <= set(files):
                found.append(Path(name))
                skipped += PARTS_OF_A_RUN
            subfolders[:] = sorted(each for each in subfolders if not each.startswith(skipped))
    if not found:
        raise UserError(f"There is no run in {', '.join(map(str, roots))}: no folder has a summary.json.")
    return found


def read_run(folder: Path, wanted_metrics: Collection[str]) -> Run:
    """One damaged run does not stop a report: it comes back with the status `damaged`."""
    run = Run(folder)
    path = folder / "summary.json"
    try:
        status = _read_summary(run, path)
        # A job that was refused has only its summary, and one that has just begun has no rows.
        path = folder / "config.yaml"
        if path.exists() or status == "finished":
            run.config = _read_config(path) | run.env_arguments
        path = folder / "metrics.jsonl"
        if path.exists() or status == "finished":
            run.metrics = read_metrics(path, wanted_metrics)
        run.status = status
        _read_estimate(run)
    except UserError:
        raise
    except OSError as error:
        run.error = f"{path.name}: {error.strerror}"
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, yaml.YAMLError):
        run.error = f"{path.name} is not as sotarl writes it"
    return run


def _read_estimate(run: Run) -> None:
    path = run.folder / "estimate.json"
    if not path.exists() or not run.finished:
        return
    try:
        stored = OfflineEstimate(**_read_json(path))
    except UserError:
        raise
    except (OSError, ValueError, TypeError, KeyError, OverflowError):
        run.estimate_fault = "is damaged"
        return
    if stored.step == run.metrics.last_step:
        run.offline_estimate = stored
    else:
        run.estimate_fault = f"is of the earlier policy at step {stored.step:,}"


def _read_summary(run: Run, path: Path) -> str:
    """Fills in the run, and returns its status."""
    summary = _read_json(path, migrations.summary)
    status = str(summary["status"])
    script = str(summary["algorithm"] or "")
    # `ppo_atari` is `ppo` with other defaults, and those are in the config.
    algorithm = SCRIPTS[script].module if script in SCRIPTS else script
    run.algorithm = str(summary["variant"] or algorithm)
    run.is_variant = bool(summary["variant"])
    run.error = str(summary["error"] or "")
    run.script_hash = str(summary["script_hash"] or "") or None
    run.stopped_by = str(summary["stopped_by"] or "") or None
    run.breaks_cost_limit = summary.get("within_limit") is False
    run.keys_at_default = set(summary["at_default"])
    run.env_arguments = _comparable(dict(dict(summary["given_env"]).get("arguments", {})), "env.given.")
    parts = dict(summary["identity"])
    if "code" in parts:
        parts["code"] = [parts.pop(part, {}) for part in CODE_PARTS]
    run.identity = {part: json.dumps(entries, sort_keys=True) for part, entries in parts.items()}
    return status


def _read_json(path: Path, migrate: Any = dict) -> dict[str, Any]:
    """Only a file of a newer release stops the report."""
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict) or "format_version" not in content:
        raise ValueError
    return migrations.as_current(content, path, migrate)


def _read_config(path: Path) -> dict[str, Any]:
    config = yaml.load(path.read_bytes(), _ConfigLoader)
    if not isinstance(config, dict) or _is_too_large(config):
        raise ValueError
    return _comparable(config)


def _is_too_large(config: dict[str, Any]) -> bool:
    """With aliases, a few lines of YAML can stand for billions of values."""
    values: list[Any] = [config]
    for value in values:  # The list grows as it is walked.
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
            if len(values) > MAX_CONFIG_VALUES:
                return True
    return False


def _comparable(section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value by its dotted key. A list is its JSON text."""
    values = _normalised(flatten(section, lambda *_: True, prefix))
    as_text = json.JSONEncoder(default=str, separators=(",", ":"), ensure_ascii=False).encode
    return {key: as_text(value) if isinstance(value, list) else value for key, value in values.items()}


def _normalised(value: Any) -> Any:
    """One spelling for equal values: 1.0 is 1, and the order of a mapping's keys does not matter."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return int(value)
    if isinstance(value, list):
        return [_normalised(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _normalised(value[key]) for key in sorted(value, key=str)}
    return value
