"""A Minari dataset's episodes, joined into columns. Minari's own reader would load every info as well."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from minari.dataset.minari_storage import MinariStorage
from PIL import Image

from sotarl.common.datasets.columns import Column
from sotarl.common.datasets.files import open_hdf5, reading
from sotarl.common.errors import UserError

Read = Callable[[int, str], np.ndarray]  # One episode's array under a key.


class Episodes:
    def __init__(self, read: Read, count: int) -> None:
        self._read = read
        rewards = [read(episode, "rewards") for episode in range(count)]
        self.lengths = np.array([len(reward) for reward in rewards], np.int64)
        if not self.lengths.all() or not count:
            what = f"episode {self.lengths.argmin()} has no steps" if count else "it has no episodes"
            raise UserError(f"{what}. Record the dataset again.")
        self.rewards = self._join("rewards", rewards.__getitem__, self.lengths)

    def column(self, key: str, extra_rows: int = 0, is_image: bool = False) -> Column:
        @functools.lru_cache(maxsize=1)  # A long episode spans blocks.
        def episode(index: int) -> np.ndarray:
            stored = self._read(index, key)
            if is_image and stored.ndim < 3:  # One JPEG file a row.
                return np.stack([np.array(Image.open(io.BytesIO(row), formats=["JPEG"])) for row in stored])
            return stored

        return self._join(key, episode, self.lengths + extra_rows)

    def _join(self, key: str, episode: Callable[[int], np.ndarray], lengths: np.ndarray) -> Column:
        starts = np.cumsum(lengths) - lengths
        row_shape = episode(0).shape[1:]
        dtype = episode(0).dtype

        def holding(row: int) -> int:
            return int(np.searchsorted(starts, row, "right")) - 1

        def checked(index: int) -> np.ndarray:
            array = episode(index)
            shape = (int(lengths[index]), *row_shape)
            if array.shape != shape:
                raise UserError(
                    f"'{key}' of episode {index} has shape {array.shape}, but its "
                    f"{self.lengths[index]} rewards need {shape}. Record the dataset again."
                )
            return array

        def read(start: int, stop: int) -> np.ndarray:
            indices = range(holding(start), holding(stop - 1) + 1)
            return np.concatenate([checked(i)[max(start - starts[i], 0) : stop - starts[i]] for i in indices])

        def place(row: int) -> str:
            return f"row {row - starts[holding(row)]} of episode {holding(row)}"

        return Column(key, (int(lengths.sum()), *row_shape), dtype, read, place)


@contextlib.contextmanager
def open_episodes(folder: Path, data_format: str, count: int) -> Iterator[Episodes]:
    with reading():
        if data_format == "hdf5":
            with open_hdf5(folder / "main_data.hdf5") as file:
                # Left alone, HDF5 keeps 50 MB of notes on arrays that are never opened again.
                cache = file.id.get_mdc_config()
                cache.set_initial_size = 1
                cache.initial_size = 2**18
                cache.min_size = cache.max_size = cache.initial_size
                file.id.set_mdc_config(cache)
                yield Episodes(functools.partial(_read_hdf5, file.id), count)
        else:
            yield Episodes(_arrow_reader(folder, count), count)


def _read_hdf5(file: Any, episode: int, key: str) -> np.ndarray:
    """By h5py's low-level calls, as a dataset may have 100,000 small arrays."""
    try:
        stored = h5py.h5d.open(file, f"episode_{episode}/{key}".encode())
    except KeyError:
        raise UserError(
            f"episode {episode} has no array '{key}'. Copy or record the dataset again."
        ) from None
    array = np.empty(stored.shape or (1,), stored.dtype)
    if array.dtype.hasobject:
        return h5py.Dataset(stored)[()]
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array


def _arrow_reader(folder: Path, count: int) -> Read:
    try:
        stored = MinariStorage.read(folder).get_episodes(range(count))
    except ImportError:
        raise UserError("it is stored with Arrow. Run: pip install 'minari[arrow]'") from None
    episodes = [episode | {"infos": None} for episode in stored]

    def read(episode: int, key: str) -> np.ndarray:
        value = episodes[episode]
        for step in key.split("/"):
            value = value[step if isinstance(value, dict) else int(step.removeprefix("_index_"))]
        return np.asarray(value)

    return read
