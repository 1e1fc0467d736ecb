"""Rows of fixed shape, packed so that sampling one touches few cache lines."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.free_memory import free_gpu_memory, free_host_memory, gigabytes
from sotarl.common.replay.arrays import Array, in_library_of, to_tensor
from sotarl.common.replay.layout import DONE, NUMPY_DTYPES, TRAJECTORY, Key, LeafType, Leaves, Rows, as_tensor
from sotarl.common.replay.ring import Ring

# A wider key gains nothing from sharing a block, and would be copied again to be split from it.
MAX_PACKED_BYTES = 1024


class BlockPlan(NamedTuple):
    rows: int
    width: int
    dtype: torch.dtype

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


class PackedRows:
    """One [size, width] block per dtype, with the keys of that dtype side by side."""

    def __init__(self, fields: dict[Key, LeafType], ring: Ring) -> None:
        self.fields = fields
        self._ring = ring
        groups: dict[object, dict[Key, tuple[int, int]]] = {}
        widths: dict[object, int] = {}
        dtypes: dict[object, torch.dtype] = {}
        for key, (shape, dtype) in fields.items():
            width = math.prod(shape)
            group = dtype if width * dtype.itemsize <= MAX_PACKED_BYTES else key
            start = widths.get(group, 0)
            widths[group] = start + width
            groups.setdefault(group, {})[key] = (start, start + width)
            dtypes[group] = dtype
        # For each block, the columns of each of its keys.
        self._spans = list(groups.values())
        self.plan = [BlockPlan(ring.size, widths[group], dtypes[group]) for group in groups]
        self.blocks: list[Tensor] = []
        self._numpy_blocks: list[np.ndarray] = []
        self._numpy_columns: dict[Key, np.ndarray] = {}

    def attach(self, blocks: list[Tensor]) -> None:
        """Take the memory that `plan` asks for."""
        self.blocks = blocks
        if all(block.is_cpu and block.dtype in NUMPY_DTYPES for block in blocks):
            self._numpy_blocks = [block.numpy() for block in blocks]
            self._numpy_columns = {key: self.column(key).numpy() for key in self.fields}

    def ends_episode(self, slots: Array) -> Array:
        """Whether the row after each of `slots`, in its env's stream, belongs to another episode."""
        ends = in_library_of(self.column(DONE), slots)[slots].reshape(slots.shape)
        if TRAJECTORY not in self.fields:
            return ends
        ids = in_library_of(self.column(TRAJECTORY), slots)
        following = (slots + self._ring.num_envs) % self._ring.size
        return ends | (ids[slots] != ids[following]).reshape(slots.shape)

    def column(self, key: Key) -> Tensor:
        """A view of one key in every slot."""
        for block, spans in zip(self.blocks, self._spans, strict=True):
            if key in spans:
                start, stop = spans[key]
                return block[:, start:stop].view(self._ring.size, *self.fields[key].shape)
        raise KeyError(key)

    @property
    def has_arrays(self) -> bool:
        return bool(self._numpy_columns)

    def write_step(self, step: Leaves, span: slice) -> None:
        """Fill these slots from arrays of [envs, 1, ...]."""
        for key, column in self._numpy_columns.items():
            column[span, None] = step[key]

    def write_newest(self, rows: Leaves, count: int) -> None:
        """Fill the slots of the `count` rows that the ring has just advanced over."""
        span = self._ring.span(count, back=count)
        if span is not None and self._numpy_columns:
            for key, column in self._numpy_columns.items():
                leaf = rows[key]
                column[span] = leaf if isinstance(leaf, np.ndarray) else leaf.numpy(force=True)
            return
        slots = to_tensor(self._ring.newest(count) % self._ring.size)
        for block, spans in zip(self.blocks, self._spans, strict=True):
            parts = [
                as_tensor(rows[key], block.device).reshape(count, stop - start)
                for key, (start, stop) in spans.items()
            ]
            block[slots] = torch.cat(parts, 1)

    def read(self, slots: Array, wanted: Container[Key] | None = None) -> Rows:
        """Contiguous copies of the rows in `slots`: all keys, or those wanted."""
        on_numpy = not isinstance(slots, Tensor) and bool(self._numpy_blocks)
        rows = {}
        for number, spans in enumerate(self._spans):
            if wanted is not None:
                spans = {key: span for key, span in spans.items() if key in wanted}
                if not spans:
                    continue
            packed: Array = (
                self._numpy_blocks[number].take(slots, 0)
                if on_numpy
                else self.blocks[number].index_select(0, to_tensor(slots))
            )
            for key, (start, stop) in spans.items():
                part = packed[:, start:stop]
                shape = self.fields[key].shape
                if len(shape) != 1:
                    part = part.reshape(len(slots), *shape)
                rows[key] = torch.from_numpy(np.ascontiguousarray(part)) if on_numpy else part.contiguous()
        return rows


def allocate_blocks(blocks: list[BlockPlan], device: torch.device, scratch_dir: Path | None) -> list[Tensor]:
    """Zeroed, in memory, on a GPU or in scratch files. Blocks that cannot fit are refused at once."""
    needed = sum(block.rows * block.row_bytes for block in blocks)
    if scratch_dir is not None:
        try:
            scratch_dir.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(scratch_dir).free
            _check_room(needed, free, f"disk in {scratch_dir}", "to a larger disk")
            return [_typed(_mapped_bytes(block, scratch_dir), block) for block in blocks]
        except OSError as error:
            raise UserError(
                f"Cannot create the replay buffer's files in {scratch_dir}: {error}. "
                "Set replay_buffer.scratch_dir to a writable folder with room for them."
            ) from error
    if device.type == "cpu":
        _check_room(needed, free_host_memory(), "memory", "to keep it on disk")
        # NumPy's zeros become resident only once written, and ask for huge pages, which speed up gathers.
        return [_typed(np.zeros(block.rows * block.row_bytes, np.uint8), block) for block in blocks]
    if device.type == "cuda":
        advice = "to keep it on disk, or replay_buffer.device=cpu to keep it off the GPU"
        _check_room(needed, free_gpu_memory(device), f"memory on {device}", advice)
    return [torch.zeros(block.rows, block.width, dtype=block.dtype, device=device) for block in blocks]


def _check_room(needed: int, free: int, what: str, advice: str) -> None:
    if needed > free:
        raise UserError(
            f"The replay buffer needs {gigabytes(needed)} of {what}, but {gigabytes(free)} is free. "
            f"Lower replay_buffer.size, or set replay_buffer.scratch_dir {advice}."
        )


def _mapped_bytes(block: BlockPlan, folder: Path) -> np.ndarray:
    size = block.rows * block.row_bytes
    # A file with no name is private to this buffer, and disappears even if the process is killed.
    with tempfile.TemporaryFile(dir=folder) as file:
        file_size = max(size, 1)  # A mapping cannot be empty.
        if hasattr(os, "posix_fallocate"):
            # Writing to a sparse mapping on a full disk would kill the process with SIGBUS.
            os.posix_fallocate(file.fileno(), 0, file_size)
        else:  # macOS and Windows.
            file.truncate(file_size)
        mapping = mmap.mmap(file.fileno(), file_size)
    if hasattr(mmap, "MADV_RANDOM"):
        mapping.madvise(mmap.MADV_RANDOM)
    return np.frombuffer(mapping, np.uint8, size)


def _typed(data: np.ndarray, block: BlockPlan) -> Tensor:
    if block.width == 0:
        return torch.zeros(block.rows, 0, dtype=block.dtype)
    return torch.from_numpy(data.reshape(block.rows, block.row_bytes)).view(block.dtype)
