"""Truncated Quantile Critics: Kuznetsov et al., 2020, https://arxiv.org/abs/2005.04269

SAC whose critics give quantiles of the return. The highest quantiles are dropped from the target, which
reduces overestimation. Departures from the paper: the same as in sac.py.
"""

from typing import Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SACConfig, SACLossConfig, SoftAgent
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorCriticNetworkConfig
from sotarl.common.nn.distributional import quantile_huber_loss
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.spec import Spec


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


class TQC(SoftAgent):
    config_type = TQCConfig
    cfg: TQCConfig

    def __init__(self, cfg: TQCConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.actor = Network(spec.observation, 2 * spec.action.size, cfg.network)
        self.critics = Network(
            spec.observation.for_critic,
            cfg.loss.num_quantiles,
            cfg.network.for_critics(),
            action_size=spec.action.size,
            ensemble=cfg.loss.num_critics,
        )
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        """The quantiles of all the target critics together, without the highest ones: [B, kept]."""
        loss = self.cfg.loss
        pooled = self.target_critics(observation, action).transpose(0, 1).flatten(1)
        kept = loss.num_critics * (loss.num_quantiles - loss.dropped_quantiles)
        return pooled.topk(kept, largest=False, sorted=False).values

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        after = batch["next"]
        with torch.no_grad():
            action, log_prob = self.policy(after["observation"]).sample()
            next_values = self.target_q(after["observation"], action) - self.alpha * log_prob
            targets = after["reward"] + batch["discount"] * next_values
        quantiles = self.critics(batch["observation"], batch["action"])  # [critics, B, quantiles]
        count = self.cfg.loss.num_quantiles
        fractions = (torch.arange(count, device=self.device) + 0.5) / count
        batch["td_error"] = (quantiles.detach().mean(-1) - targets.mean(-1)).abs().amax(0)
        loss = (batch["weight"] * quantile_huber_loss(quantiles, targets, fractions)).mean()
        return loss, {"q_loss": loss, "q_value": quantiles.mean()}

    def logged_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).mean((0, 2))[:, None]

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        """Q is the mean of all the quantiles. None is dropped here."""
        action, log_prob = self.policy(batch["observation"]).sample()
        q = self.critics(batch["observation"], action).mean(-1, keepdim=True).mean(0)
        loss = (self.alpha * log_prob - q).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def update(self, batch: TensorDict) -> Metrics:
        loss, critic_metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        loss, actor_metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        return critic_metrics | actor_metrics | self.update_alpha(actor_metrics["entropy"])


if __name__ == "__main__":
    from sotarl import main

    main(TQC, "tqc")
