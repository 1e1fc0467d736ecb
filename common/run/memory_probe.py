"""Measures the memory of an agent and of one update, on PyTorch's `meta` device, which allocates nothing.

It works in a forked process. Whatever the agent's code prints, caches or draws at random stays there.
"""

import contextlib
import mmap
import multiprocessing.connection
import os
import signal
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import Config
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.loops.choice import loop_type
from sotarl.common.spec import Spec

# After this long, what has been measured so far is used.
MOST_CPU_SECONDS = 5.0
MOST_SECONDS = 20.0
META = torch.device("meta")


class Measured(NamedTuple):
    """In bytes. Where the agent's code cannot run on `meta`, these count only what came before that."""

    networks: int = 0
    update: int = 0


class TensorBytes(TorchDispatchMode):
    """Counts the bytes of the `meta` tensors that are made under it, for as long as they live."""

    def __init__(self, on_growth: Callable[[int], None]) -> None:
        super().__init__()
        self.on_growth = on_growth
        self.total = 0
        self.counted: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not func._schema.returns:  # It works in place. Some of these, as fused Adam, cannot run on `meta`.
            return None
        result = func(*args, **(kwargs or {}))
        # A view, or a tensor changed in place, shares the storage of an argument.
        given = {id(storage) for storage in _meta_storages((args, kwargs))}
        for storage in _meta_storages(result):
            if id(storage) not in given and id(storage) not in self.counted:
                self.counted.add(id(storage))
                self.total += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage), storage.nbytes())
                self.on_growth(self.total)
        return result

    def _release(self, identity: int, size: int) -> None:
        self.counted.discard(identity)
        self.total -= size


class StepRecorder(Compiler):
    """Keeps the steps that a loop asks it to compile. With no collector, those are the loop's updates."""

    def __init__(self, cfg: Config, agent: Agent) -> None:
        super().__init__(cfg, agent)
        self.recorded: list[Callable[[], Tensor]] = []

    def __call__(self, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        self.recorded.append(step)
        return step


def measure(
    agent_type: type[Agent], cfg: Config, spec: Spec, dataset: Dataset | None, enough: int
) -> Measured:
    """Does not go on to the update if the networks alone take more than `enough` bytes."""
    if not hasattr(os, "fork"):
        return Measured()
    # Shared with the child, so that its results survive when it fails or is ended.
    peaks = np.frombuffer(mmap.mmap(-1, 16), np.float64)
    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, writer:
        try:
            with warnings.catch_warnings(action="ignore"):  # Python warns of a fork beside other threads.
                child = os.fork()
        except OSError:
            return Measured()
        if child == 0:
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, MOST_CPU_SECONDS)  # Its signal ends the process.
                _silence_output()
                torch.set_num_threads(1)  # A pool of threads does not survive a fork.
                with without_autocast():
                    measure_here(agent_type, cfg, spec, dataset, enough, peaks)
            finally:
                os._exit(0)
        try:
            writer.close()
            reader.poll(MOST_SECONDS)  # The pipe closes when the child ends.
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return Measured(int(peaks[0]), int(peaks[1]))


@contextlib.contextmanager
def without_autocast() -> Iterator[None]:
    """PyTorch has no autocast for `meta`, and raises an error even where code only turns it off."""
    with (
        mock.patch("torch.autocast", lambda *args, **kwargs: contextlib.nullcontext()),
        mock.patch("torch.is_autocast_enabled", lambda *args: False),
    ):
        yield


def _silence_output() -> None:
    nowhere = Path(os.devnull).open("w")  # noqa: SIM115
    os.dup2(nowhere.fileno(), 1)
    os.dup2(nowhere.fileno(), 2)
    sys.stdout = nowhere
    sys.stderr = nowhere


def measure_here(
    agent_type: type[Agent], cfg: Config, spec: Spec, dataset: Dataset | None, enough: int, peaks: np.ndarray
) -> None:
    """Writes the two sizes of `Measured` into `peaks`, as they grow."""

    def note_networks(total: int) -> None:
        peaks[0] = max(peaks[0], total)

    def note_update(total: int) -> None:
        peaks[1] = max(peaks[1], total)

    with TensorBytes(note_networks) as networks, META:
        agent = agent_type(cfg, spec).to(META).eval()
    peaks[0] = networks.total
    if networks.total > enough:
        return
    cfg = cfg.model_copy(update={"device": "meta"})
    if cfg.samples_on_host:
        on_meta = {"scratch_dir": None, "device": None}
        replay_buffer = cfg.replay_buffer.model_copy(update=on_meta)  # type: ignore[attr-defined]
        cfg = cfg.model_copy(update={"replay_buffer": replay_buffer})
    recorder = StepRecorder(cfg, agent)
    # The loop's buffer, rollout or dataset is left out of the count, as its size follows from its shapes.
    with TensorBytes(lambda total: None):
        loop_type(agent_type)(cfg, agent, recorder, None, dataset)
    with TensorBytes(note_update):
        for step in recorder.recorded:
            step()


def _meta_storages(values: Any) -> list[torch.UntypedStorage]:
    tensors = [value for value in tree_leaves(values) if isinstance(value, Tensor)]
    return [tensor.untyped_storage() for tensor in tensors if tensor.is_meta]
