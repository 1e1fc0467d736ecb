"""The private part of CUDA's memory allocator that a failed capture needs."""

import contextlib

import torch


def leave_pool(device: int, pool: tuple[int, int]) -> None:
    """torch 2.11's allocator stays in a failed capture, and then frees no cached memory when it runs out."""
    with contextlib.suppress(RuntimeError):  # It has left the pool by itself.
        torch._C._cuda_endAllocateToPool(device, pool)
        torch._C._cuda_releasePool(device, pool)
