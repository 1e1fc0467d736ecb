"""Truncated Quantile Critics: Kuznetsov et al., 2020, https://arxiv.org/abs/2005.04269

SAC whose critics give quantiles of the return. Dropping the highest from the target curbs overestimation.
It shares SAC's departures.
"""

from typing import Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SAC, SACConfig, SACLossConfig
from sotarl.common.config import ActorCriticNetworkConfig
from sotarl.common.nn.distributional import quantile_huber_loss
from sotarl.common.nn.networks import Network


class TQCLossConfig(SACLossConfig):
    num_critics: PositiveInt = Field(le=10_000, description="The size of the ensemble.")
    num_quantiles: PositiveInt = Field(le=10_000, description="How many quantiles each critic gives.")
    dropped_quantiles: NonNegativeInt = Field(
        description="How many of the highest target quantiles are dropped, for each critic."
    )

    @model_validator(mode="after")
    def _some_quantiles_stay(self) -> Self:
        if self.dropped_quantiles >= self.num_quantiles:
            raise ValueError("loss.dropped_quantiles must be less than loss.num_quantiles")
        return self


class TQCConfig(SACConfig):
    network: ActorCriticNetworkConfig
    loss: TQCLossConfig


class TQC(SAC):
    config_type = TQCConfig
    cfg: TQCConfig

    def num_critics(self) -> int:
        return self.cfg.loss.num_critics

    def build_critics(self) -> Network:
        return Network(
            self.spec.observation,
            self.cfg.loss.num_quantiles,
            self.cfg.network.for_critics(),
            action_size=self.spec.action.size,
            ensemble=self.num_critics(),
        )

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        """The quantiles of all critics in one pool, less the highest: [B, kept]."""
        loss = self.cfg.loss
        pooled = self.target_critics(observation, action).transpose(0, 1).flatten(1)
        kept = loss.num_critics * (loss.num_quantiles - loss.dropped_quantiles)
        return pooled.topk(kept, largest=False, sorted=False).values

    def policy_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).mean(-1, keepdim=True).mean(0)

    def td_loss(self, batch: TensorDict, q: Tensor, next_value: Tensor) -> Tensor:
        """`q` is [critics, B, quantiles], and `next_value` is [B, kept]."""
        targets = batch["next", "reward"] + batch["discount"] * next_value
        count = self.cfg.loss.num_quantiles
        fractions = (torch.arange(count, device=q.device) + 0.5) / count
        batch["td_error"] = (q.detach().mean(-1) - targets.mean(-1)).abs().amax(0)
        return (batch["weight"] * quantile_huber_loss(q, targets, fractions)).mean()


if __name__ == "__main__":
    from sotarl import main

    main(TQC, "tqc")
