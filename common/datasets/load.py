"""From the name that a user gives to a checked `Dataset`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from sotarl.common.datasets.d4rl import read_d4rl
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.minari_env import recorded_env
from sotarl.common.datasets.minari_reader import read_metadata, read_minari
from sotarl.common.datasets.names import find, locate
from sotarl.common.errors import UserError, counted
from sotarl.common.spec import Spec

__all__ = ["dataset_env", "load_dataset", "locate"]


def load_dataset(
    name: str, spec: Spec | None, discrete: bool, max_episode_steps: int | None = None
) -> Dataset:
    """Reads a Minari id or folder, or an HDF5 or .npz file in D4RL's layout.

    `spec` is the env's. With None, the data gives the spaces, and `discrete` is the kind of action wanted.
    `max_episode_steps` is used only for a file that marks its timeouts in no other way.
    """
    notes: list[str] = []
    with _naming(name):
        path = find(name)
        if path.is_dir():
            dataset = read_minari(path, spec, discrete, notes)
        else:
            dataset = read_d4rl(path, spec, discrete, max_episode_steps, notes)
    summary = (
        f"Dataset {name}: {counted(len(dataset.starts), 'episode')}, {counted(len(dataset), 'step')}, "
        f"mean return {dataset.whole.returns.mean():.1f}."
    )
    if dataset.whole is not dataset:
        summary += " The last episode breaks off, so its return is left out."
    if missing := np.count_nonzero(~dataset.has_next):
        summary += f" Rows with no next observation, dropped from TD updates: {missing:,}."
    print(summary, *notes, sep="\n", flush=True)
    return dataset


def dataset_env(name: str) -> dict[str, Any] | None:
    """Keys of the `env` section, if the dataset records its env."""
    with _naming(name):
        path = find(name)
        return recorded_env(read_metadata(path)) if path.is_dir() else None


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Dataset {name}: {error}") from None
    except OSError as error:
        raise UserError(f"Dataset {name} cannot be opened: {error.strerror or error}.") from None
