"""Ways to choose slots. All state is in tensors that change in place, so each compiles once."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.arrays import Array, InPlaceTensor, arange, cast, in_library_of, library
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.rng import RandomStream
from sotarl.common.replay.tree import WeightTree


class UniformSampler:
    def __init__(self, ring: Ring, random: RandomStream, may_drop_rows: bool) -> None:
        self._ring = ring
        self._random = random
        self._may_drop_rows = may_drop_rows

    def draw(self, count: int) -> Array:
        drawn = self._random.integers(count) % self._ring.length()
        # Unless rows are dropped early, the filled slots are exactly the first `length`.
        return self._ring.slots_by_age(drawn) if self._may_drop_rows else drawn

    def added(self, count: int) -> None:
        """A uniform draw needs no record of new rows."""

    def state(self, filled: int) -> list[Tensor]:
        return []


class EpochSampler:
    """Without replacement: walks through a shuffle of the rows, and reshuffles when they change or run out.

    The shuffle is computed, not stored: each round pairs up the rows at random, and swaps about half of
    the pairs. So a draw has fixed shapes, and a cost that does not depend on the number of rows.
    """

    ROUNDS = 16
    PRIME = 2**31 - 1

    def __init__(self, ring: Ring, random: RandomStream) -> None:
        self._ring = ring
        self._random = random
        self._keys = InPlaceTensor(torch.zeros(3, self.ROUNDS, dtype=torch.int64, device=ring.device))
        self._taken = InPlaceTensor(torch.tensor(ring.size, device=ring.device))

    def draw(self, count: int) -> Array:
        length = self._ring.length()
        keys = self._keys()
        taken = self._taken()
        _require(length >= count, f"The replay buffer has too few rows to draw {count} without replacement.")
        xp = library(length)
        exhausted = taken + count > length
        fresh_keys = self._random.integers(3 * self.ROUNDS).reshape(3, -1) % self.PRIME
        keys[...] = xp.where(exhausted, fresh_keys, keys)
        taken[...] = xp.where(exhausted, 0, taken) + count
        ages = taken + arange(-count, 0, taken)
        for pivot, scale, offset in zip(keys[0], keys[1], keys[2], strict=True):
            partners = (pivot - ages) % length
            swap = (xp.maximum(ages, partners) * scale + offset) % self.PRIME > self.PRIME // 2
            ages = xp.where(swap, partners, ages)
        return self._ring.slots_by_age(ages)

    def reshuffle(self) -> None:
        self._taken()[...] = self._ring.size

    def added(self, count: int) -> None:
        self.reshuffle()

    def state(self, filled: int) -> list[Tensor]:
        return [self._keys.tensor, self._taken.tensor]


class WeightedSampler:
    """Draws in proportion to priority ** alpha. A slot that must not be drawn has weight zero."""

    def __init__(self, ring: Ring, random: RandomStream, alpha: float, eps: float) -> None:
        self._ring = ring
        self._random = random
        self._alpha = alpha
        self._eps = eps
        self.tree = WeightTree(ring.size, ring.device)
        # Not 0-d, which torch.compile would take for a Python float and trace twice.
        self._largest = InPlaceTensor(torch.ones(1, dtype=torch.float64, device=ring.device))

    def draw_weighted(self, count: int, steps: int | None) -> tuple[Array, Array]:
        """Slots, or those that start slices of `steps`. Then each one's probability over the lowest."""
        if steps:
            has_slice = self.tree.total() > 0
            _require(has_slice, f"No episode in the replay buffer has slice_length={steps} steps.")
        return self.tree.find(self._random.fractions(count))

    def update(self, index: Tensor, priority: Tensor) -> None:
        largest = self._largest()
        xp = library(largest)
        slots = in_library_of(index, largest)
        priorities = abs(cast(in_library_of(priority, largest), "float64"))
        if self._ring.on_host() and np.count_nonzero(slots // self._ring.size):
            raise UserError("An index lies outside the replay buffer. Pass a batch's 'index'.")
        old = self.tree.get(slots)
        new = (priorities + self._eps) ** self._alpha
        # A NaN would spoil every later draw, and a row dropped since it was sampled must stay out.
        new = xp.where((new < math.inf) & (old > 0), new, old)
        largest[...] = xp.maximum(largest, new.max())
        self.tree.set(slots, new)

    def added(self, count: int) -> None:
        self.tree.set(self._ring.newest(count) % self._ring.size, self._largest())

    def added_to_slices(self, count: int, ends_episode: Callable[[Array], Array], steps: int) -> None:
        """Let a slice start `steps - 1` steps before each new row, unless an episode ends on the way."""
        ring = self._ring
        envs = self._ring.num_envs
        largest = self._largest()
        # The new rows cannot start a slice until their later steps have come.
        self.tree.set(ring.newest(count) % ring.size, largest * 0)
        starts = min(count, ring.size - (steps - 1) * envs)
        whole_steps = math.ceil(starts / envs)
        positions = ring.newest((whole_steps + steps - 1) * envs)
        ends = ends_episode(positions % ring.size).reshape(-1, envs) * 1
        ends_before = ends.cumsum(0) - ends
        # A slice lies in one episode if as many episodes have ended before its last step as before its first.
        in_one_episode = (ends_before[steps - 1 :] == ends_before[:whole_steps]).flatten()[-starts:]
        positions = positions[: whole_steps * envs][-starts:]
        can_start = in_one_episode & (positions >= ring.oldest())
        self.tree.set(positions % ring.size, largest * can_start)

    def dropped(self, slots: Array, is_dropped: Array) -> None:
        self.tree.set(slots, self.tree.get(slots) * ~is_dropped)

    def state(self, filled: int) -> list[Tensor]:
        return [self._largest.tensor, *self.tree.state(filled)]


Sampler = UniformSampler | EpochSampler | WeightedSampler


def _require(condition: Array, problem: str) -> None:
    message = f"{problem} Extend it first, or ask for less."
    if isinstance(condition, Tensor) and condition.is_meta:
        return
    on_gpu = isinstance(condition, Tensor) and condition.is_cuda
    # A capture forbids waiting for the GPU, and so does the trial before it.
    must_not_wait = on_gpu and (torch.cuda.is_current_stream_capturing() or torch.cuda.get_sync_debug_mode())
    if torch.compiler.is_compiling() or must_not_wait:
        torch._assert_async(condition, message)
    elif not condition:
        raise UserError(message)
