"""Checks logged observations against a spec, and encodes them."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium import spaces

from sotarl.common.config.limits import MAX_OBSERVATION_VALUES
from sotarl.common.datasets.cache import cached_rows
from sotarl.common.datasets.columns import Column, Entries, blocks
from sotarl.common.datasets.request import Request
from sotarl.common.envs.pitfalls import LARGEST_CODE
from sotarl.common.envs.spaces import read_observation_space
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionMask, ObservationSpec, Part
from sotarl.common.spec.paths import nest


def infer_observation(columns: Entries) -> ObservationSpec:
    """For data with no env."""
    boxes = {path: _box(column) for path, column in columns.items()}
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


def encode(
    spec: ObservationSpec,
    columns: list[Column],
    request: Request,
    sources: list[Path] | None,
    reading: object,
) -> tuple[np.ndarray, int | None]:
    """There is a column for each part of `spec`. It notes each image that looks like codes.

    The last row is there twice, so that a view that starts one row later is as long as the data.
    With `sources`, the rows are mapped from the cache, and come with their checksum.
    """
    pairs = list(zip(spec.parts, columns, strict=True))
    for part, column in pairs:
        _check_shape(part, column, request)
    rows = len(columns[0]) + 1
    encoded_blocks = _encoded_blocks(spec, pairs, request)
    if sources:
        reading = (reading, spec.model_dump(), [column.key for column in columns])
        return cached_rows(encoded_blocks, (rows, *spec.zeros().shape), reading, sources)
    encoded = spec.zeros(rows)
    start = 0
    for block in encoded_blocks:
        encoded[start : start + len(block)] = block
        start += len(block)
    return encoded, None


def _encoded_blocks(
    spec: ObservationSpec, pairs: list[tuple[Part, Column]], request: Request
) -> Iterator[np.ndarray]:
    columns = [column for _, column in pairs]
    # This spec finds each array by its place in a list, however the env nests them.
    listed_parts = tuple(part.model_copy(update={"path": (index,)}) for index, part in enumerate(spec.parts))
    listed_spec = ObservationSpec(parts=listed_parts, mask=spec.mask and ActionMask(counts=spec.mask.counts))
    brightest = {column.key: 0 for part, column in pairs if part.is_image}
    for start, stop in blocks(len(columns[0]), 2 * spec.zeros().nbytes):
        arrays = [_checked(part, column, start, stop, request) for part, column in pairs]
        for column, array in zip(columns, arrays, strict=True):
            if brightest.get(column.key, 255) <= LARGEST_CODE:
                brightest[column.key] = max(brightest[column.key], int(array.max()))
        # A dataset records no mask, so every action counts as legal.
        legal = spec.mask and np.ones((stop - start, spec.mask.size), bool)
        block = listed_spec.encode_rows(arrays, stop - start, legal)
        yield block
    yield block[-1:]
    for key, value in brightest.items():
        if 0 < value <= LARGEST_CODE:
            request.notes.append(
                f"'{key}' is read as an image and divided by 255, but its largest value is {value}. If its "
                "values are codes, that leaves them close to 0. Save them as floats, or give the env's Box "
                "its true high. Then network.encoder=cnn reads them as a grid."
            )


def split_episodes(encoded: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The observations and the next ones, where each episode has one more row than steps."""
    rows = np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths)
    next_observation = encoded[rows + 1]
    for start, stop in blocks(len(rows), encoded[0].nbytes):  # In place, so that there is no third copy.
        encoded[start:stop] = encoded[rows[start:stop]]
    return encoded[: len(rows)], next_observation


def is_a_copy(next_observation: np.ndarray, observation: np.ndarray) -> bool:
    """An observation that never changes, as a bandit's, is rightly its own next one."""
    varies = False
    for start, stop in blocks(len(observation), observation[0].nbytes):
        if not np.array_equal(next_observation[start:stop], observation[start:stop]):
            return False
        varies |= bool((observation[start:stop] != observation[0]).any())
    return varies


def _check_shape(part: Part, column: Column, request: Request) -> None:
    row = column.shape[1:]
    is_flattened = not part.is_image and len(row) <= 1 and column.width == math.prod(part.shape)
    if not is_flattened and [n for n in row if n != 1] != [n for n in part.shape if n != 1]:
        raise UserError(
            f"'{column.key}' has rows of shape {row}, but {request.owner}'s observations have shape "
            f"{part.shape}. {request.misfit('Set the env keys to the env that the data was logged in.')}"
        )
    if part.is_image and column.dtype != np.uint8:
        raise UserError(f"'{column.key}' holds {column.dtype}, but an image is uint8. Save it so.")


def _checked(part: Part, column: Column, start: int, stop: int, request: Request) -> np.ndarray:
    values = column.read(start, stop) if part.is_image else column.finite(start, stop)
    if part.kind == "categories":
        index = values - np.array(part.starts)
        outside = (index != np.round(index)) | (index < 0) | (index >= np.array(part.counts))
        why = f"outside {request.owner}'s discrete observation space. {request.misfit()}"
        column.refuse(outside, values, start, why)
    elif part.dtype == "uint8" and column.dtype.kind == "f":
        why = f"but {request.owner}'s observations are whole numbers (uint8). Save them so."
        column.refuse(values != np.round(values), values, start, why)
    return values.reshape(stop - start, *part.shape)
