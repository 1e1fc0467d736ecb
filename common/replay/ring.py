"""Which slots of the buffer hold rows.

Rows are numbered by position in the order written, one step of every env after another, so the same
env's next step is `num_envs` positions on. Position p lives in slot p % size.
"""

import torch
from torch import Tensor

from sotarl.common.replay.arrays import Array, InPlaceTensor, arange


class Ring:
    def __init__(self, size: int, num_envs: int, device: torch.device) -> None:
        self.size = size
        self.num_envs = num_envs
        self.device = device
        self.written = InPlaceTensor(torch.zeros((), dtype=torch.int64, device=device))
        self.length = InPlaceTensor(torch.zeros((), dtype=torch.int64, device=device))

    def on_host(self) -> bool:
        """Whether this call runs on NumPy, and so may read values for free."""
        return not isinstance(self.written(), Tensor)

    def advance(self, count: int) -> None:
        written = self.written()
        length = self.length()
        if isinstance(written, Tensor):
            written.add_(count)
            length.copy_((length + count).clamp(max=self.size))
        else:
            written[()] = written.item() + count
            length[()] = min(length.item() + count, self.size)

    def oldest(self) -> Array:
        return self.written() - self.length()

    def newest(self, count: int) -> Array:
        """The positions of the last `count` rows written."""
        written = self.written()
        return written + arange(-count, 0, written)

    def span(self, count: int, back: int = 0) -> slice | None:
        """`count` slots from `back` rows before the next, if this call runs on NumPy and they do not wrap."""
        written = self.written()
        if isinstance(written, Tensor):
            return None
        start = (written.item() - back) % self.size
        return slice(start, start + count) if start + count <= self.size else None

    def slots_by_age(self, ages: Array) -> Array:
        """The slots of the rows written `ages` after the oldest."""
        return (self.oldest() + ages) % self.size

    def following(self, slots: Array, steps: int) -> Array:
        """[len(slots), steps]: each slot, then the slots of the same env's next steps."""
        return (slots[:, None] + self.num_envs * arange(0, steps, slots)) % self.size

    def steps_after(self, slots: Array) -> Array:
        """How many later steps of the same env have been written."""
        return (self.written() - 1 - slots) % self.size // self.num_envs

    def state(self) -> list[Tensor]:
        return [self.written.tensor, self.length.tensor]
