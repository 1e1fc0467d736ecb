"""The weight of CQL's penalty: fixed, or a Lagrange multiplier."""

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from sotarl.common.config import OptimConfig, Section
from sotarl.common.nn.optim import Adam

LARGEST_MULTIPLIER = 1e6


class PenaltyConfig(Section):
    cql_weight: NonNegativeFloat = Field(
        description="Multiplies the gap between the soft maximum of Q and the data's Q."
    )
    with_lagrange: bool = Field(
        description="Learns a multiplier, at most 1e6, that steers the weighted gap towards "
        "loss.lagrange_thresh."
    )
    lagrange_thresh: float = Field(description="The weighted gap that the multiplier allows.")


class Penalty(nn.Module):
    """Turns the gap between the soft maximum of Q and the data's Q into a term of the critics' loss."""

    def __init__(self, cfg: PenaltyConfig, optim: OptimConfig) -> None:
        super().__init__()
        self.cfg = cfg
        if cfg.with_lagrange:
            self.log_multiplier = nn.Parameter(torch.zeros(()))
            self.optim = Adam([self.log_multiplier], optim)

    def forward(self, gap: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """`gap` has one value for each critic. The multiplier, if there is one, takes a step here too."""
        penalty = self.cfg.cql_weight * gap
        metrics = {"cql_gap": gap.mean()}
        if not self.cfg.with_lagrange:
            return penalty.sum(), metrics
        excess = penalty - self.cfg.lagrange_thresh
        multiplier = self.log_multiplier.exp().clamp(max=LARGEST_MULTIPLIER)
        self.optim.minimize(-multiplier * excess.detach().mean())
        return multiplier.detach() * excess.sum(), metrics | {"cql_multiplier": multiplier}
