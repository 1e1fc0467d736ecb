"""Conservative Q-Learning: Kumar et al., 2020, https://arxiv.org/abs/2006.04779

SAC whose critics also push down the value of actions that the data does not hold. It follows the
authors' code, apart from the order of the steps, which is SAC's: critics, actor, temperature.
"""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SAC, SACLossConfig
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorOptim, OfflineConfig, OfflinePolyakOptim
from sotarl.common.nn.conservative import Penalty, PenaltyConfig
from sotarl.common.nn.optim import Adam, actor_settings


class CQLActorOptim(ActorOptim):
    actor_lr_ratio: PositiveFloat = Field(
        description="The rate of the actor and the temperature, as a share of optim.lr."
    )
    cosine_actor_lr: bool = Field(
        default=False, description="optim.cosine_lr, for the actor and the temperature alone."
    )


class CQLOptim(CQLActorOptim, OfflinePolyakOptim):
    pass


class CQLLossConfig(SACLossConfig, PenaltyConfig):
    num_random: PositiveInt = Field(
        le=10_000,
        description="The soft maximum is over this many actions from each of three sources: the uniform "
        "distribution, the policy at this state, and the policy at the next state.",
    )
    temperature: PositiveFloat = Field(description="The temperature of the soft maximum.")
    deterministic_backup: bool = Field(description="true leaves the entropy out of the TD target.")
    cloning_steps: NonNegativeInt = Field(
        description="For this many updates, the actor maximises the data's likelihood in place of Q."
    )


class CQLConfig(OfflineConfig):
    optim: CQLOptim
    loss: CQLLossConfig

    update_cost = 4


class CQL(SAC):
    config_type: ClassVar[Any] = CQLConfig
    optional_modules = ("penalty",)  # Fine-tuning may switch the multiplier on or off.
    cfg: Any

    def build_networks(self) -> None:
        super().build_networks()
        optim = self.cfg.optim
        self.alpha_optim = Adam([self.log_alpha], actor_settings(optim))
        self.penalty = Penalty(self.cfg.loss, optim)

    def backup_alpha(self) -> Tensor | float:
        return 0.0 if self.cfg.loss.deterministic_backup else self.alpha

    def critic_features(self, batch: TensorDict) -> Tensor:
        """The batch keeps them, so that the TD error and the soft maximum share one pass of the encoder."""
        if batch.get("critic_features", None) is None:
            batch["critic_features"] = self.critics.encoder(batch["observation"])
        return batch["critic_features"]

    def q_and_next_value(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        next_value = self.soft_target_value(batch["next", "observation"])
        return self.critics.from_features(self.critic_features(batch), batch["action"]), next_value

    @torch.no_grad()
    def proposals(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Actions [3 * num_random, B, size] with their log-densities: uniform, from pi(s) and from pi(s')."""
        count = self.cfg.loss.num_random
        size = self.spec.action.size
        uniform = 2 * torch.rand(count, len(batch), size, device=self.device) - 1
        action, log_prob = self.policy(batch["observation"]).sample(count)
        next_action, next_log_prob = self.policy(batch["next", "observation"]).sample(count)
        uniform_log_prob = torch.full_like(log_prob, size * math.log(0.5))
        actions = torch.cat([uniform, action, next_action])
        log_densities = torch.cat([uniform_log_prob, log_prob, next_log_prob])
        return actions, log_densities

    def soft_maximum(self, batch: TensorDict) -> Tensor:
        """Each critic's log-sum-exp over actions at s, by importance sampling, as [critics, B, 1]."""
        actions, log_density = self.proposals(batch)
        features = self.critic_features(batch).repeat(len(actions), 1)
        q = self.critics.from_features(features, actions.flatten(0, 1))
        q = q.unflatten(1, actions.shape[:2])
        temperature = self.cfg.loss.temperature
        return temperature * ((q - log_density) / temperature).logsumexp(1)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        q, next_value = self.q_and_next_value(batch)
        # SAC halves the squared error, but CQL's published weights are for the whole error.
        td_loss = 2 * self.td_loss(batch, q, next_value)
        gap = batch["weight"] * (self.soft_maximum(batch) - q)
        batch.pop("critic_features", None)  # The step on this loss outdates them.
        penalty, metrics = self.penalty(gap.mean((1, 2)))
        return td_loss + penalty, {"q_loss": td_loss, "q_value": q.mean()} | metrics

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy = self.policy(batch["observation"])
        action, log_prob = policy.sample()
        objective = self.policy_q(batch["observation"], action)
        if self.cfg.loss.cloning_steps:
            cloning = self.actor_optim.steps < self.cfg.loss.cloning_steps
            objective = torch.where(cloning, policy.log_prob(batch["action"]), objective)
        loss = (self.alpha * log_prob - objective).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}


if __name__ == "__main__":
    from sotarl import main

    main(CQL, "cql_offline")
