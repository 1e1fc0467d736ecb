"""Compares a graph's step with the eager one, from the same state and noise, and then undoes both."""

import contextlib
import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sotarl.common.compile.trace import StepFunction

# The share of a tensor's change by which the two steps may differ. A lost write differs by all of it.
TOLERANCE = 0.02
ROUNDING = 4 * torch.finfo(torch.float32).eps
# Each nudge is tried in both directions, so that one of the two tips a near tie.
NUDGES = 3
LEAST_NUDGED_WEIGHT = 0.01
# A graph may differ from the eager step this many times as much as a nudged eager step does.
MARGIN = 3


def find_mismatch(
    eager: StepFunction,
    graph: StepFunction,
    written: list[Tensor],
    weights: Sequence[Tensor],
    device: torch.device,
    nudge: float,
) -> int | None:
    """The place in `written` of a tensor that the graph gets wrong, or `len(written)` for the result.

    Rounding can have a large effect: it tips an argmax, and Adam scales a gradient of pure noise up to a
    whole step. So a difference is excused if the eager step differs from itself as much, after its
    `weights` and its state have moved by the share `nudge`, which must be larger than their rounding.
    """
    expected = _outcome(eager, written, device)
    found = _outcome(graph, written, device)
    if found[-1].shape != expected[-1].shape:
        return len(written)
    gaps = _distances(found, expected)
    del found
    changes = _distances(expected, [*written, torch.zeros_like(expected[-1])])
    suspects = np.flatnonzero(gaps > TOLERANCE * changes).tolist()
    suspects = [index for index in suspects if gaps[index] > ROUNDING * _size(expected[index])]
    for trial in range(2 * NUDGES):
        if not suspects:
            return None
        nudged = _nudged_outcome(eager, written, weights, device, trial // 2, nudge * (-1) ** trial)
        excused = MARGIN * _distances(nudged, expected)
        # A change may be all rounding, as that of a mean that is 0 in theory. Another sum gives any other.
        is_noise = (changes > 0) & (changes <= excused)
        suspects = [index for index in suspects if gaps[index] > excused[index] and not is_noise[index]]
    return suspects[0] if suspects else None


@contextlib.contextmanager
def undone(tensors: Sequence[Tensor], device: torch.device) -> Iterator[None]:
    """Afterwards, these tensors and the global random generators are as they were before."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        for tensor in map(Tensor.detach, tensors):
            restore.callback(tensor.copy_, tensor.clone())
        yield


def _outcome(step: StepFunction, written: list[Tensor], device: torch.device) -> list[Tensor]:
    with undone(written, device):
        result = step().detach()
        return [tensor.clone() for tensor in [*written, result]]


def _nudged_outcome(
    step: StepFunction,
    written: list[Tensor],
    weights: Sequence[Tensor],
    device: torch.device,
    seed: int,
    nudge: float,
) -> list[Tensor]:
    """With the nudges themselves taken out again."""
    # Whole numbers may be counts or choices, which do not round. Nor does float64, to speak of.
    state = [tensor for tensor in written if tensor.dtype == torch.float32]
    scales = {x.data_ptr(): (x, x.where(x != x.round(), 0).nan_to_num(0)) for x in state}
    scales |= {x.data_ptr(): (x.detach(), x.detach().abs().clamp(min=LEAST_NUDGED_WEIGHT)) for x in weights}
    generator = torch.Generator().manual_seed(seed)
    shifts = {}
    with undone([tensor for tensor, _ in scales.values()], device):
        for address, (tensor, scale) in scales.items():
            noise = 2 * torch.rand(tensor.shape, generator=generator) - 1
            shifts[address] = nudge * scale * noise.to(scale)
            tensor.add_(shifts[address])
        outcome = _outcome(step, written, device)
    for tensor, value in zip(written, outcome, strict=False):
        if (shift := shifts.get(tensor.data_ptr())) is not None and shift.shape == value.shape:
            value.sub_(shift)
    return outcome


def _distances(first: list[Tensor], second: list[Tensor]) -> np.ndarray:
    distances = np.array([_distance(left, right) for left, right in zip(first, second, strict=True)])
    for index in np.flatnonzero(~np.isfinite(distances)):
        # Infinities and NaNs agree if they are in the same places.
        distances[index] = _distance(
            *(x[index].double().nan_to_num(1e99, 2e99, -2e99) for x in (first, second))
        )
    return distances


def _distance(first: Tensor, second: Tensor) -> float:
    if first.is_floating_point():
        return torch.dist(first, second.to(first.dtype)).item()
    return torch.count_nonzero(first != second).item() ** 0.5


def _size(tensor: Tensor) -> float:
    """Each number counts as at least 1, as a small one may be what is left of a sum of such numbers."""
    return tensor.nan_to_num(0, 0, 0).abs().clamp(min=1).norm().item() if tensor.is_floating_point() else 0
