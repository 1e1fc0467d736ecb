"""Spectral normalisation: Miyato et al., 2018, https://arxiv.org/abs/1802.05957

PyTorch's own moves the weight out of the layer, where `reset_parameters` no longer reaches it.
"""

from typing import Any

import torch
from torch import Tensor, nn

FIRST_ITERATIONS = 15


class SpectralConvolution(nn.Conv2d):
    """Divides its weights by their largest singular value. Each pass in train mode refines the estimate."""

    # Of the first left singular vector.
    direction: Tensor

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.register_buffer("direction", torch.randn(self.out_channels, 1))
        for _ in range(FIRST_ITERATIONS):
            self._iterate()

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            self._iterate()
        return self._conv_forward(input, self.weight / self._right_vector().norm(), self.bias)

    def _right_vector(self) -> Tensor:
        """Its length is the singular value. Sums stay in float32 under bf16, unlike matrix products."""
        return (self.weight.flatten(1) * (self.direction / self.direction.norm())).sum(0)

    @torch.no_grad()
    def _iterate(self) -> None:
        """One step of power iteration."""
        direction = (self.weight.flatten(1) * self._right_vector()).sum(1, keepdim=True)
        self.direction.copy_(direction / direction.norm())
