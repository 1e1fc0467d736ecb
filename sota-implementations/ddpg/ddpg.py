"""Deep Deterministic Policy Gradient: Lillicrap et al., 2016, https://arxiv.org/abs/1509.02971

Departures from the paper: there is no batch normalisation, and a run starts with random actions.
Actions and noise are in units of half each dimension's range.
"""

from typing import Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import ActorOptim, Fraction, NetworkConfig, OffPolicyConfig, PolyakOptim, Section
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.spec import Spec

# The last layers start with small weights, so that the first actions and values are near 0.
HEAD_BOUND = 3e-3


class DDPGOptim(PolyakOptim, ActorOptim):
    weight_decay: NonNegativeFloat = Field(description="The L2 penalty on the critic.")


class DDPGNetworkConfig(NetworkConfig):
    action_layer: NonNegativeInt = Field(
        description="The critic's layer that the action joins, counted from 0."
    )

    @model_validator(mode="after")
    def _layer_exists(self) -> Self:
        if self.action_layer > len(self.hidden_sizes):
            raise ValueError("network.action_layer must be at most the length of network.hidden_sizes")
        return self


class DDPGLossConfig(Section):
    exploration_noise: NonNegativeFloat = Field(
        description="Sigma of the Ornstein-Uhlenbeck noise, which restarts with each episode."
    )
    ou_theta: Fraction = Field(
        description="Theta of the Ornstein-Uhlenbeck noise. 1 gives plain Gaussian noise."
    )


class DDPGConfig(OffPolicyConfig):
    optim: DDPGOptim
    network: DDPGNetworkConfig
    loss: DDPGLossConfig


class DDPG(OffPolicyAgent):
    config_type = DDPGConfig
    action_kinds = ("continuous",)
    cfg: DDPGConfig

    def __init__(self, cfg: DDPGConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        observation = spec.observation
        size = spec.action.size
        network = cfg.network
        optim = cfg.optim
        self.actor = Network(observation, size, network)
        self.critic = Network(
            observation.for_critic, 1, network, action_size=size, action_layer=network.action_layer
        )
        for head in (self.actor.layers[-1], self.critic.layers[-1]):
            nn.init.uniform_(head.weight, -HEAD_BOUND, HEAD_BOUND)
            nn.init.uniform_(head.bias, -HEAD_BOUND, HEAD_BOUND)
        self.target_actor = frozen_copy(self.actor)
        self.target_critic = frozen_copy(self.critic)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(optim))
        self.critic_optim = Adam(self.critic.parameters(), optim, weight_decay=optim.weight_decay)
        self.carry_size = size

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation).tanh()

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        """The carry is Ornstein-Uhlenbeck noise. With theta = 1 it is plain Gaussian noise."""
        if not exploring:
            return self.act(observation), carry
        theta = self.cfg.loss.ou_theta
        sigma = self.cfg.loss.exploration_noise
        noise = (1 - theta) * carry + sigma * torch.randn_like(carry)
        return (self.act(observation) + noise).clamp(-1, 1), noise

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        next_observation = batch["next", "observation"]
        next_action = self.target_actor(next_observation).tanh()
        next_value = self.target_critic(next_observation, next_action)
        target = batch["next", "reward"] + batch["discount"] * next_value
        q = self.critic(batch["observation"], batch["action"])
        error = q - target
        batch["td_error"] = error.detach().abs().squeeze(-1)
        loss = (batch["weight"] * error.square()).mean()
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def logged_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.critic(observation, action)

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        loss = -self.critic(batch["observation"], self.act(batch["observation"])).mean()
        return loss, {"actor_loss": loss}

    def update(self, batch: TensorDict) -> Metrics:
        loss, critic_metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        loss, actor_metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        polyak_update(self.target_actor, self.actor, self.cfg.optim.target_update_polyak)
        polyak_update(self.target_critic, self.critic, self.cfg.optim.target_update_polyak)
        return critic_metrics | actor_metrics


if __name__ == "__main__":
    from sotarl import main

    main(DDPG, "ddpg")
