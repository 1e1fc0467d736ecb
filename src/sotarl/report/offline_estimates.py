"""What `sotarl estimate` left in a run's folder."""

import json
from pathlib import Path
from typing import NamedTuple

from sotarl.common.storage.migrations import as_current


class OfflineEstimate(NamedTuple):
    step: int  # Of the policy that was scored.
    value: float
    spread: float | None
    data_return: float
    warning: str
    dataset: str
    gamma: float
    # Two estimates can be compared only if this is the same.
    scale: tuple[str, float, int]


def read_offline_estimate(path: Path) -> OfflineEstimate:
    stored = json.loads(path.read_bytes())
    if not isinstance(stored, dict) or "format_version" not in stored:
        raise ValueError
    stored = as_current(stored, path)
    return OfflineEstimate(
        step=int(stored["step"]),
        value=float(stored["estimated_return"]),
        spread=None if stored["spread"] is None else float(stored["spread"]),
        data_return=float(stored["data_return"]),
        warning=str(stored["warning"] or ""),
        dataset=Path(stored["dataset"]).name,
        gamma=float(stored["gamma"]),
        scale=(str(stored["dataset_checksum"]), float(stored["gamma"]), int(stored["horizon"])),
    )
