"""Saves arrays that were given from Python as an .npz file, which a run then reads like any other."""

import hashlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.datasets.files import memory_arrays
from sotarl.common.datasets.flat import check_layout
from sotarl.common.datasets.keys import field_of
from sotarl.common.errors import UserError
from sotarl.common.storage.files import sync, writing

NUMBERED_COLUMN = re.compile(r"(?P<name>.+?)[_.\[]?(?P<number>\d+)\]?")
VECTOR_FIELDS = ("observations", "next_observations", "actions")


def store_arrays(data: Any, folder: Path) -> Path:
    """Saves a dict of arrays, or a DataFrame, in `folder`. The same data always gets the same path."""
    if not hasattr(data, "items") or not hasattr(data, "keys"):
        raise UserError(
            f"A dataset cannot be a {type(data).__name__}. Give a path, a Minari id, a DataFrame, or a dict "
            "of arrays with the keys observations, actions, rewards and terminals."
        )
    try:
        arrays, unread = _known_arrays(data)
        check_layout(memory_arrays(arrays), unread)
    except UserError as error:
        raise UserError(f"The given dataset: {error}") from None
    if unread:
        tqdm.write(f"Not read from the given dataset: {', '.join(unread)}.")
    path = folder / f"dataset-{_content_hash(arrays)}.npz"
    if not path.is_file():
        _write(path, arrays)
    return path


def _known_arrays(data: Any) -> tuple[dict[str, np.ndarray], list[str]]:
    """The arrays that the reader takes, and the other keys."""
    arrays: dict[str, np.ndarray] = {}
    numbered: dict[str, dict[int, np.ndarray]] = {}
    unread: list[str] = []
    keys = [str(key) for key in data.keys()]  # noqa: SIM118  (A TensorDict iterates over its rows.)
    for key, (_, value) in zip(keys, data.items(), strict=True):
        match = NUMBERED_COLUMN.fullmatch(key)
        if field_of(key) == "episode":
            arrays[key] = _episode_numbers(key, value)
        elif field_of(key):
            arrays.update(_leaves(key, value))
        elif match and field_of(match["name"]) in VECTOR_FIELDS and match["name"] not in keys:
            columns = numbered.setdefault(match["name"], {})
            if int(match["number"]) in columns:
                raise UserError(f"'{key}' has the same number as another column. Rename one of them.")
            columns[int(match["number"])] = _array(key, value)
        else:
            unread.append(key)
            continue
        if keys.count(key) > 1:
            raise UserError(f"there are two columns named '{key}'. Rename one of them.")
    for name, columns in numbered.items():
        arrays[name] = _side_by_side(name, columns)
    return arrays, unread


def _leaves(key: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A Dict observation has an array for each entry, under a key such as observations/goal."""
    if not isinstance(value, Mapping):
        rows = _rows(value)
        if not rows or not isinstance(rows[0], Mapping):
            yield key, _array(key, value)
            return
        if not all(isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows):
            raise UserError(f"the rows of '{key}' have different entries. Give every row the same ones.")
        value = {name: [row[name] for row in rows] for name in rows[0]}
    for name, entry in value.items():
        yield from _leaves(f"{key}/{name}", entry)


def _rows(value: Any) -> list[Any] | None:
    """The rows of a list, or of an array or column of Python objects. None for anything else."""
    holds_objects = getattr(getattr(value, "dtype", None), "kind", None) == "O" and np.ndim(value) > 0
    if isinstance(value, list | tuple) or holds_objects:
        return list(value)
    return None


def _array(key: str, value: Any) -> np.ndarray:
    rows = _rows(value)
    try:
        array = np.asarray(_from_torch(value) if rows is None else [_from_torch(row) for row in rows])
    except ValueError:
        raise UserError(f"the rows of '{key}' differ in shape. Give one row of one shape a step.") from None
    if array.dtype.hasobject:
        raise UserError(f"'{key}' has values that are missing or are not numbers. Fix or drop those rows.")
    return array


def _from_torch(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype == torch.bfloat16:  # NumPy has no such type.
        value = value.float()
    return value.numpy(force=True)


def _episode_numbers(key: str, value: Any) -> np.ndarray:
    """An id may be text. It is replaced by its number among the sorted ids."""
    ids = _array(key, value)
    if ids.dtype.kind in "biuf":
        return ids
    return np.unique(ids, return_inverse=True)[1].reshape(ids.shape)


def _side_by_side(name: str, columns: dict[int, np.ndarray]) -> np.ndarray:
    numbers = sorted(columns)
    for number in numbers:
        column = columns[number]
        if column.ndim != 1 or column.shape != columns[numbers[0]].shape or column.dtype.kind not in "biuf":
            raise UserError(f"column {number} of '{name}' does not hold one number for each step. Fix it.")
    return np.stack([columns[number] for number in numbers], axis=1)


def _content_hash(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for key in sorted(arrays):
        array = np.ascontiguousarray(arrays[key])
        digest.update(repr((key, array.dtype.str, array.shape)).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def _write(path: Path, arrays: dict[str, Any]) -> None:
    """Straight to the disk, as a dataset may be too large to hold twice."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as scratch:
            unfinished = Path(scratch, path.name)
            np.savez(unfinished, **arrays)
            sync(unfinished)
            unfinished.replace(path)
