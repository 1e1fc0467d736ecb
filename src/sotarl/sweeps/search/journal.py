"""`search-<digest>.json`: the batches that a search has proposed. Their runs' folders hold the rest."""

import contextlib
import shlex
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from sotarl.common.storage.migrations import reading_json
from sotarl.sweeps.index import IF_DAMAGED, Index
from sotarl.sweeps.search.race import Settings
from sotarl.sweeps.search.space import Space, ends_of, value_of


def read_batches(path: Path, index: Index, space: Space) -> tuple[list[list[Settings]], int]:
    """The batches so far, and how many more trials an earlier release's search counted: it had repeats.

    That release kept only its jobs' commands, and today's Optuna would not propose the same again.
    """
    if path.exists():
        with reading_json(path, IF_DAMAGED) as journal:
            return [[dict(settings) for settings in batch] for batch in journal["batches"]], 0
    if any(index.folder.glob("search-*.json")) or (index.folder / "multirun.yaml").exists():
        return [], 0
    jobs = [job for job in index.read().values() if "command" in job]
    found = [_settings_in(job["command"], space) for job in jobs]
    tried = [settings for place, settings in enumerate(found) if settings and settings not in found[:place]]
    if not tried:
        return [], 0
    return [tried], max(job["number"] for job in jobs) + 1 - len(tried) if all(found) else 0


def _settings_in(command: str, space: Space) -> Settings | None:
    """The point of the space that a job's command names, if it names one."""
    texts = {key.lstrip("+"): text for key, _, text in (word.partition("=") for word in shlex.split(command))}
    found = {key: _within(each, texts.get(key.lstrip("+"), "")) for key, each in space.items()}
    return None if None in found.values() else found


def _within(distribution: BaseDistribution, text: str) -> Any:
    """None if `text` is none of its values."""
    ends = ends_of(distribution)
    if isinstance(distribution, CategoricalDistribution):
        return next((choice for choice in ends if value_of(choice) == value_of(text)), None)
    with contextlib.suppress(ValueError):
        number = type(ends[0])(text)
        return number if ends[0] <= number <= ends[1] else None
    return None
