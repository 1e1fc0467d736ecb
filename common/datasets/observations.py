"""Checks logged observations against a spec, and encodes them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sotarl.common.datasets.columns import Column, blocks
from sotarl.common.datasets.files import Arrays
from sotarl.common.envs.spaces import read_observation_space
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec, Part


def part_key(key: str, part: Part) -> str:
    """Where one array of a Dict or Tuple observation is stored, in Minari's spelling."""
    return "/".join([key, *(step if isinstance(step, str) else f"_index_{step}" for step in part.path)])


def infer_observation(arrays: Arrays, key: str) -> ObservationSpec:
    """For data with no env. Entries of a Dict observation that are not numbers are left out."""
    return read_observation_space(_infer_space(arrays, key))


def _infer_space(arrays: Arrays, key: str) -> spaces.Space:
    if key in arrays.headers:
        column = arrays.column(key)
        shape = column.shape[1:] or (1,)
        if column.dtype == np.uint8:
            return spaces.Box(0, 255, shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, shape)
    numeric = [name for name in arrays.under(key) if arrays.headers[name].dtype.kind in "biuf"]
    entries = {name.removeprefix(f"{key}/").partition("/")[0] for name in numeric}
    tuple_entries = [f"_index_{index}" for index in range(len(entries))]
    if entries == set(tuple_entries):
        return spaces.Tuple([_infer_space(arrays, f"{key}/{entry}") for entry in tuple_entries])
    return spaces.Dict({entry: _infer_space(arrays, f"{key}/{entry}") for entry in entries})


def encoded_blocks(spec: ObservationSpec, columns: list[Column]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each block's first row, its end, and its encoded rows. There is a column for each part of `spec`."""
    for part, column in zip(spec.parts, columns, strict=True):
        _check_shape(part, column)
    # The arrays come by their number here, however the env nests them.
    numbered = ObservationSpec(
        parts=tuple(p.model_copy(update={"path": (i,)}) for i, p in enumerate(spec.parts))
    )
    for start, stop in blocks(len(columns[0]), 2 * spec.zeros().nbytes):
        arrays: Any = [
            _checked(part, column, start, stop) for part, column in zip(spec.parts, columns, strict=True)
        ]
        yield start, stop, numbered.encode_rows(arrays, stop - start)


def _check_shape(part: Part, column: Column) -> None:
    row = column.shape[1:]
    flattened = not part.is_image and len(row) <= 1 and column.width == math.prod(part.shape)
    if not flattened and [n for n in row if n != 1] != [n for n in part.shape if n != 1]:
        raise UserError(
            f"'{column.key}' has rows of shape {row}, but the env's observations have shape {part.shape}. "
            "Set the env keys to the env that the data was logged in."
        )


def _checked(part: Part, column: Column, start: int, stop: int) -> np.ndarray:
    if part.is_image:
        if column.dtype != np.uint8:
            raise UserError(
                f"'{column.key}' holds {column.dtype}, but the env's images are uint8. Save them so."
            )
        values = column.read(start, stop)
    else:
        values = column.finite(start, stop)
    if part.kind == "categories":
        index = values - np.array(part.starts)
        outside = (index != np.round(index)) | (index < 0) | (index >= np.array(part.counts))
        column.refuse(outside, values, start, "outside the env's discrete observation space. Check env.name.")
    return values.reshape(stop - start, *part.shape)
