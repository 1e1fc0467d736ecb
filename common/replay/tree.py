"""Weights that can be changed, and drawn from in proportion, in O(log n) a row.

The tree is wide and shallow because each level costs a fixed number of tensor operations. A parent is
always recomputed from its children, so rounding errors do not pile up.
"""

import math

import numpy as np
import torch
from torch import Tensor

FANOUT = 16
MAX_TOP_WIDTH = 4096


class WeightTree:
    def __init__(self, size: int, device: torch.device) -> None:
        depth = 0
        while size > MAX_TOP_WIDTH * FANOUT**depth:
            depth += 1
        top_width = math.ceil(size / FANOUT**depth)
        widths = [top_width * FANOUT**level for level in range(depth, -1, -1)]
        # Leaves first. minima[i] holds the smallest positive weight under each node of sums[i + 1].
        self.sums = [torch.zeros(width, dtype=torch.float64, device=device) for width in widths]
        self.minima = [torch.full_like(sums, math.inf) for sums in self.sums[1:]]
        if device.type == "cpu":
            self._host_sums = [sums.numpy() for sums in self.sums]
            self._host_minima = [minima.numpy() for minima in self.minima]

    def get(self, slots: Tensor) -> Tensor:
        return self.sums[0].index_select(0, slots)

    def set(self, slots: Tensor, weights: Tensor) -> None:
        self.sums[0].index_put_((slots,), weights)
        nodes = slots
        for level, minima in enumerate(self.minima):
            nodes = nodes // FANOUT
            children = _children(self.sums[level], nodes)
            self.sums[level + 1].index_put_((nodes,), children.sum(1))
            smallest = _children(self.minima[level - 1], nodes) if level else _ignoring_zeros(children)
            minima.index_put_((nodes,), smallest.amin(1))

    def fill_on_host(self, span: slice, weight: float) -> None:
        """`set` for a run of slots on the CPU, at a fraction of the cost."""
        sums, minima = self._host_sums, self._host_minima
        sums[0][span] = weight
        for level in range(len(minima)):
            span = slice(span.start // FANOUT, (span.stop - 1) // FANOUT + 1)
            children = sums[level].reshape(-1, FANOUT)[span]
            np.add.reduce(children, 1, out=sums[level + 1][span])
            smallest = (
                minima[level - 1].reshape(-1, FANOUT)[span] if level else np.where(children, children, np.inf)
            )
            np.minimum.reduce(smallest, 1, out=minima[level][span])

    def find(self, fractions: Tensor) -> Tensor:
        """The slots at these fractions, in (0, 1], of the total weight. None has weight zero."""
        running = self.sums[-1].cumsum(0)
        mass = fractions * running[-1]
        nodes = torch.searchsorted(running, mass)
        # Measured down from the node's upper end, the mass cannot round into an empty child below it.
        above = running.index_select(0, nodes) - mass
        nodes, above = nodes[:, None], above[:, None]
        for sums in self.sums[-2::-1]:
            running = _children(sums, nodes[:, 0]).cumsum(1)
            mass = (running[:, -1:] - above).clamp(min=torch.finfo(torch.float64).tiny)
            child = torch.searchsorted(running, mass).clamp(max=FANOUT - 1)
            above = running.gather(1, child) - mass
            nodes = child.add(nodes, alpha=FANOUT)
        return nodes[:, 0]

    def total(self) -> Tensor:
        return self.sums[-1].sum()

    def smallest(self) -> Tensor:
        return (self.minima[-1] if self.minima else _ignoring_zeros(self.sums[0])).amin()

    def clear(self) -> None:
        for sums in self.sums:
            sums.zero_()
        for minima in self.minima:
            minima.fill_(math.inf)

    def state(self, filled: int) -> dict[str, Tensor]:
        """The nodes over the first `filled` slots."""
        state = {}
        for level, sums in enumerate(self.sums):
            used = math.ceil(filled / FANOUT**level)
            state[f"sums{level}"] = sums[:used]
            if level:
                state[f"minima{level}"] = self.minima[level - 1][:used]
        return state


def _children(level: Tensor, parents: Tensor) -> Tensor:
    return level.view(-1, FANOUT).index_select(0, parents)


def _ignoring_zeros(weights: Tensor) -> Tensor:
    return torch.threshold(weights, 0.0, math.inf)
