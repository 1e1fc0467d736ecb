"""Opens the arrays of an HDF5 or .npz file by key, and reads no others."""

import contextlib
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import h5py
import numpy as np
from numpy.lib import format as npy

from sotarl.common.datasets.columns import Column, array_column
from sotarl.common.datasets.keys import path_in
from sotarl.common.errors import UserError
from sotarl.common.spec.paths import SpacePath


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class Arrays(NamedTuple):
    """Arrays by key. A key inside a group is written group/key."""

    headers: Mapping[str, Header]
    column: Callable[[str], Column]

    def top_keys(self) -> list[str]:
        return sorted({key.partition("/")[0] for key in self.headers})

    def under(self, key: str) -> list[str]:
        """The key itself if it is an array, or the arrays in it if it is a group."""
        return [name for name in self.headers if name == key or name.startswith(f"{key}/")]

    def numeric_paths(self, key: str) -> list[SpacePath]:
        """The paths from `key` to its arrays of numbers, in the order that specs use."""
        if key in self.headers:
            return [()]
        paths = [path_in(name) for name in self.under(key) if self.headers[name].dtype.kind in "biuf"]
        if not paths:
            raise UserError(f"'{key}' has no array of numbers. Save one, with a row for each step.")
        return sorted(paths, key=lambda path: [(isinstance(step, str), step) for step in path])

    def unread(self, read: Collection[str], steps: int) -> list[str]:
        """The other keys that hold more than one value. A group stands for those without a row a step."""
        names = set()
        for key in self.headers.keys() - read:
            if shape := self.headers[key].shape:
                names.add(key if shape[0] in (steps, steps + 1) else "".join(key.partition("/")[:2]))
        return sorted(names)

    def only(self, top_keys: Iterable[str]) -> "Arrays":
        headers = {name: self.headers[name] for key in top_keys for name in self.under(key)}
        return Arrays(headers, self.column)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"it cannot be read ({error}). If it is damaged, copy or download it again."
        ) from None


@contextlib.contextmanager
def open_file(path: Path) -> Iterator[h5py.File | zipfile.ZipFile]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError("it is a spreadsheet. Save its sheet as CSV in UTF-8.")
    with reading(), path.open("rb") as stream:
        if stream.read(2) == b"PK":
            with zipfile.ZipFile(stream) as archive:
                yield archive
        elif h5py.is_hdf5(path):
            with open_hdf5(path) as file:
                yield file
        else:
            raise UserError(
                "it is neither an HDF5 file nor an .npz, and a table's name ends in .csv or .parquet. Save "
                "the arrays with h5py or numpy.savez; a pickle is never loaded."
            )


def open_hdf5(path: Path) -> h5py.File:
    # The cache holds a row of compressed chunks from one block to the next. Many shared disks have no locks.
    return h5py.File(path, "r", rdcc_nbytes=2**23, locking=False)


def file_arrays(file: h5py.File | zipfile.ZipFile) -> Arrays:
    if isinstance(file, zipfile.ZipFile):
        return Arrays(_npz_headers(file), functools.partial(_npz_column, file))
    return Arrays(dict(hdf5_headers(file)), functools.partial(_hdf5_column, file))


def memory_arrays(arrays: dict[str, np.ndarray], place: Callable[[int], str] = "row {}".format) -> Arrays:
    headers = {key: Header(array.shape, array.dtype) for key, array in arrays.items()}
    return Arrays(headers, lambda key: replace(array_column(key, arrays[key]), place=place))


def hdf5_headers(group: h5py.Group, parents: tuple[h5py.Group, ...] = ()) -> Iterator[tuple[str, Header]]:
    """h5py's `visititems` would skip links, and a file may save one array under two keys by a link."""
    for key, item in group.items():
        if isinstance(item, h5py.Dataset):
            yield key, Header(item.shape or (), item.dtype)
        elif isinstance(item, h5py.Group) and item != group and item not in parents:
            for inner_key, header in hdf5_headers(item, (*parents, group)):
                yield f"{key}/{inner_key}", header


def _hdf5_column(file: h5py.File, key: str) -> Column:
    array = file[key]
    return Column(key, array.shape or (), array.dtype, lambda start, stop: array[start:stop])


def _npz_headers(archive: zipfile.ZipFile) -> dict[str, Header]:
    headers = {}
    for name in archive.namelist():
        # macOS adds a copy of each name, with other content, to the archives that it makes.
        if name.endswith(".npy") and not name.startswith("__MACOSX/"):
            with archive.open(name) as stream:
                shape, _, dtype = _read_npy_header(stream)
            headers[name.removesuffix(".npy")] = Header(shape, dtype)
    return headers


def _read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """`numpy.load` would give a shape only after reading the whole array."""
    if npy.read_magic(stream) == (1, 0):
        return npy.read_array_header_1_0(stream)
    return npy.read_array_header_2_0(stream)


def _npz_column(archive: zipfile.ZipFile, key: str) -> Column:
    stream = archive.open(f"{key}.npy")
    shape, column_major, dtype = _read_npy_header(stream)
    first_byte = stream.tell()
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def read_rows(start: int, stop: int) -> np.ndarray:
        stream.seek(first_byte + start * row_bytes)
        content = stream.read((stop - start) * row_bytes)
        return np.frombuffer(content, dtype).reshape(stop - start, *shape[1:])

    @functools.cache
    def whole_array() -> np.ndarray:
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)

    def read_column_major(start: int, stop: int) -> np.ndarray:
        """pandas gives such arrays. No row is complete until the whole array is read."""
        rows = np.ascontiguousarray(whole_array()[start:stop])
        if stop == shape[0]:
            whole_array.cache_clear()
        return rows

    return Column(key, shape, dtype, read_column_major if column_major else read_rows)
