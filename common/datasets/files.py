"""Opens the arrays of an HDF5 or .npz file by key, and touches no others."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.lib import format as npy

from sotarl.common.datasets.columns import Column
from sotarl.common.errors import UserError


class Arrays(NamedTuple):
    keys: list[str]  # Those at the top level.
    find: Callable[[str], Column | None]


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
def open_arrays(path: Path) -> Iterator[Arrays]:
    with reading(), path.open("rb") as stream:
        if stream.read(2) == b"PK":
            with zipfile.ZipFile(stream) as archive:
                keys = {name.removesuffix(".npy").partition("/")[0] for name in archive.namelist()}
                yield Arrays(sorted(keys), lambda key: _npz_column(archive, key))
        elif h5py.is_hdf5(path):
            with open_hdf5(path) as file:
                yield Arrays(list(file), lambda key: _hdf5_column(file, key))
        else:
            raise UserError(
                "it is neither an HDF5 file nor an .npz. Save the arrays with h5py or numpy.savez; "
                "a pickle is never loaded."
            )


def open_hdf5(path: Path) -> h5py.File:
    # The cache holds a row of compressed chunks from one block to the next. Many shared disks have no locks.
    return h5py.File(path, "r", rdcc_nbytes=2**23, locking=False)


def _hdf5_column(file: h5py.File, key: str) -> Column | None:
    array = file.get(key)
    if array is None:
        return None
    if not isinstance(array, h5py.Dataset):
        raise _is_group(key)
    return Column(key, array.shape or (), array.dtype, lambda start, stop: array[start:stop])


def _is_group(key: str) -> UserError:
    return UserError(f"'{key}' is a group. Save one array, or name an env whose Dict observation it fits.")


def _npz_column(archive: zipfile.ZipFile, key: str) -> Column | None:
    """`numpy.load` would give a shape only after reading the whole array."""
    if any(name.startswith(f"{key}/") for name in archive.namelist()):
        raise _is_group(key)
    if f"{key}.npy" not in archive.namelist():
        return None
    stream = archive.open(f"{key}.npy")
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = read_header(stream)
    whole: list[np.ndarray] = []

    def read(start: int, stop: int) -> np.ndarray:
        if not column_major:
            size = (stop - start) * math.prod(shape[1:]) * dtype.itemsize
            return np.frombuffer(stream.read(size), dtype).reshape(stop - start, *shape[1:])
        # As pandas gives them. No row is complete until the whole array is read.
        if not whole:
            stream.seek(0)
            whole.append(npy.read_array(stream, allow_pickle=False))
        return np.ascontiguousarray((whole.pop() if stop == shape[0] else whole[0])[start:stop])

    return Column(key, shape, dtype, read)
