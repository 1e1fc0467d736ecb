"""From the name that a user gives to a checked `Dataset`."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.formats import format_of, minari
from sotarl.common.datasets.minari_env import add_recorded_env
from sotarl.common.datasets.names import local_path
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError, counted, number
from sotarl.common.spec import Spec
from sotarl.common.storage.migrations import EARLIER_DATASET_READINGS

# What the libraries raise for a damaged file. A UserError is a ValueError too.
READ_ERRORS = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def load_dataset(
    name: str,
    spec: Spec | None,
    discrete: bool | None,
    max_episode_steps: int | None = None,
    *,
    stored_spec: Spec | None = None,
    stored_fingerprint: str | None = None,
    columns: ColumnsConfig | None = None,
    **options: Any,
) -> Dataset:
    """Reads a Minari id, or a path in any of the formats.

    `spec` is the env's. With None, the data gives the spaces, and `discrete` is the kind of action wanted.
    `max_episode_steps` is used only for a file that marks its timeouts in no other way.
    A run that continues passes `stored_spec` and `stored_fingerprint`, to keep the reading that it had.
    `options` are other fields of `Request`.
    """
    request = Request(
        spec=spec or stored_spec,
        has_env=spec is not None,
        discrete=discrete,
        max_episode_steps=max_episode_steps,
        columns=columns or ColumnsConfig(),
        stored_names=stored_spec.table if stored_spec else None,
        **options,
    )
    with _reading(name) as path:
        dataset = _read(path, request, stored_fingerprint)
        read_keys = ("discrete", *getattr(format_of(path), "COLUMN_KEYS", ()))
    if unread := [f"replay_buffer.columns.{key}" for key, x in request.columns if x and key not in read_keys]:
        request.notes.insert(0, f"In this format, {' and '.join(unread)} has no effect.")
    if request.needs_rewards and dataset.lost_rewards_warning:
        request.notes.append(f"Warning: {dataset.lost_rewards_warning}")
    tqdm.write("\n".join([_summary(name, dataset), *dict.fromkeys(request.notes)]))
    return dataset


def dataset_env(name: str, env: dict[str, Any] | None = None, *, build: bool = True) -> dict[str, Any] | None:
    """The keys of the `env` section to change, so that a new run uses the env that the dataset records.

    `env` is the section as the user gave it, and its values win. The result is None if there is nothing
    to change: the dataset records no env, `env` names another one, or the recorded one cannot be used.
    With `build`, an env that only the dataset names is built once, to learn whether it can be.
    """
    with _reading(name) as path:
        return add_recorded_env(path, env or {}, build) if format_of(path) is minari else None


def _read(path: Path, request: Request, fingerprint: str | None) -> Dataset:
    """A run that continues keeps the reading that gives the `fingerprint` of its data."""
    read = format_of(path).read
    readings: tuple[dict[str, Any], ...] = ({}, *EARLIER_DATASET_READINGS)
    for options in readings if fingerprint else ():
        attempt = replace(request, notes=[], **options)
        with contextlib.suppress(*READ_ERRORS):
            dataset = read(path, attempt)
            if dataset.fingerprint == fingerprint:
                request.notes.extend(attempt.notes)
                if options:
                    request.notes.append("Read as when the run began. A new run may read it otherwise.")
                return dataset
            del dataset  # Frees it before the next reading.
    return read(path, request)


def _summary(name: str, dataset: Dataset) -> str:
    size = f"Dataset {name}: {counted(len(dataset.starts), 'episode')}, {counted(len(dataset), 'step')}"
    if not dataset.has_rewards:
        return f"{size}, with no rewards."
    summary = f"{size}, mean return {number(dataset.whole.returns.mean())}."
    if dataset.whole is not dataset:
        summary += " The last episode breaks off, so its return is left out."
    if missing := np.count_nonzero(~dataset.has_next):
        summary += f" Rows with no next observation, dropped from TD updates: {missing:,}."
    return summary


@contextlib.contextmanager
def _reading(name: str) -> Iterator[Path]:
    """Gives the dataset's path, and puts its name before the message of any error."""
    try:
        yield local_path(name)
    except UserError as error:
        raise UserError(f"Dataset {name}: {error}") from None
    except READ_ERRORS as error:
        if isinstance(error, OSError) and error.filename:
            raise UserError(f"Dataset {name} cannot be opened: {error.strerror}: {error.filename}.") from None
        raise UserError(
            f"Dataset {name}: it cannot be read ({error}). If it is damaged, copy or download it again."
        ) from None
