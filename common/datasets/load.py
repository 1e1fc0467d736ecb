"""From the name that a user gives to a checked `Dataset`."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.datasets import d3rlpy, d4rl
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.files import file_arrays, open_file
from sotarl.common.datasets.flat import read_flat
from sotarl.common.datasets.keys import D4RL_KEYS, field_of
from sotarl.common.datasets.minari_env import add_recorded_env
from sotarl.common.datasets.minari_reader import read_metadata, read_minari
from sotarl.common.datasets.names import find, is_table, locate
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError, counted, number
from sotarl.common.spec import Spec
from sotarl.common.storage.migrations import EARLIER_DATASET_READINGS

__all__ = ["dataset_env", "load_dataset", "locate"]


def load_dataset(
    name: str,
    spec: Spec | None,
    discrete: bool | None,
    max_episode_steps: int | None = None,
    *,
    env_name: str | None = None,
    stored_spec: Spec | None = None,
    stored_fingerprint: str | None = None,
    needs_rewards: bool = True,
    columns: ColumnsConfig | None = None,
    widens_actions: bool = False,
) -> Dataset:
    """Reads a table, a Minari id or folder, or an HDF5 or .npz file.

    `spec` is the env's. With None, the data gives the spaces, and `discrete` is the kind of action wanted.
    `max_episode_steps` is used only for a file that marks its timeouts in no other way.
    `env_name` lets it warn of an env that is known to differ from the data's.
    A run that continues passes `stored_spec` and `stored_fingerprint`, to keep the reading that it had.
    `Request` explains the other arguments.
    """
    request = Request(
        spec=spec or stored_spec,
        has_env=spec is not None,
        discrete=discrete,
        max_episode_steps=max_episode_steps,
        needs_rewards=needs_rewards,
        columns=columns or ColumnsConfig(),
        stored_names=stored_spec.table if stored_spec else None,
        widens_actions=widens_actions,
        env_name=env_name,
    )
    with _naming(name):
        path = find(name)
        if not is_table(path) and request.columns not in (ColumnsConfig(), ColumnsConfig(time=[])):
            request.notes.append("It is not a table, so replay_buffer.columns has no effect.")
        dataset = _read_as_stored(path, request, stored_fingerprint) or _read(path, request)
        if not is_table(path) and not path.is_dir():
            dataset = replace(dataset, reference_returns=d4rl.reference_returns(path))
            if note := d4rl.version_note(path, env_name):
                request.notes.append(note)
    if needs_rewards and dataset.lost_rewards_warning:
        request.notes.append(f"Warning: {dataset.lost_rewards_warning}")
    tqdm.write("\n".join([_summary(name, dataset), *request.notes]))
    return dataset


def dataset_env(name: str, env: dict[str, Any] | None = None, *, build: bool = True) -> dict[str, Any] | None:
    """The keys of the `env` section to change, so that a new run uses the env that the dataset records.

    `env` is the section as the user gave it, and its values win. The result is None if there is nothing
    to change: the dataset records no env, `env` names another one, or the recorded one cannot be used.
    With `build`, an env that only the dataset names is built once, to learn whether it can be.
    """
    with _naming(name):
        path = find(name)
        if is_table(path) or not path.is_dir():
            return None
        return add_recorded_env(read_metadata(path), env or {}, build)


def _read(path: Path, request: Request) -> Dataset:
    if is_table(path):
        from sotarl.common.datasets.table import read_table  # Other data skips pandas.

        return read_table(path, request)
    if path.is_dir():
        return read_minari(path, request)
    with open_file(path) as file:
        if d3rlpy.is_version_2(file):
            return read_flat(d3rlpy.version_2_arrays(file, request), request)
        arrays = file_arrays(file)
        if request.is_plain_d4rl:
            if newer_keys := [key for key in arrays.top_keys() if field_of(key) and key not in D4RL_KEYS]:
                why = "so that the run continues on the data that it began with"
                request.notes.append(f"Not read, {why}: {', '.join(newer_keys)}.")
            arrays = arrays.only(D4RL_KEYS)
        elif d3rlpy.is_version_1_0(arrays):
            arrays = d3rlpy.version_1_0_arrays(arrays, request)
        return read_flat(arrays, request)


def _read_as_stored(path: Path, request: Request, fingerprint: str | None) -> Dataset | None:
    """A run keeps the reading that it was trained on."""
    readings: tuple[dict[str, Any], ...] = ({}, *EARLIER_DATASET_READINGS)
    for options in readings if fingerprint else ():
        attempt = replace(request, notes=[], **options)
        with contextlib.suppress(UserError):
            dataset = _read(path, attempt)
            if dataset.fingerprint == fingerprint:
                request.notes.extend(attempt.notes)
                if options:
                    request.notes.append("Read as when the run began. A new run may read it otherwise.")
                return dataset
            del dataset  # Frees it before the next reading.
    return None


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
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Dataset {name}: {error}") from None
    except OSError as error:
        raise UserError(f"Dataset {name} cannot be opened: {error.strerror or error}.") from None
