"""Zeroed blocks of rows in memory, on a GPU or in scratch files, refused at once if they cannot fit."""

import mmap
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.free_memory import free_gpu_memory, free_host_memory, gigabytes


class BlockPlan(NamedTuple):
    rows: int
    width: int
    dtype: torch.dtype

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


def allocate_blocks(blocks: list[BlockPlan], device: torch.device, scratch_dir: Path | None) -> list[Tensor]:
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
