"""Weights that can be changed, and drawn from in proportion, in O(log n) a row.

The tree is wide and shallow because each level costs a fixed number of array operations. A parent is
always recomputed from its children, so rounding errors do not pile up.
"""

import math

import torch
from torch import Tensor

from sotarl.common.replay.arrays import Array, Cell, arange, library, take

FANOUT = 16
MAX_TOP_WIDTH = 4096
TINY = 1e-300


class WeightTree:
    def __init__(self, size: int, device: torch.device) -> None:
        depth = 0
        while size > MAX_TOP_WIDTH * FANOUT**depth:
            depth += 1
        top_width = math.ceil(size / FANOUT**depth)
        widths = [top_width * FANOUT**level for level in range(depth, -1, -1)]
        # Leaves first. minima[i] holds the smallest positive weight under each node of sums[i + 1].
        self._sums = [Cell(torch.zeros(width, dtype=torch.float64, device=device)) for width in widths]
        self._minima = [Cell(torch.full_like(sums.tensor, math.inf)) for sums in self._sums[1:]]

    def get(self, slots: Array) -> Array:
        return take(self._sums[0](), slots)

    def set(self, slots: Array, weights: Array) -> None:
        self._sums[0]()[slots] = weights
        nodes = slots
        for level, minima in enumerate(self._minima):
            nodes = nodes // FANOUT
            children = _children(self._sums[level], nodes)
            self._sums[level + 1]()[nodes] = children.sum(1)
            smallest = _children(self._minima[level - 1], nodes) if level else _ignoring_zeros(children)
            minima()[nodes] = library(slots).amin(smallest, 1)

    def find(self, fractions: Array) -> Array:
        """The slots at these fractions, in (0, 1], of the total weight. None has weight zero."""
        running = self._sums[-1]().cumsum(0)
        mass = fractions * running[-1]
        nodes = library(mass).searchsorted(running, mass)
        # Measured down from its node's upper end, the mass cannot round past the last filled child.
        above = take(running, nodes) - mass
        draws = arange(0, len(nodes), nodes)
        for sums in self._sums[-2::-1]:
            running = _children(sums, nodes).cumsum(1)
            mass = running[:, -1] - above
            mass = library(mass).where(mass > 0, mass, TINY)
            child = (running[:, :-1] < mass[:, None]).sum(1)
            above = running[draws, child] - mass
            nodes = nodes * FANOUT + child
        return nodes

    def total(self) -> Array:
        return self._sums[-1]().sum()

    def smallest(self) -> Array:
        return (self._minima[-1]() if self._minima else _ignoring_zeros(self._sums[0]())).min()

    def clear(self) -> None:
        for sums in self._sums:
            sums.tensor.zero_()
        for minima in self._minima:
            minima.tensor.fill_(math.inf)

    def state(self, filled: int) -> list[Tensor]:
        """The nodes over the first `filled` slots."""
        levels = [*enumerate(self._sums), *enumerate(self._minima, 1)]
        return [nodes.tensor[: math.ceil(filled / FANOUT**level)] for level, nodes in levels]


def _children(level: Cell, parents: Array) -> Array:
    return take(level().reshape(-1, FANOUT), parents)


def _ignoring_zeros(weights: Array) -> Array:
    return library(weights).where(weights > 0, weights, math.inf)
