"""Other norms that a `Linear` can hold as its `norm`."""

import torch
from torch import Tensor, nn

from sotarl.common.nn.layers import Members, standardize


class GainlessLayerNorm(nn.LayerNorm):
    """Layer norm with nothing to learn."""

    def __init__(self, size: int) -> None:
        super().__init__(size, elementwise_affine=False)

    def forward(self, input: Tensor, members: Members = None) -> Tensor:
        return standardize(input)


class RMSNorm(nn.Module):
    """Divides by the root mean square of the last axis, and has a gain but no shift."""

    def __init__(self, shape: tuple[int, ...], eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(shape))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor, members: Members = None) -> Tensor:
        x = x.float()
        return x * ((x * x).mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight
