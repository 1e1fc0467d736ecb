"""Captures a step as a CUDA graph, which the GPU replays with one launch."""

import contextlib
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor

from sotarl.common.compile.check import undone
from sotarl.common.compile.private.allocator import leave_pool
from sotarl.common.compile.trace import StepFunction


def capture(step: StepFunction, written: list[Tensor], device: torch.device) -> StepFunction:
    """Changes nothing. If it raises, the GPU can still be used. The next call overwrites a step's result."""
    graph = torch.cuda.CUDAGraph()
    pool = torch.cuda.graph_pool_handle()
    stream = torch.cuda.Stream(device)
    # The trial loads the kernels, and finds most of what would spoil a capture.
    with undone(written, device), _on_stream(stream), _refusing_to_wait():
        step()
    try:
        with _on_stream(stream), torch.cuda.graph(graph, pool, stream):
            result = step()
    except Exception:
        leave_pool(torch.cuda.current_device(), pool)
        _end_capture_mode(device)
        raise

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


@contextlib.contextmanager
def _on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """`torch.cuda.graph` does not go back to the first stream after a failure."""
    first = torch.cuda.current_stream(stream.device)
    stream.wait_stream(first)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        first.wait_stream(stream)


@contextlib.contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """An operation that makes the host wait for the GPU raises."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that this mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def _end_capture_mode(device: torch.device) -> None:
    """After a failed capture, torch 2.11's random generator refuses to draw until another has ended."""
    graph = torch.cuda.CUDAGraph()
    with _on_stream(torch.cuda.Stream(device)):
        graph.capture_begin()
        torch.zeros(1, device=device)
        graph.capture_end()
