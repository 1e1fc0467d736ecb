"""Opens the arrays of an HDF5 or .npz file as columns, and reads only those that are asked for."""

import contextlib
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from sotarl.common.datasets.columns import Column, Columns, array_column


def is_array_file(path: Path) -> bool:
    return path.is_file() and (_is_npz(path) or h5py.is_hdf5(path))


def has_keys(path: Path, *keys: str, without: str | None = None) -> bool:
    """Whether it is an HDF5 or .npz file with all of `keys`, and no key called `without`."""
    if not is_array_file(path):
        return False
    with open_arrays(path) as file:
        return all(key in file for key in keys) and not (without and without in file)


@contextlib.contextmanager
def open_arrays(path: Path) -> Iterator[h5py.File | NpzFile]:
    if _is_npz(path):
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as archive:
            yield archive
        return
    # The cache holds a row of compressed chunks from one block to the next. Many shared disks have no locks.
    with h5py.File(path, "r", rdcc_nbytes=2**23, locking=False) as file:
        # Otherwise HDF5 keeps 50 MB of metadata about arrays that are never opened again.
        cache = file.id.get_mdc_config()
        cache.set_initial_size = 1
        cache.initial_size = cache.min_size = cache.max_size = 2**18
        file.id.set_mdc_config(cache)
        yield file


def columns_in(group: h5py.Group | NpzFile) -> Columns:
    """Every array of an open file, or of a group in one."""
    if isinstance(group, NpzFile):
        assert group.zip is not None  # It is open.
        # macOS adds a copy of each name, with other content, to the archives that it makes.
        names = [name for name in group.zip.namelist() if not name.startswith("__MACOSX/")]
        keys = [name.removesuffix(".npy") for name in names if name.endswith(".npy")]
        return {key: _npz_column(group, key) for key in keys}
    return {key: array_column(key, array) for key, array in _hdf5_arrays(group)}


def read_small_array(file: h5py.File, path: str) -> np.ndarray:
    """By h5py's low-level calls, as a dataset may have 100,000 small arrays. It may raise KeyError."""
    stored = h5py.h5d.open(file.id, path.encode())
    array = np.empty(stored.shape or (1,), stored.dtype)
    if array.dtype.hasobject:
        return np.atleast_1d(h5py.Dataset(stored)[()])
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array


def arrow_array(cells: Any) -> np.ndarray:
    """An Arrow column of numbers, or of lists of them."""
    cells = cells.combine_chunks() if hasattr(cells, "chunks") else cells
    cells = getattr(cells, "storage", cells)  # Hugging Face has its own types for arrays.
    shape = [len(cells)]
    while hasattr(cells, "value_lengths"):
        (length,) = cells.value_lengths().unique().to_pylist()
        shape.append(length)
        cells = cells.flatten()
    return np.asarray(cells).reshape(shape)


def _is_npz(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) in (b"PK\3\4", b"PK\5\6")  # How a ZIP archive starts, and an empty one.


def _hdf5_arrays(
    group: h5py.Group, parents: tuple[h5py.Group, ...] = ()
) -> Iterator[tuple[str, h5py.Dataset]]:
    """h5py's `visititems` would skip links, and a file may save one array under two keys by a link."""
    for key, item in group.items():
        if isinstance(item, h5py.Dataset):
            yield key, item
        elif isinstance(item, h5py.Group) and item != group and item not in parents:
            for inner_key, array in _hdf5_arrays(item, (*parents, group)):
                yield f"{key}/{inner_key}", array


def _npz_column(archive: Any, key: str) -> Column:
    """`numpy.load` would give a shape, or any row, only after reading the whole array."""
    stream = archive.zip.open(f"{key}.npy")
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(stream)
    first_byte = stream.tell()
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    whole = functools.cache(lambda: archive[key])

    def read(start: int, stop: int) -> np.ndarray:
        if column_major:  # pandas gives such arrays. No row is complete until the whole array is read.
            rows = np.ascontiguousarray(whole()[start:stop])
            if stop == shape[0]:
                whole.cache_clear()
            return rows
        stream.seek(first_byte + start * row_bytes)
        return np.frombuffer(stream.read((stop - start) * row_bytes), dtype).reshape(stop - start, *shape[1:])

    return Column(key, shape, dtype, read)
