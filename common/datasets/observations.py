"""Checks logged observations against a spec, and encodes them."""

import math
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from sotarl.common.config.limits import MAX_OBSERVATION_VALUES
from sotarl.common.datasets.columns import Column, blocks
from sotarl.common.datasets.files import Arrays
from sotarl.common.datasets.keys import nested_key
from sotarl.common.envs.pitfalls import LARGEST_CODE
from sotarl.common.envs.spaces import read_observation_space
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec, Part
from sotarl.common.spec.paths import nest


def infer_observation(arrays: Arrays, key: str) -> ObservationSpec:
    """For data with no env. Entries of a Dict observation that are not numbers are left out."""
    boxes = {path: _box(arrays.column(nested_key(key, path))) for path in arrays.numeric_paths(key)}
    return read_observation_space(nest(boxes, spaces.Dict, spaces.Tuple))


def _box(column: Column) -> spaces.Box:
    shape = column.shape[1:] or (1,)
    if column.width > MAX_OBSERVATION_VALUES:
        raise UserError(
            f"'{column.key}' has {column.width:,} values a row, and the limit is {MAX_OBSERVATION_VALUES:,}. "
            "Save one row for each step, with smaller observations."
        )
    if column.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape)


def encoded_blocks(
    spec: ObservationSpec, columns: list[Column], notes: list[str] | None = None
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each block's first row, its end, and its encoded rows. There is a column for each part of `spec`.

    If `notes` is given, it gets a warning of each image that looks like codes.
    """
    pairs = list(zip(spec.parts, columns, strict=True))
    for part, column in pairs:
        _check_shape(part, column)
    # This spec finds each array by its place in a list, however the env nests them.
    listed_parts = tuple(part.model_copy(update={"path": (index,)}) for index, part in enumerate(spec.parts))
    listed_spec = ObservationSpec(parts=listed_parts)
    brightest = {column.key: 0 for part, column in pairs if part.is_image}
    for start, stop in blocks(len(columns[0]), 2 * spec.zeros().nbytes):
        arrays = [_checked(part, column, start, stop) for part, column in pairs]
        for column, array in zip(columns, arrays, strict=True):
            if brightest.get(column.key, 255) <= LARGEST_CODE:
                brightest[column.key] = max(brightest[column.key], int(array.max()))
        yield start, stop, listed_spec.encode_rows(arrays, stop - start)
    for key, value in brightest.items():
        if notes is not None and 0 < value <= LARGEST_CODE:
            notes.append(
                f"'{key}' is read as an image and divided by 255, but its largest value is {value}. If its "
                "values are codes, that leaves them close to 0. Save them as floats, or give the env's Box "
                "its true high. Then network.encoder=cnn reads them as a grid."
            )


def _check_shape(part: Part, column: Column) -> None:
    row = column.shape[1:]
    is_flattened = not part.is_image and len(row) <= 1 and column.width == math.prod(part.shape)
    if not is_flattened and _without_ones(row) != _without_ones(part.shape):
        raise UserError(
            f"'{column.key}' has rows of shape {row}, but the env's observations have shape {part.shape}. "
            "Set the env keys to the env that the data was logged in."
        )


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _checked(part: Part, column: Column, start: int, stop: int) -> np.ndarray:
    if part.is_image:
        if column.dtype != np.uint8:
            raise UserError(
                f"'{column.key}' holds {column.dtype}, but the env's images are uint8. Save them so."
            )
        return column.read(start, stop).reshape(stop - start, *part.shape)
    values = column.finite(start, stop)
    if part.kind == "categories":
        index = values - np.array(part.starts)
        outside = (index != np.round(index)) | (index < 0) | (index >= np.array(part.counts))
        column.refuse(outside, values, start, "outside the env's discrete observation space. Check env.name.")
    elif part.dtype == "uint8" and column.dtype.kind == "f":
        why = "but the env's observations are whole numbers (uint8). Save them as the env gives them."
        column.refuse(values != np.round(values), values, start, why)
    return values.reshape(stop - start, *part.shape)
