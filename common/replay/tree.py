"""Weights that can be changed, and drawn from in proportion, in O(log n) a row.

The tree is wide and shallow because each level costs a fixed number of array operations. A parent is
always recomputed from its children, so rounding errors do not pile up.
"""

import math

import numpy as np
import torch
from torch import Tensor

from sotarl.common.replay.arrays import Array, InPlaceTensor, arange, in_library_of, library, take

FANOUT = 16
MAX_TOP_WIDTH = 4096
_TRIANGLE = np.tri(FANOUT)


class WeightTree:
    def __init__(self, size: int, device: torch.device) -> None:
        depth = 0
        while size > MAX_TOP_WIDTH * FANOUT**depth:
            depth += 1
        top_width = math.ceil(size / FANOUT**depth)
        widths = [top_width * FANOUT**level for level in range(depth, -1, -1)]
        # Leaves first. minima[i] holds the smallest positive weight under each node of sums[i + 1].
        self._sums = [
            InPlaceTensor(torch.zeros(width, dtype=torch.float64, device=device)) for width in widths
        ]
        self._minima = [InPlaceTensor(torch.full_like(sums.tensor, math.inf)) for sums in self._sums[1:]]

    def get(self, slots: Array) -> Array:
        return take(self._sums[0](), slots)

    def set(self, slots: Array, weights: Array) -> None:
        self._sums[0]()[slots] = weights
        nodes = slots
        for level, minima in enumerate(self._minima):
            nodes = nodes // FANOUT
            children = _children(self._sums[level], nodes)
            self._sums[level + 1]()[nodes] = _row_sums(children)
            smallest = _ignoring_zeros(children) if level == 0 else _children(self._minima[level - 1], nodes)
            minima()[nodes] = _row_minima(smallest)

    def find(self, fractions: Array) -> tuple[Array, Array]:
        """The slots at these fractions, in (0, 1], of the total weight, and their weights over the smallest.

        Every read of the tree feeds the slots. Otherwise the compiler may put a read off until after the
        `set` that follows, and copy the whole tree to keep the old values.
        """
        xp = library(fractions)
        top = self._sums[-1]()
        top_minima = self._minima[-1]() if self._minima else _ignoring_zeros(top)
        smallest = top_minima.min()
        running = in_library_of(self._sums[-1].tensor.cumsum(0), top)  # torch's cumsum is faster.
        # Raising the mass to this changes no choice, but keeps it off leading empty nodes.
        floor = smallest / 2
        mass = xp.maximum(fractions * running[-1], floor)
        nodes = xp.searchsorted(running, mass)
        if not self._minima:
            return nodes, take(top, nodes) / smallest
        draws = arange(0, len(nodes), nodes)
        upper_end = take(running, nodes)
        for sums in self._sums[-2::-1]:
            children = _children(sums, nodes)
            running = _running_sums(children)
            # Measured down from its node's upper end, the mass cannot round past the last filled child.
            mass = xp.maximum(running[-1] - (upper_end - mass), floor)
            child = (running[:-1] < mass).sum(0)
            nodes = nodes * FANOUT + child
            upper_end = running[child, draws]
        return nodes, children[draws, child] / smallest

    def total(self) -> Array:
        return self._sums[-1]().sum()

    def clear(self) -> None:
        for sums in self._sums:
            sums.tensor.zero_()
        for minima in self._minima:
            minima.tensor.fill_(math.inf)

    def state(self, filled: int) -> list[Tensor]:
        """The nodes over the first `filled` slots."""
        levels = [*enumerate(self._sums), *enumerate(self._minima, 1)]
        return [nodes.tensor[: math.ceil(filled / FANOUT**level)] for level, nodes in levels]


def _children(level: InPlaceTensor, parents: Array) -> Array:
    return take(level().reshape(-1, FANOUT), parents)


def _ignoring_zeros(weights: Array) -> Array:
    return library(weights).where(weights > 0, weights, math.inf)


# NumPy reduces short rows slowly. The forms below take a third of the time of its cumsum, sum and min.


def _running_sums(rows: Array) -> Array:
    """One column for each row."""
    return rows.cumsum(1).T if isinstance(rows, Tensor) else _TRIANGLE.dot(rows.T)


def _row_sums(rows: Array) -> Array:
    return rows.sum(1) if isinstance(rows, Tensor) else rows.dot(_TRIANGLE[-1])


def _row_minima(rows: Array) -> Array:
    return rows.amin(1) if isinstance(rows, Tensor) else rows[np.arange(len(rows)), rows.argmin(1)]
