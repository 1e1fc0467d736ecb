"""The agent's tensors, in memory that the learner and its async worker share."""

import itertools

import numpy as np
import torch
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.nn.optim import Optimizer

ALIGNMENT = 64  # Bytes. Each tensor starts at a multiple of it.

# The name, shape and dtype of each shared tensor.
Layout = list[tuple[str, tuple[int, ...], torch.dtype]]


def acting_state(agent: Agent) -> dict[str, Tensor]:
    """Every tensor that `explore` could read: all of the agent's but its optimisers'."""
    optimizers = tuple(f"{name}." for name, module in agent.named_modules() if isinstance(module, Optimizer))
    tensors = itertools.chain(agent.named_parameters(remove_duplicate=False), agent.named_buffers())
    return {name: value.detach() for name, value in tensors if not name.startswith(optimizers)}


def layout_of(state: dict[str, Tensor]) -> Layout:
    return [(name, tuple(value.shape), value.dtype) for name, value in state.items()]


def map_tensors(path: str, layout: Layout) -> dict[str, Tensor]:
    """Tensors whose memory is that file, which grows to fit them. They outlive its removal."""
    sizes = [torch.Size(shape).numel() * dtype.itemsize for _, shape, dtype in layout]
    starts = [0, *itertools.accumulate(size + -size % ALIGNMENT for size in sizes)]
    memory = torch.from_numpy(np.memmap(path, np.uint8, "r+", shape=starts[-1] + ALIGNMENT))
    tensors = {}
    for (name, shape, dtype), start, size in zip(layout, starts[:-1], sizes, strict=True):
        tensors[name] = memory[start : start + size].view(dtype).view(shape)
    return tensors
