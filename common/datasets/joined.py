"""Joins arrays that are stored apart, one for each episode, into columns."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from sotarl.common.datasets.columns import Column
from sotarl.common.errors import UserError


class JoinedEpisodes:
    def __init__(
        self, read: Callable[[int, str], np.ndarray], names: Sequence[object], counted: str = "rewards"
    ) -> None:
        """`read` gives one episode's array under a key, or raises KeyError. `counted` has a row a step."""
        self._read = read
        self._names = names
        self._counted = counted
        self._arrays = [self.read(episode, counted) for episode in range(len(names))]
        self.lengths = np.array([len(array) for array in self._arrays], np.int64)
        if not names:
            raise UserError("it has no episodes. Record the dataset again.")
        if not self.lengths.all():
            raise UserError(
                f"episode {names[int(self.lengths.argmin())]} has no steps. Record the dataset again."
            )

    def read(self, episode: int, key: str) -> np.ndarray:
        try:
            return self._read(episode, key)
        except KeyError:
            raise UserError(
                f"episode {self._names[episode]} has no array '{key}'. Copy or record the dataset again."
            ) from None

    def column(self, key: str, extra_rows: int = 0) -> Column:
        """Each episode has `extra_rows` more rows than steps."""
        lengths = self.lengths + extra_rows
        starts = np.cumsum(lengths) - lengths

        @functools.lru_cache(maxsize=1)  # A long episode spans blocks.
        def episode(index: int) -> np.ndarray:
            return self._arrays[index] if key == self._counted else self.read(index, key)

        def episode_of(row: int) -> int:
            return int(np.searchsorted(starts, row, "right")) - 1

        def read(start: int, stop: int) -> np.ndarray:
            pieces = []
            for index in range(episode_of(start), episode_of(stop - 1) + 1):
                array, shape = episode(index), (int(lengths[index]), *row_shape)
                if array.shape != shape:
                    raise UserError(
                        f"'{key}' of episode {self._names[index]} has shape {array.shape}, but its "
                        f"{self.lengths[index]} {self._counted} need {shape}. Record the dataset again."
                    )
                pieces.append(array[max(start - starts[index], 0) : stop - starts[index]])
            return np.concatenate(pieces)

        def place(row: int) -> str:
            return f"row {row - starts[episode_of(row)]} of episode {self._names[episode_of(row)]}"

        row_shape = episode(0).shape[1:]
        return Column(key, (int(lengths.sum()), *row_shape), episode(0).dtype, read, place)
