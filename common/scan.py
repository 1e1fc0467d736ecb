"""The backward recurrence behind GAE, TD(1) and TD(lambda), in memory linear in the number of steps.

Each of them solves x[t] = term[t] + decay[t] * x[t + 1] within an episode. Doubling the reach of every
step at each pass solves it in log2(T) passes over the whole batch, with no loop over time.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

Rate = float | Tensor


def lambda_trace(
    gamma: Rate,
    lmbda: Rate,
    value: Tensor | None,
    next_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor,
    dim: int,
) -> Tensor:
    """The GAE advantage along `dim`, or the TD(lambda) return when `value` is None."""
    inputs = (gamma, lmbda, value, next_value, reward, done, terminated)
    if not torch.compiler.is_compiling() and reward.numel() > 0 and all(map(_fits_numpy, inputs)):
        arrays: list[Any] = [x.numpy() if isinstance(x, Tensor) else x for x in inputs]
        with np.errstate(all="ignore"):
            trace = _multiplying_trace(dim, *arrays)
        if np.isfinite(trace).all():
            return torch.from_numpy(trace)
    return _masking_trace(dim, *inputs)


def _fits_numpy(x: Rate | None) -> bool:
    if not isinstance(x, Tensor):
        return True
    under_vmap = torch._C._functorch.is_functorch_wrapped_tensor(x)
    return type(x) is Tensor and x.is_cpu and not x.requires_grad and not under_vmap


def _multiplying_trace(
    dim: int,
    gamma: float | np.ndarray,
    lmbda: float | np.ndarray,
    value: np.ndarray | None,
    next_value: np.ndarray,
    reward: np.ndarray,
    done: np.ndarray,
    terminated: np.ndarray,
) -> np.ndarray:
    """The quick way on a CPU. It cuts episodes by multiplying by zero, so it is right only if finite."""
    decay = (~done).astype(reward.dtype, order="C")
    decay *= gamma * lmbda
    decay.swapaxes(0, dim)[-1] = 0
    trace = (~terminated).astype(reward.dtype, order="C")
    trace *= next_value
    trace *= gamma - decay if value is None else gamma
    trace += reward
    if value is not None:
        trace -= value

    # No decay links one row of the batch to the next, so the batch is scanned as one contiguous line.
    line = trace.reshape(-1)
    decay = decay.reshape(-1)
    spare = np.empty_like(decay)
    reach = math.prod(trace.shape[dim + 1 :])
    row_length = reach * trace.shape[dim]
    while reach < row_length:
        linked = len(line) - reach
        line[:linked] += np.multiply(decay[:linked], line[reach:], out=spare[:linked])
        if 2 * reach >= row_length:
            break
        linked -= reach
        np.multiply(decay[:linked], decay[reach : reach + linked], out=spare[:linked])
        decay, spare = spare, decay
        reach *= 2
        # Stop once the longest episode is covered. Looking at a few steps first is usually enough.
        if not np.count_nonzero(decay[:64]) and not (decay[:linked] != 0).any():
            break
    return trace


def _masking_trace(
    dim: int,
    gamma: Rate,
    lmbda: Rate,
    value: Tensor | None,
    next_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor,
) -> Tensor:
    """The general way: differentiable, free of host reads, and no NaN crosses an episode's end."""
    steps = reward.shape[dim]
    if steps == 0:
        return reward.clone()
    decay = gamma * lmbda
    linked = ~done & _ahead(torch.ones_like(done), 1, dim)
    next_value = torch.where(terminated, 0, next_value)
    if value is None:
        trace = reward + torch.where(linked, (gamma - decay) * next_value, gamma * next_value)
    else:
        trace = reward + gamma * next_value - value

    reach = 1
    while reach < steps:
        trace = trace + torch.where(linked, decay * _ahead(trace, reach, dim), 0)
        linked = linked & _ahead(linked, reach, dim)
        if isinstance(decay, Tensor) and decay.ndim > 0:
            decay = decay * _ahead(decay.expand_as(trace), reach, dim)
        else:
            decay = decay * decay
        reach *= 2
    return trace


def _ahead(x: Tensor, steps: int, dim: int) -> Tensor:
    """x[t + steps] along `dim`, and zero past the end."""
    later = x.narrow(dim, steps, x.shape[dim] - steps)
    return torch.cat([later, torch.zeros_like(x.narrow(dim, 0, steps))], dim)


def fixed_rate_return(
    gamma: Rate, lmbda: Rate, next_value: Tensor, reward: Tensor, done: Tensor, terminated: Tensor, dim: int
) -> Tensor:
    """The TD(lambda) return where each step applies its own rates to its whole future.

    Steps share no partial sums, so this takes quadratic time, though still linear memory.
    """
    next_value = torch.where(terminated, 0, next_value)
    returns = torch.zeros_like(reward)
    last = reward.shape[dim] - 1
    time = torch.arange(last + 1, device=reward.device).view(-1, *[1] * (reward.ndim - dim - 1))
    for step in range(last, -1, -1):
        bootstrap = next_value.narrow(dim, step, 1)
        future = bootstrap if step == last else torch.where(done.narrow(dim, step, 1), bootstrap, returns)
        longer = reward.narrow(dim, step, 1) + gamma * ((1 - lmbda) * bootstrap + lmbda * future)
        returns = torch.where(time <= step, longer, returns)
    return returns
