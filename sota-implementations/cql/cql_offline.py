"""Conservative Q-Learning: Kumar et al., 2020, https://arxiv.org/abs/2006.04779

SAC whose critics also push down the value of actions that are not in the data. It follows the
authors' code, apart from the order of the steps, which is SAC's: critics, actor, temperature.
"""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SACLossConfig, SoftAgent
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorOptim, OfflineConfig, OfflinePolyakOptim
from sotarl.common.nn.conservative import Penalty, PenaltyConfig
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec


class CQLActorOptim(ActorOptim):
    actor_lr_ratio: PositiveFloat = Field(
        description="The learning rate of the actor and the temperature, as a share of optim.lr."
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


class CQL(SoftAgent):
    config_type: ClassVar[Any] = CQLConfig
    optional_modules = ("penalty",)  # Fine-tuning may switch the multiplier on or off.

    def __init__(self, cfg: CQLConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        size = spec.action.size
        self.actor = Network(spec.observation, 2 * size, cfg.network)
        self.critics = Network(spec.observation.for_critic, 1, cfg.network, action_size=size, ensemble=2)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.alpha_optim = Adam([self.log_alpha], actor_settings(cfg.optim))
        self.penalty = Penalty(cfg.loss, cfg.optim)

    @torch.no_grad()
    def soft_target_value(self, observation: Tensor) -> Tensor:
        action, log_prob = self.policy(observation).sample()
        q = self.target_critics(observation, action).amin(0)
        return q if self.cfg.loss.deterministic_backup else q - self.alpha * log_prob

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

    def soft_maximum(self, batch: TensorDict, features: Tensor) -> Tensor:
        """Each critic's log-sum-exp over actions at s, by importance sampling, as [critics, B, 1]."""
        actions, log_density = self.proposals(batch)
        q = self.critics.from_features(features.repeat(len(actions), 1), actions.flatten(0, 1))
        q = q.unflatten(1, actions.shape[:2])
        temperature = self.cfg.loss.temperature
        return temperature * ((q - log_density) / temperature).logsumexp(1)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        after = batch["next"]
        target = after["reward"] + batch["discount"] * self.soft_target_value(after["observation"])
        features = self.critics.encoder(batch["observation"])  # Both terms share one pass of the encoder.
        q = self.critics.from_features(features, batch["action"])
        # SAC halves this error, but CQL's published weights are for the whole of it.
        td_loss = squared_td_error(batch, q, target)
        gap = batch["weight"] * (self.soft_maximum(batch, features) - q)
        penalty, metrics = self.penalty(gap.mean((1, 2)))
        return td_loss + penalty, {"q_loss": td_loss, "q_value": q.mean()} | metrics

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy = self.policy(batch["observation"])
        action, log_prob = policy.sample()
        objective = self.critics(batch["observation"], action).amin(0)
        if self.cfg.loss.cloning_steps:
            cloning = self.actor_optim.steps < self.cfg.loss.cloning_steps
            objective = torch.where(cloning, policy.log_prob(batch["action"]), objective)
        loss = (self.alpha * log_prob - objective).mean()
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

    main(CQL, "cql_offline")
