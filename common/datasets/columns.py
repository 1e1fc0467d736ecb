"""A stored array, read a block of rows at a time so that no second copy of it is held."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sotarl.common.errors import UserError
from sotarl.common.free_memory import require_host_memory
from sotarl.common.spec import ObservationSpec

BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class Column:
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], np.ndarray]  # Gives the rows from `start` up to `stop`.
    place: Callable[[int], str] = "row {}".format

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf":
            raise UserError(f"'{self.key}' holds {self.dtype} values. Save it as one array of numbers.")
        if not self.shape or not math.prod(self.shape):
            raise UserError(f"'{self.key}' is empty, with shape {self.shape}. Save one row for each step.")

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def refuse(self, bad: np.ndarray, values: np.ndarray, first: int, why: str) -> None:
        """Names the first of `values` that is `bad`, if any is. They start at row `first`."""
        if bad.any():
            index = np.unravel_index(bad.argmax(), bad.shape)
            raise UserError(
                f"'{self.key}' has {values[index]!s} in {self.place(first + int(index[0]))}, {why}"
            )

    def finite(self, start: int, stop: int, dtype: type = np.float32) -> np.ndarray:
        stored = self.read(start, stop).reshape(stop - start, -1)
        with np.errstate(over="ignore"):
            values: np.ndarray = stored.astype(dtype, copy=False)
        self.refuse(
            ~np.isfinite(values), stored, start, "which is not a finite float32. Fix or drop that episode."
        )
        return values

    def numbers(self, dtype: type = np.float32) -> np.ndarray:
        """The whole column, as [rows, width]."""
        values: np.ndarray = np.empty((len(self), self.width), dtype)
        for start, stop in blocks(len(self), 8 * self.width):
            values[start:stop] = self.finite(start, stop, dtype)
        return values

    def scalars(self, dtype: type = np.float32) -> np.ndarray:
        if self.width != 1:
            raise UserError(f"'{self.key}' has shape {self.shape}. Save one value a step, as [N] or [N, 1].")
        return self.numbers(dtype)[:, 0]

    def flags(self) -> np.ndarray:
        values = self.scalars()
        self.refuse((values != 0) & (values != 1), values, 0, "which is not a flag. Save only 0 and 1.")
        return values == 1

    def select(self, rows: np.ndarray) -> "Column":
        """Only these rows, whose numbers must rise."""

        def read(start: int, stop: int) -> np.ndarray:
            wanted = rows[start:stop]
            return self.read(int(wanted[0]), int(wanted[-1]) + 1)[wanted - wanted[0]]

        def place(row: int) -> str:
            return self.place(int(rows[row]))

        return Column(self.key, (len(rows), *self.shape[1:]), self.dtype, read, place)

    def equals(self, other: "Column") -> bool:
        if len(self) != len(other) or self.width != other.width:
            return False
        for start, stop in blocks(len(self), 8 * self.width):
            if not np.array_equal(self.read(start, stop).ravel(), other.read(start, stop).ravel()):
                return False
        return True


def array_column(key: str, array: np.ndarray) -> Column:
    return Column(key, array.shape, array.dtype, lambda start, stop: array[start:stop])


def blocks(rows: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    size = max(1, BLOCK_BYTES // row_bytes)
    return ((start, min(start + size, rows)) for start in range(0, rows, size))


def check_lengths(columns: list[Column]) -> None:
    lengths = [len(column) for column in columns]
    usual = max(columns, key=lambda column: lengths.count(len(column)))
    for column in columns:
        if len(column) != len(usual):
            raise UserError(
                f"'{column.key}' has {len(column)} rows, but '{usual.key}' has {len(usual)}. "
                "Save one row for each step under every key."
            )


def check_memory(steps: int, observation: ObservationSpec, copies: int, action_width: int) -> None:
    needed = steps * (copies * observation.zeros().nbytes + 8 * action_width + 16)
    require_host_memory(needed, f"its {steps:,} steps need", "Use fewer episodes or smaller observations.")
