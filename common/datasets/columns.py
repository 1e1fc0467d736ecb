"""A file's arrays, each read a block of rows at a time so that no second copy of it is held."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sotarl.common.errors import UserError
from sotarl.common.free_memory import require_host_memory
from sotarl.common.spec import ObservationSpec
from sotarl.common.spec.paths import SpacePath

BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class Column:
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], np.ndarray]  # Gives the rows from `start` up to `stop`.
    place: Callable[[int], str] = "row {}".format

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def holds_numbers(self) -> bool:
        return self.dtype.kind in "biuf"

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
        return (len(self), self.width) == (len(other), other.width) and all(
            np.array_equal(self.read(*rows).ravel(), other.read(*rows).ravel())
            for rows in blocks(len(self), 8 * self.width)
        )


# A file's columns by key. A key inside a group, as for a Dict or Tuple, is written group/key.
Columns = Mapping[str, Column]
# The column of each array in an observation or action. One that is not a Dict or Tuple has the one path ().
Entries = dict[SpacePath, Column]


def array_column(key: str, array: Any, place: Callable[[int], str] = "row {}".format) -> Column:
    """`array` is NumPy's or h5py's."""
    return Column(key, array.shape or (), array.dtype, lambda start, stop: array[start:stop], place)


def side_by_side(columns: list[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]

    def read(start: int, stop: int) -> np.ndarray:
        return np.concatenate([column.finite(start, stop, np.float64) for column in columns], axis=1)

    shape = (len(columns[0]), sum(column.width for column in columns))
    return Column(top_key(columns[0].key), shape, np.dtype(np.float64), read, columns[0].place)


def take(columns: Columns, key: str) -> Column:
    """The column under `key`, which must be there and hold rows of numbers."""
    if key not in columns:
        if any(name.startswith(f"{key}/") for name in columns):
            raise UserError(f"'{key}' is a group. Save one array, or name an env whose Dict space it fits.")
        raise UserError(
            f"'{key}' is missing, and the env's space has that entry. The file has: "
            f"{', '.join(keys_under(columns, top_key(key))[:30])}. Save one array for each entry, or check "
            "env.name."
        )
    column = columns[key]
    if not column.holds_numbers:
        raise UserError(f"'{key}' holds {column.dtype} values. Save it as one array of numbers.")
    if not column.shape or not math.prod(column.shape):
        raise UserError(f"'{key}' is empty, with shape {column.shape}. Save one row for each step.")
    return column


def entries(columns: Columns, key: str, paths: list[SpacePath] | None = None) -> Entries:
    """With no `paths`, every array of numbers under `key`, in the order that specs use."""
    if paths is None:
        numeric = [name for name in keys_under(columns, key) if columns[name].holds_numbers]
        paths = [()] if key in columns else [tuple(map(_step, name.split("/")[1:])) for name in numeric]
        paths.sort(key=lambda path: [(isinstance(step, str), step) for step in path])
    if not paths:
        raise UserError(f"'{key}' has no array of numbers. Save one, with a row for each step.")
    return {path: take(columns, nested_key(key, path)) for path in paths}


def nested_key(key: str, path: SpacePath) -> str:
    """Where one array of a Dict or Tuple is stored, in Minari's spelling."""
    return "/".join([key, *(step if isinstance(step, str) else f"_index_{step}" for step in path)])


def _step(name: str) -> str | int:
    """The step of a path for which `nested_key` gives this name."""
    index = re.fullmatch(r"_index_(0|[1-9][0-9]*)", name)
    return int(index[1]) if index else name


def top_key(key: str) -> str:
    return key.partition("/")[0]


def top_keys(columns: Columns) -> list[str]:
    return sorted(set(map(top_key, columns)))


def keys_under(columns: Columns, key: str) -> list[str]:
    """The key itself if it is an array, or the arrays in it if it is a group."""
    return [name for name in columns if top_key(name) == key]


def unread_keys(columns: Columns, read: Collection[str], steps: int) -> list[str]:
    """The other keys that hold more than one value. A group stands for those without a row a step."""
    names = set()
    for key, column in columns.items():
        if column.key not in read and (shape := column.shape):
            names.add(key if shape[0] in (steps, steps + 1) else "".join(key.partition("/")[:2]))
    return sorted(names)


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


def check_memory(steps: int, observation: ObservationSpec, copies: float, action_width: int) -> None:
    needed = steps * (copies * observation.zeros().nbytes + 8 * action_width + 16)
    require_host_memory(needed, f"its {steps:,} steps need", "Use fewer episodes or smaller observations.")
