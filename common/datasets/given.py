"""Saves data that was given from Python as a file, which a run then reads like any other."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.datasets.columns import array_column, check_lengths, keys_under, take
from sotarl.common.datasets.episodes import end_columns
from sotarl.common.datasets.keys import choose_keys, field_of, keys_by_field
from sotarl.common.datasets.request import Request
from sotarl.common.errors import UserError
from sotarl.common.storage.files import sync, writing


def store_arrays(
    data: Any,
    folder: Path,
    needs_rewards: bool = True,
    columns: ColumnsConfig | None = None,
    run: contextlib.ExitStack | None = None,
) -> Path:
    """Saves what a run uses of a dict of arrays, or of a DataFrame. The same data gets the same path.

    Until `run` closes, the reader also sees a table's other columns, which may show rows out of order.
    """
    if not hasattr(data, "items") or not hasattr(data, "keys"):
        raise UserError(
            f"A dataset cannot be a {type(data).__name__}. Give a path, a Minari id, a DataFrame, or a dict "
            "of arrays with the keys observations, actions, rewards and terminals."
        )
    try:
        given = _columns(data)
        if _is_table(given, is_frame=hasattr(data, "columns")):
            request = Request(needs_rewards=needs_rewards, columns=columns or ColumnsConfig())
            return _store_table(given, folder, request, run)
        known, unread = _known_arrays(given)
        arrays = _used_arrays(known, unread, needs_rewards)
    except UserError as error:
        raise UserError(f"The given dataset: {error}") from None
    if unread:
        tqdm.write(f"Not read from the given dataset: {', '.join(unread)}.")
    if passed_over := [key for key in known if key not in arrays]:
        tqdm.write(f"Not read: {', '.join(passed_over)}.")
    path = _path_for(folder, ".npz", _content_hash, arrays, known)
    _write(path, lambda file: np.savez(file, **arrays))
    return path


def _path_for(folder: Path, suffix: str, content_hash: Callable[[Any], str], used: Any, whole: Any) -> Path:
    """An earlier release saved the whole of the data, and its runs continue on that file."""
    if any(folder.glob(f"dataset-*{suffix}")):
        earlier = folder / f"dataset-{content_hash(whole)}{suffix}"
        if earlier.is_file():
            return earlier
    return folder / f"dataset-{content_hash(used)}{suffix}"


def _columns(data: Any) -> dict[str, Any]:
    """A DataFrame's index counts as columns, if it has names."""
    levels = data.index.names if hasattr(data, "columns") else []
    columns = {str(name): data.index.get_level_values(name) for name in levels if name and name not in data}
    for key, value in data.items():
        if str(key) in columns:
            raise UserError(f"there are two columns named '{key}'. Rename one of them.")
        columns[str(key)] = value
    return {key: _plain(value) for key, value in columns.items()}


def _is_table(columns: dict[str, Any], is_frame: bool) -> bool:
    """A table has names, ids or labels that flat arrays lack, but holds no images and no Dict spaces."""
    if not columns or not all(_row_count(value) for value in columns.values()):
        return is_frame
    first_cells = {key: next(iter(value)) for key, value in columns.items()}
    known_cells = [cell for key, cell in first_cells.items() if field_of(key)]
    if any(isinstance(cell, Mapping) or np.asarray(cell, object).ndim > 1 for cell in known_cells):
        return False
    if len({len(value) for value in columns.values()}) > 1:
        return False
    fields = keys_by_field(columns)
    if is_frame or "episode" in fields or not {"observations", "actions"} <= fields.keys():
        return True
    return isinstance(first_cells[fields["actions"][0]], str)


def _row_count(value: Any) -> int:
    """0 for what is not an array or a list."""
    is_array = getattr(value, "ndim", 0) > 0 and not isinstance(value, Mapping)
    return len(value) if is_array or isinstance(value, list) else 0


