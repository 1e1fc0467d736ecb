"""Reads one run's metrics.jsonl a block at a time, and keeps only what a report shows."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import from_json

ELAPSED = "time/elapsed"
CPU_TIME = "time/cpu"
NOT_TIMERS = (ELAPSED, CPU_TIME, "time/speed")
LINES_IN_BLOCK = 250  # Few enough to stay in the CPU's cache.
# An editor may add a byte-order mark, and a power cut may leave NULs.
PADDING = "\ufeff\0 \t\r\n".encode()

Row = dict[str, Any]


@dataclasses.dataclass
class Metrics:
    last_step: int | None = None
    keys: set[str] = dataclasses.field(default_factory=set)
    # Each wanted metric's values, by the steps that log it, in their order.
    series: dict[str, pd.Series] = dataclasses.field(default_factory=dict)
    # The total of each timer.
    seconds: dict[str, float] = dataclasses.field(default_factory=lambda: collections.defaultdict(float))
    first_damaged_line: int | None = None


def read_metrics(path: Path, wanted: Collection[str]) -> Metrics:
    """Rows with the same step are merged: the later value of a metric counts, and timers add up."""
    metrics = Metrics()
    parts: dict[str, list[np.ndarray]] = {key: [] for key in (*wanted, ELAPSED, CPU_TIME)}
    for rows, steps in _blocks(path, metrics):
        keys = set().union(*rows)
        metrics.keys |= keys
        metrics.last_step = max(metrics.last_step or 0, int(steps.max()))
        for key in keys & parts.keys():
            points = np.stack([steps, _column(rows, key)])
            if np.isnan(points).any():  # A NaN that was logged is kept, and a row without the key is not.
                points = points[:, [key in row for row in rows]]
            parts[key].append(points)
        for key in keys:
            if key.startswith("time/") and key not in NOT_TIMERS:
                seconds = _column(rows, key)
                metrics.seconds[key.removeprefix("time/")] += float(seconds[np.isfinite(seconds)].sum())
    for key, blocks in parts.items():
        if blocks:
            # `unique` finds each step's first place, so it is given the rows backwards.
            steps, values = np.concatenate(blocks, axis=1)[:, ::-1]
            steps, places = np.unique(steps, return_index=True)
            metrics.series[key] = pd.Series(values[places], steps)
    return metrics


def _blocks(path: Path, metrics: Metrics) -> Iterator[tuple[list[Row], np.ndarray]]:
    """Rows and their steps. pandas.read_json is not used, as it gives up at one damaged line."""
    with path.open("rb", buffering=2**20) as file:
        first_line = 1
        while lines := list(itertools.islice(file, LINES_IN_BLOCK)):
            block = _parse(lines) or _parse(_good_lines(lines, first_line, metrics))
            if block:
                yield block
            first_line += len(lines)


def _parse(lines: list[bytes]) -> tuple[list[Row], np.ndarray] | None:
    """None unless there are lines, and each is a row."""
    try:
        # Four times as fast as Python's json, and faster again on bytes than on text.
        rows = from_json(b"[%b]" % b",".join(lines), cache_strings="keys")
    except ValueError:
        return None
    if len(rows) != len(lines) or set(map(type, rows)) != {dict}:
        return None
    steps = _column(rows, "step")
    return (rows, steps) if np.isfinite(steps).all() else None


def _good_lines(lines: list[bytes], first_line: int, metrics: Metrics) -> list[bytes]:
    good = []
    for line_number, line in enumerate(lines, first_line):
        is_still_being_written = not line.endswith(b"\n")
        content = line.strip(PADDING)
        if _parse([content]):
            good.append(content)
        elif content and not is_still_being_written:
            metrics.first_damaged_line = metrics.first_damaged_line or line_number
    return good


def _column(rows: list[Row], key: str) -> np.ndarray:
    """NaN where a row has no number under this key."""
    try:
        return np.fromiter(map(dict.get, rows, itertools.repeat(key)), float, len(rows))
    except (TypeError, ValueError):
        values = [row.get(key) for row in rows]
        return np.array([value if isinstance(value, int | float) else math.nan for value in values], float)
