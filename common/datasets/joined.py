"""Joins arrays that are stored apart, one for each episode, into columns."""

import functools
from collections.abc import Callable

import h5py
import numpy as np

from sotarl.common.datasets.columns import Column
from sotarl.common.errors import UserError

# Gives one episode's array under a key, or raises KeyError.
ReadEpisode = Callable[[int, str], np.ndarray]


class JoinedEpisodes:
    def __init__(self, read: ReadEpisode, count: int) -> None:
        self._read = read
        rewards = [self.read(episode, "rewards") for episode in range(count)]
        self.lengths = np.array([len(reward) for reward in rewards], np.int64)
        if count < 1:
            raise UserError("it has no episodes. Record the dataset again.")
        if not self.lengths.all():
            raise UserError(f"episode {self.lengths.argmin()} has no steps. Record the dataset again.")
        self.rewards = self._join("rewards", rewards.__getitem__, self.lengths)

    def read(self, episode: int, key: str) -> np.ndarray:
        try:
            return self._read(episode, key)
        except KeyError:
            raise UserError(
                f"episode {episode} has no array '{key}'. Copy or record the dataset again."
            ) from None

    @property
    def last_rows(self) -> np.ndarray:
        return np.cumsum(self.lengths) - 1

    def column(self, key: str, extra_rows: int = 0, read: ReadEpisode | None = None) -> Column:
        """Each episode has `extra_rows` more rows than steps. `read` replaces the usual way to read one."""

        @functools.lru_cache(maxsize=1)  # A long episode spans blocks.
        def episode(index: int) -> np.ndarray:
            return (read or self.read)(index, key)

        return self._join(key, episode, self.lengths + extra_rows)

    def _join(self, key: str, episode: Callable[[int], np.ndarray], lengths: np.ndarray) -> Column:
        starts = np.cumsum(lengths) - lengths
        row_shape = episode(0).shape[1:]
        dtype = episode(0).dtype

        def episode_of(row: int) -> int:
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
            pieces = []
            for index in range(episode_of(start), episode_of(stop - 1) + 1):
                first = max(start - starts[index], 0)
                pieces.append(checked(index)[first : stop - starts[index]])
            return np.concatenate(pieces)

        def place(row: int) -> str:
            return f"row {row - starts[episode_of(row)]} of episode {episode_of(row)}"

        return Column(key, (int(lengths.sum()), *row_shape), dtype, read, place)


def limit_metadata_cache(file: h5py.File) -> None:
    """Otherwise HDF5 keeps 50 MB of metadata about arrays that are never opened again."""
    cache = file.id.get_mdc_config()
    cache.set_initial_size = 1
    cache.initial_size = 2**18
    cache.min_size = cache.initial_size
    cache.max_size = cache.initial_size
    file.id.set_mdc_config(cache)


def read_small_array(file: h5py.File, path: str) -> np.ndarray:
    """By h5py's low-level calls, as a dataset may have 100,000 small arrays. It may raise KeyError."""
    stored = h5py.h5d.open(file.id, path.encode())
    array = np.empty(stored.shape or (1,), stored.dtype)
    if array.dtype.hasobject:
        return np.atleast_1d(h5py.Dataset(stored)[()])
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array
