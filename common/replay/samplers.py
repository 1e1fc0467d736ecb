"""Ways to choose slots. All state is in tensors that change in place, so each compiles once."""

import torch
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.replay.ring import Ring
from sotarl.common.replay.rng import RandomStream
from sotarl.common.replay.tree import WeightTree


class UniformSampler:
    def __init__(self, ring: Ring, random: RandomStream, may_drop_rows: bool) -> None:
        self._ring, self._random, self._may_drop_rows = ring, random, may_drop_rows

    def draw(self, count: int) -> Tensor:
        drawn = self._random.integers(count).remainder(self._ring.length)
        # Unless rows are dropped early, the filled slots are exactly the first `length`.
        return self._ring.slots_by_age(drawn) if self._may_drop_rows else drawn

    def added(self, count: int) -> None:
        """A uniform draw needs no record of new rows."""

    def state(self, filled: int) -> dict[str, Tensor]:
        return {}


class EpochSampler:
    """Without replacement: walks through a shuffle of the rows, and reshuffles when they change or run out.

    The shuffle is computed, not stored (swap-or-not: Hoang, Morris and Rogaway, 2012), so a draw has fixed
    shapes and a cost that does not depend on the number of rows.
    """

    ROUNDS = 16
    PRIME = 2**31 - 1

    def __init__(self, ring: Ring, random: RandomStream) -> None:
        self._ring, self._random = ring, random
        self._keys = torch.zeros(self.ROUNDS, 3, dtype=torch.int64, device=ring.device)
        self._taken = torch.tensor(ring.size, device=ring.device)

    def draw(self, count: int) -> Tensor:
        length = self._ring.length
        _require(length >= count, f"The replay buffer has too few rows to draw {count} without replacement.")
        exhausted = self._taken + count > length
        fresh_keys = self._random.integers(self._keys.numel()).view_as(self._keys) % self.PRIME
        self._keys.copy_(torch.where(exhausted, fresh_keys, self._keys))
        self._taken.copy_(torch.where(exhausted, 0, self._taken) + count)
        ages = self._taken + torch.arange(-count, 0, device=length.device)
        for keys in self._keys.unbind():
            pivot, scale, offset = keys.unbind()
            partners = (pivot - ages) % length
            swap = (torch.maximum(ages, partners) * scale + offset) % self.PRIME > self.PRIME // 2
            ages = torch.where(swap, partners, ages)
        return self._ring.slots_by_age(ages)

    def reshuffle(self) -> None:
        self._taken.fill_(self._ring.size)

    def added(self, count: int) -> None:
        self.reshuffle()

    def state(self, filled: int) -> dict[str, Tensor]:
        return {"shuffle_keys": self._keys, "taken": self._taken}


class WeightedSampler:
    """Draws in proportion to priority ** alpha. A slot that must not be drawn has weight zero."""

    def __init__(self, ring: Ring, random: RandomStream, alpha: float, eps: float) -> None:
        self._ring, self._random, self._alpha, self._eps = ring, random, alpha, eps
        self.tree = WeightTree(ring.size, ring.device)
        self._largest = torch.ones((), dtype=torch.float64, device=ring.device)

    def draw(self, count: int) -> Tensor:
        return self.tree.find(self._random.fractions(count))

    def draw_slices(self, count: int, steps: int) -> Tensor:
        _require(self.tree.total() > 0, f"No episode in the replay buffer has slice_length={steps} steps.")
        return self._ring.following(self.draw(count), steps)

    def importance(self, slots: Tensor, beta: Tensor) -> Tensor:
        return (self.tree.smallest() / self.tree.get(slots)).pow(beta).float()

    def update(self, slots: Tensor, priorities: Tensor) -> None:
        old = self.tree.get(slots)
        new = (priorities.double().abs() + self._eps).pow(self._alpha)
        # A NaN would spoil every later draw, and a row dropped since it was sampled must stay out.
        new = torch.where((new < torch.inf) & (old > 0), new, old)
        self._largest.copy_(torch.maximum(self._largest, new.amax()))
        self.tree.set(slots, new)

    def added(self, count: int) -> None:
        span = self._ring.newest_span(count)
        if span is not None:
            self.tree.fill_on_host(span, self._largest.item())
        else:
            self.tree.set(self._ring.newest(count) % self._ring.size, self._largest.expand(count))

    def added_to_slices(self, count: int, done: Tensor, steps: int) -> None:
        """Let a slice start `steps - 1` steps before each new row, unless an episode ends on the way."""
        ring, envs = self._ring, self._ring.num_envs
        self.tree.set(ring.newest(count) % ring.size, self._largest.new_zeros(count))
        starts = min(count, ring.size - (steps - 1) * envs)
        whole_steps = -(-starts // envs)
        positions = ring.newest((whole_steps + steps - 1) * envs)
        ends = done[positions % ring.size].view(-1, envs).long()
        ends_before = ends.cumsum(0) - ends
        unbroken = (ends_before[steps - 1 :] == ends_before[:whole_steps]).flatten()[-starts:]
        positions = positions[: whole_steps * envs][-starts:]
        self.tree.set(positions % ring.size, self._largest * (unbroken & (positions >= ring.oldest())))

    def dropped(self, slots: Tensor, is_dropped: Tensor) -> None:
        self.tree.set(slots, self.tree.get(slots) * ~is_dropped)

    def state(self, filled: int) -> dict[str, Tensor]:
        return {"largest_weight": self._largest, **self.tree.state(filled)}


def _require(condition: Tensor, problem: str) -> None:
    message = f"{problem} Extend it first, or ask for less."
    if torch.compiler.is_compiling():
        torch._assert_async(condition, message)
    elif not condition:
        raise UserError(message)
