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
from tensordict import TensorDict
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sotarl.common.agent import Agent, OffPolicyAgent, OnPolicyAgent
from sotarl.common.batches.episodes import EpisodeWindows
from sotarl.common.batches.sequences import SequenceReplay
from sotarl.common.batches.transitions import DatasetTransitions, TransitionReplay
from sotarl.common.config import Config
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.spec import Spec, empty_transitions

# After this long, what has been measured so far is used.
MOST_SECONDS = 5.0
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
                _silence_output()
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
    def note_networks(total: int) -> None:
        peaks[0] = max(peaks[0], total)

    def note_update(total: int) -> None:
        peaks[1] = max(peaks[1], total)

    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    with TensorBytes(note_networks) as networks, META:
        agent = agent_type(cfg, spec).to(META).train()
    peaks[0] = networks.total
    if networks.total > enough:
        return
    if isinstance(agent, OnPolicyAgent):
        with TensorBytes(note_update):
            _learn_from_rollout(agent, cfg)
    elif isinstance(agent, OffPolicyAgent):
        batches = _make_batches(agent, cfg, dataset)
        with TensorBytes(note_update):
            _learn_from_batch(agent, batches.sample())


def _make_batches(agent: OffPolicyAgent, cfg: Any, dataset: Any) -> Any:
    if agent.learns_from == "episodes":
        return EpisodeWindows(cfg, agent, dataset)
    if not cfg.collects:
        return DatasetTransitions(cfg, agent, dataset)
    if cfg.samples_from_disk:
        in_memory = cfg.replay_buffer.model_copy(update={"scratch_dir": None})
        cfg = cfg.model_copy(update={"replay_buffer": in_memory})
    return (SequenceReplay if agent.learns_from == "sequences" else TransitionReplay)(cfg, agent)


def _learn_from_batch(agent: OffPolicyAgent, batch: TensorDict) -> None:
    agent.update(batch)
    if agent.delay is not None:
        agent.delayed_update(batch)
    for stage in agent.stages[1:]:
        getattr(agent, f"update_{stage}")()


def _learn_from_rollout(agent: OnPolicyAgent, cfg: Any) -> None:
    frames = cfg.collector.frames_per_batch
    shape = (cfg.env_count, frames // cfg.env_count)
    rollout = TensorDict(batch_size=shape)
    for key, array in empty_transitions(agent.spec, 0, 0).items():
        # Expanded, because the rollout's own bytes are counted apart.
        one_step = torch.empty(array.shape[2:], dtype=torch.from_numpy(array).dtype, device=META)
        rollout[key] = one_step.expand(*shape, *one_step.shape)
    with torch.no_grad():
        rollout["observation"] = agent.normalizer(rollout["observation"])
        rollout["next", "observation"] = agent.normalizer(rollout["next", "observation"])
        targets = agent.targets(rollout)
    _, minibatches = cfg.passes
    rows = rollout.select("observation", "action").update(targets).reshape(-1)
    agent.update(rows[: frames // minibatches])


def _meta_storages(values: Any) -> list[torch.UntypedStorage]:
    tensors = [value for value in tree_leaves(values) if isinstance(value, Tensor)]
    return [tensor.untyped_storage() for tensor in tensors if tensor.is_meta]
