"""Soft Actor-Critic: Haarnoja et al., 2018, https://arxiv.org/abs/1812.05905

Departures from the paper: the temperature's loss is linear in log(alpha) rather than in alpha, and
the layers start from PyTorch's default initialisation.
"""

import math

import torch
from pydantic import PositiveFloat
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import OffPolicyConfig, PolyakOptim, Section
from sotarl.common.nn.distributions import TanhGaussian
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec


class SACLossConfig(Section):
    alpha_init: PositiveFloat
    learn_alpha: bool
    target_entropy: float | None


class SACConfig(OffPolicyConfig):
    optim: PolyakOptim
    loss: SACLossConfig


class SAC(OffPolicyAgent):
    config_type = SACConfig
    action_kinds = ("continuous",)

    def __init__(self, cfg: SACConfig, spec: Spec, num_critics: int = 2) -> None:
        super().__init__(cfg, spec)
        self.cfg = cfg
        size = spec.action.size
        self.target_entropy = -size if cfg.loss.target_entropy is None else cfg.loss.target_entropy

        self.actor = Network(spec.observation, 2 * size, cfg.network)
        self.critics = Network(spec.observation, 1, cfg.network, action_size=size, ensemble=num_critics)
        self.target_critics = frozen_copy(self.critics)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(cfg.loss.alpha_init)))

        self.actor_optim = Adam(self.actor.parameters(), cfg.optim)
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.alpha_optim = Adam([self.log_alpha], cfg.optim)

    @property
    def alpha(self) -> Tensor:
        return self.log_alpha.detach().exp()

    def policy(self, observation: Tensor) -> TanhGaussian:
        return TanhGaussian(self.actor(observation))

    def act(self, observation: Tensor) -> Tensor:
        return self.policy(observation).mode()

    def explore(self, observation: Tensor) -> Tensor:
        return self.policy(observation).sample()[0]

    def target_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.target_critics(observation, action).amin(0)

    def policy_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critics(observation, action).amin(0)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            next_observation = batch["next", "observation"]
            next_action, next_log_prob = self.policy(next_observation).sample()
            next_value = self.target_q(next_observation, next_action) - self.alpha * next_log_prob
            target = batch["next", "reward"] + batch["discount"] * next_value
        q = self.critics(batch["observation"], batch["action"])
        error = q - target
        batch["td_error"] = error.detach().abs().amax(0).squeeze(-1)
        loss = 0.5 * (batch["weight"] * error.square()).sum(0).mean()
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        action, log_prob = self.policy(batch["observation"]).sample()
        loss = (self.alpha * log_prob - self.policy_q(batch["observation"], action)).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def alpha_loss(self, entropy: Tensor) -> tuple[Tensor, Metrics]:
        loss = self.log_alpha * (entropy.detach() - self.target_entropy)
        return loss, {"alpha_loss": loss, "alpha": self.alpha}

    def update_critics(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        return metrics

    def update_actor(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        loss, alpha_metrics = self.alpha_loss(metrics["entropy"])
        if self.cfg.loss.learn_alpha:
            self.alpha_optim.minimize(loss)
        return metrics | alpha_metrics

    def update(self, batch: TensorDict) -> Metrics:
        return self.update_critics(batch) | self.update_actor(batch)


if __name__ == "__main__":
    from sotarl import main

    main(SAC, "sac")
