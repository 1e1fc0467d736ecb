"""Which slots of the buffer hold rows.

Rows are numbered by position in the order written, one step of every env after another, so the same
env's next step is `num_envs` positions on. Position p lives in slot p % size.
"""

import torch
from torch import Tensor


class Ring:
    def __init__(self, size: int, num_envs: int, device: torch.device) -> None:
        self.size = size
        self.num_envs = num_envs
        self.device = device
        self.written = torch.zeros((), dtype=torch.int64, device=device)
        self.length = torch.zeros((), dtype=torch.int64, device=device)
        self._on_cpu = device.type == "cpu"
        if self._on_cpu:
            self._host_written, self._host_length = self.written.numpy(), self.length.numpy()

    def on_host(self) -> bool:
        """Whether NumPy may stand in for torch: on a few rows its calls cost several times less."""
        return self._on_cpu and not torch.compiler.is_compiling()

    def advance(self, count: int) -> None:
        if self.on_host():
            self._host_written[()] = self._host_written.item() + count
            self._host_length[()] = min(self._host_length.item() + count, self.size)
        else:
            self.written.add_(count)
            self.length.copy_((self.length + count).clamp(max=self.size))

    def oldest(self) -> Tensor:
        return self.written - self.length

    def newest(self, count: int) -> Tensor:
        """The positions of the last `count` rows written."""
        return self.written + torch.arange(-count, 0, device=self.device)

    def newest_span(self, count: int) -> slice | None:
        """The slots of those rows, if NumPy may write them and they do not wrap around."""
        if not self.on_host():
            return None
        start = (self._host_written.item() - count) % self.size
        return slice(start, start + count) if start + count <= self.size else None

    def slots_by_age(self, ages: Tensor) -> Tensor:
        """The slots of the rows written `ages` after the oldest."""
        return (self.oldest() + ages) % self.size

    def following(self, slots: Tensor, steps: int) -> Tensor:
        """[len(slots), steps]: each slot, then the slots of the same env's next steps."""
        return (slots[:, None] + self.num_envs * torch.arange(steps, device=self.device)) % self.size

    def steps_after(self, slots: Tensor) -> Tensor:
        """How many later steps of the same env have been written."""
        return (self.written - 1 - slots) % self.size // self.num_envs

    def state(self) -> dict[str, Tensor]:
        return {"written": self.written, "length": self.length}
