"""Soft Actor-Critic: Haarnoja et al., 2018, https://arxiv.org/abs/1812.05905

Departures from the paper: the temperature's loss is linear in log(alpha) rather than in alpha, and
the layers start from PyTorch's default initialisation.
"""

import math

import torch
from pydantic import Field, PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import ActorOptim, OffPolicyConfig, PolyakOptim, Section
from sotarl.common.nn.distributions import TanhGaussian
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.spec import Spec


class SACOptim(PolyakOptim, ActorOptim):
    pass


class SACLossConfig(Section):
    alpha_init: PositiveFloat = Field(description="The first temperature.")
    learn_alpha: bool = Field(description="false keeps the temperature fixed.")
    target_entropy: float | None = Field(
        description="The entropy that the temperature steers towards. null is minus the number of action "
        "dimensions."
    )


class SACConfig(OffPolicyConfig):
    optim: SACOptim
    loss: SACLossConfig


class SAC(OffPolicyAgent):
    config_type = SACConfig
    action_kinds = ("continuous",)
    fixed_by_pretraining = ("loss.alpha_init",)
    cfg: SACConfig

    def __init__(self, cfg: SACConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        given = cfg.loss.target_entropy
        self.target_entropy = self.default_target_entropy() if given is None else given
        self.log_alpha = nn.Parameter(torch.tensor(math.log(cfg.loss.alpha_init)))
        self.alpha_optim = Adam([self.log_alpha], cfg.optim)
        self.build_networks()

    def num_critics(self) -> int:
        return 2

    def build_critics(self) -> Network:
        size = self.spec.action.size
        ensemble = self.num_critics()
        return Network(self.spec.observation, 1, self.cfg.network, action_size=size, ensemble=ensemble)

    def build_networks(self) -> None:
        cfg = self.cfg
        self.actor = Network(self.spec.observation, 2 * self.spec.action.size, cfg.network)
        self.critics = self.build_critics()
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)

    def default_target_entropy(self) -> float:
        return -self.spec.action.size

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def backup_alpha(self) -> Tensor | float:
        """The entropy's weight in the TD target."""
        return self.alpha

    def policy(self, observation: Tensor) -> TanhGaussian:
        return TanhGaussian(self.actor(observation))

    def trained_policy(self, observation: Tensor) -> TanhGaussian:
        """The policy as the actor's loss sees it."""
        return self.policy(observation)

    def act(self, observation: Tensor) -> Tensor:
        return self.policy(observation).mode()

    def explore(self, observation: Tensor) -> Tensor:
        action, _ = self.policy(observation).sample()
        return action

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.target_critics(observation, action).amin(0)

    def policy_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).amin(0)

    @torch.no_grad()
    def soft_target_value(self, observation: Tensor) -> Tensor:
        action, log_prob = self.policy(observation).sample()
        return self.target_q(observation, action) - self.backup_alpha() * log_prob

    def q_and_next_value(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        """Each critic's Q(s, a), as [critics, B, 1], and the soft value of s', as [B, 1]."""
        next_value = self.soft_target_value(batch["next", "observation"])
        return self.critics(batch["observation"], batch["action"]), next_value

    def td_loss(self, batch: TensorDict, q: Tensor, next_value: Tensor) -> Tensor:
        target = batch["next", "reward"] + batch["discount"] * next_value
        error = q - target
        batch["td_error"] = error.detach().abs().amax(0).squeeze(-1)
        return 0.5 * (batch["weight"] * error.square()).sum(0).mean()

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        q, next_value = self.q_and_next_value(batch)
        loss = self.td_loss(batch, q, next_value)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        action, log_prob = self.trained_policy(batch["observation"]).sample()
        loss = (self.alpha * log_prob - self.policy_q(batch["observation"], action)).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def entropy_for_alpha(self, batch: TensorDict, entropy: Tensor) -> Tensor:
        """What `alpha_loss` compares with the target entropy."""
        return entropy

    def alpha_loss(self, entropy: Tensor) -> tuple[Tensor, Metrics]:
        loss = self.log_alpha * (entropy.detach() - self.target_entropy)
        return loss, {"alpha_loss": loss, "alpha": self.alpha}

    def update_targets(self) -> None:
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)

    def update_critics(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        self.update_targets()
        return metrics

    def update_actor(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        loss, alpha_metrics = self.alpha_loss(self.entropy_for_alpha(batch, metrics["entropy"]))
        if self.cfg.loss.learn_alpha:
            self.alpha_optim.minimize(loss)
        return metrics | alpha_metrics

    def update(self, batch: TensorDict) -> Metrics:
        return self.update_critics(batch) | self.update_actor(batch)


if __name__ == "__main__":
    from sotarl import main

    main(SAC, "sac")
