"""What a replay buffer asks of its storage, whichever kind that is."""

from abc import ABC, abstractmethod
from typing import Any

from tensordict import TensorDictBase
from torch import Tensor

from sotarl.common.replay.arrays import Array
from sotarl.common.replay.layout import Batch, Rows


class Contents(ABC):
    @abstractmethod
    def allocate(self, example: Batch) -> None:
        """Reserves room for transitions like the example's."""

    @abstractmethod
    def add(self, batch: Any) -> int:
        """Stores copies, tells the sampler, and returns their number. A refused batch changes nothing."""

    @abstractmethod
    def read(self, slots: Array, extras: Rows) -> TensorDictBase:
        """Copies of what is in `slots`, together with `extras`, which has a value for each slot."""

    @abstractmethod
    def end_episodes(self) -> None: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The `frame_count`, `layout` and `items` of a saved buffer's header."""

    @abstractmethod
    def prepare_to_load(self, header: dict[str, Any]) -> None:
        """Reserves room for what a saved header describes."""

    @abstractmethod
    def state(self, header: dict[str, Any]) -> list[Tensor]:
        """Views of the tensors that a save with this header holds, in the order of its file."""

    @abstractmethod
    def release(self) -> None:
        """Gives back the memory."""

    @property
    @abstractmethod
    def is_allocated(self) -> bool: ...