def _store_table(
    columns: dict[str, Any], folder: Path, request: Request, run: contextlib.ExitStack | None
) -> Path:
    import pyarrow as pa  # Only a table needs it.
    import pyarrow.parquet as pq

    from sotarl.common.datasets.formats.table.files import GIVEN_TABLES
    from sotarl.common.datasets.formats.table.header import choose_columns, used_columns

    def as_arrow(value: Any) -> pa.Array:
        if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "biuf":
            return pa.FixedSizeListArray.from_arrays(value.ravel(), value.shape[1])
        try:
            return pa.array(value, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            # Cells of mixed types. If the column is used, the reader names the first that is no number.
            return pa.array([None if cell is None else str(cell) for cell in value], pa.string())

    def content_hash(table: pa.Table) -> str:
        """Of Arrow's own format: a Parquet file holds the version of the library that wrote it."""
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        return hashlib.sha256(stream.getvalue()).hexdigest()[:16]

    whole = pa.table({key: as_arrow(value) for key, value in columns.items()})
    names = used_columns(choose_columns(list(columns), request))
    used = pa.table({name: whole[name] for name in columns if name in names})
    path = _path_for(folder, ".parquet", content_hash, used, whole)
    _write(path, lambda file: pq.write_table(used, file))
    if run is not None:
        GIVEN_TABLES[path] = whole
        run.callback(GIVEN_TABLES.pop, path, None)
    return path


def _known_arrays(columns: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The arrays that the reader takes, and the other keys."""
    arrays: dict[str, np.ndarray] = {}
    for key, value in columns.items():
        if field_of(key) == "episode":
            ids = _array(key, value)
            # An id that is text is replaced by its number among the sorted ids.
            is_number = ids.dtype.kind in "biuf"
            arrays[key] = ids if is_number else np.unique(ids, return_inverse=True)[1].reshape(ids.shape)
        elif field_of(key):
            arrays.update(_leaves(key, value))
    return arrays, [key for key in columns if not field_of(key)]


def _used_arrays(arrays: dict[str, np.ndarray], other_keys: list[str], needs_rewards: bool) -> dict[str, Any]:
    """Those that will be read, after the checks that need no env. Text in a Dict is left out."""
    columns = {key: array_column(key, array) for key, array in arrays.items()}
    keys = choose_keys(columns, needs_rewards, other_keys)
    used = []
    for key in filter(None, map(keys.get, ("observations", "actions", "rewards", "next_observations"))):
        names = keys_under(columns, key)
        used += [take(columns, name) for name in names if name == key or arrays[name].dtype.kind not in "SU"]
    used += end_columns(columns, keys, len(used[0])).values()
    check_lengths(used)
    return {column.key: arrays[column.key] for column in used}


def _leaves(key: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A Dict observation has an array for each entry, under a key such as observations/goal."""
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        if not all(isinstance(row, Mapping) and row.keys() == value[0].keys() for row in value):
            raise UserError(f"the rows of '{key}' have different entries. Give every row the same ones.")
        value = {name: [row[name] for row in value] for name in value[0]}
    elif _is_tuple_of_unlike_arrays(value):
        value = {f"_index_{index}": list(item) for index, item in enumerate(zip(*value, strict=True))}
    if isinstance(value, Mapping):
        for name, entry in value.items():
            yield from _leaves(f"{key}/{name}", _plain(entry))
    else:
        yield key, _array(key, value)


def _is_tuple_of_unlike_arrays(rows: Any) -> bool:
    """As a Tuple space's values are. Items of one shape are read as one array."""
    if not isinstance(rows, list) or not all(isinstance(row, tuple) for row in rows):
        return False
    if len(set(map(len, rows))) != 1:
        return False
    return len({getattr(item, "shape", () if np.isscalar(item) else type(item)) for item in rows[0]}) > 1


def _plain(value: Any) -> Any:
    """With no tensors. The rows of a tuple, or of an array or column of Python objects, become a list.

    So do categories, which may name values that no row has.
    """
    holds_objects = getattr(getattr(value, "dtype", None), "kind", None) == "O" and np.ndim(value) > 0
    if isinstance(value, list | tuple) or holds_objects:
        return [_from_torch(row) for row in value]
    return _from_torch(value)


def _array(key: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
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


def _content_hash(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for key in sorted(arrays):
        array = np.ascontiguousarray(arrays[key])
        digest.update(repr((key, array.dtype.str, array.shape)).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def _write(path: Path, save: Callable[[Path], None]) -> None:
    """Straight to the disk, as a dataset may be too large to hold twice."""
    if path.is_file():
        return
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=path.parent) as scratch:
            unfinished = Path(scratch, path.name)
            save(unfinished)
            sync(unfinished)
            unfinished.replace(path)
