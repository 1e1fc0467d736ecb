"""The processes that train one run together, and what they exchange. Most runs have one."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")

# The process group of the run that is training. A graph's operation can take only tensors.
_groups: list[Any] = []
# A quicker way to sum a tensor over its ranks, if it has one. It may decline, by giving None.
_shortcuts: list[Callable[[Tensor], Tensor | None]] = []


class LostRankError(RuntimeError):
    """Another rank has ended, or cannot be reached."""


@dataclass
class Ranks:
    """Every rank must make the same calls in the same order. Alone, each call returns what it was given."""

    index: int = 0
    count: int = 1
    # Its place among the ranks of this machine.
    local_index: int = 0
    # Each `mean` reads and writes this, so that a compiler cannot change their order.
    order: Tensor = field(default_factory=lambda: torch.zeros(1), repr=False)

    @property
    def is_first(self) -> bool:
        """The first rank evaluates, logs and prints for all."""
        return self.index == 0

    def mean(self, values: Tensor) -> Tensor:
        """The mean of each rank's `values`. It may be part of a graph, and takes no gradient."""
        if self.count == 1:
            return values
        mean = _mean_over_ranks(values.detach(), self.order)
        self.order.copy_(mean.flatten()[:1])
        return mean

    def largest(self, value: Tensor) -> Tensor:
        """The largest of the ranks' scalars. Like `mean`, it may be part of a graph."""
        if self.count == 1:
            return value
        is_own = torch.arange(self.count, device=value.device) == self.index
        return self.mean(is_own * value * self.count).max()

    def mean_of_each(self, tensors: list[Tensor]) -> list[Tensor]:
        """`mean` for each tensor, in one exchange."""
        if self.count == 1:
            return tensors
        flat = self.mean(torch.cat([tensor.flatten() for tensor in tensors]))
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]

    def mean_and_std(self, values: Tensor, correction: int = 1) -> tuple[Tensor, Tensor]:
        """Of all the ranks' `values` together, as if they were one batch."""
        if self.count == 1:
            return values.mean(), values.std(correction=correction)
        precise = values.double()
        mean, mean_square = self.mean(torch.stack([precise.mean(), precise.square().mean()]))
        size = self.count * values.numel()
        variance = (mean_square - mean.square()).clamp(min=0) * size / (size - correction)
        return mean.to(values.dtype), variance.sqrt().to(values.dtype)

    def gather(self, value: Value) -> list[Value]:
        """Each rank's value, in their order."""
        values = [value] * self.count
        if self.count > 1:
            _exchange(distributed.all_gather_object, values, value)
        return values

    def from_first(self, value: Value) -> Value:
        values = [value]
        if self.count > 1:
            _exchange(distributed.broadcast_object_list, values, 0)
        return values[0]

    def wait_for_all(self) -> None:
        self.gather(None)


def use_group(group: Any, shortcut: Callable[[Tensor], Tensor | None] | None = None) -> None:
    """Sets the process group that exchanges go through, or None."""
    _groups[:] = [] if group is None else [group]
    _shortcuts[:] = [] if shortcut is None else [shortcut]


@contextlib.contextmanager
def without_exchanges() -> Iterator[None]:
    """Inside, each mean is this rank's own value. So a rank can try a step that the others do not run."""
    _shortcuts.insert(0, lambda values: values.contiguous() * _groups[0].size())
    try:
        yield
    finally:
        del _shortcuts[0]


def has_group() -> bool:
    return bool(_groups)


def _exchange(collective: Any, *arguments: Any) -> None:
    try:
        collective(*arguments, group=_groups[0])
    except RuntimeError as error:
        raise LostRankError(str(error)) from None


@torch.library.custom_op("sotarl::mean_over_ranks", mutates_args=())
def _mean_over_ranks(values: Tensor, order: Tensor) -> Tensor:
    total = _shortcuts[0](values) if _shortcuts else None
    if total is None:
        total = values.clone(memory_format=torch.contiguous_format)
        _exchange(distributed.all_reduce, total)
    return total.div_(_groups[0].size())


_mean_over_ranks.register_fake(lambda values, order: values.new_empty(values.shape))
