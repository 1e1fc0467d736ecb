"""What every choice of `network.encoder` offers."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from sotarl.common.nn.parts import split_state_and_images
from sotarl.common.spec import ObservationSpec


class Encoder(nn.Module, ABC):
    """A batch of normalised observations to feature vectors [B, size]."""

    size: int

    def __init__(self, spec: ObservationSpec, name: str) -> None:
        super().__init__()
        self.spec = spec
        self.encoder_name = name

    def forward(self, observation: Tensor) -> Tensor:
        return self.encode(*split_state_and_images(self.spec, observation))

    @abstractmethod
    def encode(self, state: Tensor | None, images: Tensor | None) -> Tensor:
        """`images` are in grey levels, from 0 to 255."""
