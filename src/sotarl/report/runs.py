"""Finds run folders, and reads what a report needs from each."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sotarl.common.errors import UserError
from sotarl.common.storage.versions import check_version
from sotarl.scripts import SCRIPTS


class _ConfigLoader(yaml.CSafeLoader):
    """Reads `1e-3` as a number, like OmegaConf, which is too slow for a thousand files."""


_ConfigLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


@dataclasses.dataclass(eq=False)
class Run:
    folder: Path
    status: str = "damaged"
    error: str = ""
    algorithm: str = ""
    config: dict[str, Any] = dataclasses.field(default_factory=dict)  # By dotted key, without the nulls.
    step: int | None = None
    # The step, the elapsed seconds and the metric, from each row that has the metric.
    points: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 3)))
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    elapsed: float = 0.0
    logged_keys: set[str] = dataclasses.field(default_factory=set)
    damaged_lines: list[int] = dataclasses.field(default_factory=list)

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @property
    def score(self) -> float | None:
        """The metric's last value. If that is not finite, an earlier one does not stand in for it."""
        return float(self.points[-1, 2]) if len(self.points) and np.isfinite(self.points[-1, 2]) else None

    def curve(self, against_time: bool) -> tuple[np.ndarray, np.ndarray]:
        x = self.points[:, int(against_time)]
        y = self.points[:, 2]
        finite = np.isfinite(x) & np.isfinite(y)
        return x[finite], y[finite]


def find_runs(roots: list[Path]) -> list[Path]:
    """Each run once, however many of the roots or links lead to it."""
    found = []
    seen = set()
    for root in roots:
        if not root.is_dir():
            raise UserError(f"{root} is not a folder. Give a run's folder, or one that holds runs.")
        for name, subfolders, files in os.walk(root, followlinks=True):
            if (real := Path(name).resolve()) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            skipped: tuple[str, ...] = (".",)
            if "summary.json" in files or {"config.yaml", "metrics.jsonl"} <= set(files):
                found.append(Path(name))
                skipped += ("abandoned-", "checkpoint", "wandb")
            subfolders[:] = sorted(each for each in subfolders if not each.startswith(skipped))
    if not found:
        raise UserError(f"There is no run in {', '.join(map(str, roots))}: no folder has a summary.json.")
    return found


def read_run(folder: Path, metric: str) -> Run:
    """One damaged run does not stop a report: it comes back with the status `damaged`."""
    run = Run(folder)
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        if not isinstance(summary, dict) or not {"format_version", "status"} <= summary.keys():
            raise ValueError
        check_version(summary, path)
        run.algorithm = str(summary.get("variant") or _algorithm(str(summary.get("algorithm") or "")))
        run.error = str(summary.get("error") or "")
        finished = summary["status"] == "finished"
        # A job that was refused has only its summary, and one that has just begun has no rows.
        if (path := folder / "config.yaml").exists() or finished:
            run.config = dict(_flatten(yaml.load(path.read_bytes(), _ConfigLoader)))
        if (path := folder / "metrics.jsonl").exists() or finished:
            _read_rows(run, path, metric)
        run.status = str(summary["status"])
    except UserError:
        raise
    except OSError as error:
        run.error = f"{path.name}: {error.strerror}"
    except (ValueError, yaml.YAMLError):
        run.error = f"{path.name} is not as sotarl writes it"
    return run


def _algorithm(script: str) -> str:
    """`ppo_atari` is `ppo` with other defaults, and those are in the config."""
    return SCRIPTS[script].module if script in SCRIPTS else script


def _flatten(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(section, dict):
        raise ValueError
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield f"{prefix}{key}", json.dumps(value, default=str, separators=(",", ":"), ensure_ascii=False)
        elif value is not None:
            yield f"{prefix}{key}", value


def _read_rows(run: Run, path: Path, metric: str) -> None:
    rows = {}
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            try:
                row = json.loads(line)
                rows[int(row["step"])] = row
            except (ValueError, TypeError, KeyError, OverflowError):
                if line.strip() and line.endswith("\n"):  # Otherwise it is blank, or still being written.
                    run.damaged_lines.append(number)
    if not rows:
        return
    run.step = max(rows)
    run.logged_keys = set().union(*rows.values())
    points = [
        (step, _number(row.get("time/elapsed")), _number(row[metric]))
        for step, row in sorted(rows.items())
        if metric in row
    ]
    run.points = np.array(points).reshape(-1, 3)
    run.elapsed = _number(rows[run.step].get("time/elapsed", 0))
    for key in sorted(run.logged_keys - {"time/elapsed", "time/speed"}):
        if key.startswith("time/"):
            run.seconds[key.removeprefix("time/")] = sum(_number(row.get(key, 0)) for row in rows.values())


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) else math.nan
