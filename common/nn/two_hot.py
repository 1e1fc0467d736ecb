"""Codes for numbers of any scale: symlog, and weights on bins that grow exponentially."""

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from sotarl.common.config import NetworkConfig


class TwoHotNetworkConfig(NetworkConfig):
    bins: int = Field(ge=3, le=100_001, description="The bins of a predicted reward or value: an odd number.")
    bin_limit: float = Field(
        gt=0, le=40, description="The outermost bins are plus and minus the symexp of this."
    )

    @field_validator("bins")
    @classmethod
    def _has_a_middle(cls, bins: int) -> int:
        if bins % 2 == 0:
            raise ValueError(f"network.bins={bins} has no middle bin for zero. Set it to {bins + 1}")
        return bins


def symlog(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def symexp(x: Tensor) -> Tensor:
    return x.sign() * x.abs().expm1()


def one_hot(choice: Tensor, count: int) -> Tensor:
    """Choices [..., 1] as floats [..., count]. Unlike torch's, it reads no value, so it can be traced."""
    return (choice == torch.arange(count, device=choice.device)).float()


class TwoHot(nn.Module):
    """A distribution over `count` bins, which are the symexp of even steps from `-limit` to `limit`.

    `count` is odd. The positive bins come first, then their mirror images, and then zero.
    """

    bins: Tensor
    gap_below: Tensor
    gap_above: Tensor

    def __init__(self, count: int, limit: float) -> None:
        super().__init__()
        self.side = count // 2  # The bins on each side of zero.
        steps = torch.arange(1, self.side + 1, dtype=torch.float64)
        steps = torch.cat([steps, -steps, steps.new_zeros(1)])
        below, bins, above = (symexp((steps + shift) * limit / self.side).float() for shift in (-1, 0, 1))
        self.register_buffer("bins", bins, persistent=False)
        self.register_buffer("gap_below", bins - below, persistent=False)
        self.register_buffer("gap_above", above - bins, persistent=False)

    def encode(self, value: Tensor) -> Tensor:
        """Values [..., 1] as weights on their two nearest bins, whose mean is the value."""
        largest = self.bins[self.side - 1]
        offset = value.clamp(-largest, largest) - self.bins
        distance = torch.maximum(offset / self.gap_above, -offset / self.gap_below)
        return (1 - distance).clamp(min=0)

    def cross_entropy(self, logits: Tensor, value: Tensor) -> Tensor:
        return -(self.encode(value.detach()) * logits.log_softmax(-1)).sum(-1, keepdim=True)

    def mean(self, logits: Tensor) -> Tensor:
        """Mirrored bins are added in pairs. Otherwise rounding in the huge ones would drown the small."""
        positive, negative, _ = logits.softmax(-1).split([self.side, self.side, 1], -1)
        return ((positive - negative) * self.bins[: self.side]).sum(-1, keepdim=True)
