"""Implicit Q-Learning: Kostrikov et al., 2021, https://arxiv.org/abs/2110.06169

Departure from the paper: the layers start from PyTorch's default initialisation.
"""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import ActorOptim, Fraction, OfflineConfig, OfflinePolyakOptim, Section
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.nn.distributions import Gaussian
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec

LARGEST_WEIGHT = 100
SCALED_RETURN_RANGE = 1000


class IQLOptim(OfflinePolyakOptim, ActorOptim):
    pass


class IQLLossConfig(Section):
    expectile: Fraction = Field(description="0.5 makes V the mean of Q. Towards 1, V approaches the maximum.")
    temperature: NonNegativeFloat = Field(
        description="Beta: an action's weight is exp(beta * advantage), and at most 100."
    )
    scale_rewards: bool = Field(
        description="Multiplies rewards by 1000 / (the dataset's best return - its worst). With no "
        "dataset, or if those are equal, it does nothing."
    )
    reward_shift: float = Field(
        description="Is added to each reward. For AntMaze the paper has -1, with no scaling."
    )


class IQLConfig(OfflineConfig):
    optim: IQLOptim
    loss: IQLLossConfig


class IQL(OffPolicyAgent):
    config_type: ClassVar[Any] = IQLConfig
    action_kinds = ("continuous",)
    policy_modules = ("actor", "log_std")
    fixed_by_pretraining = ("loss.scale_rewards",)
    reward_scale: Tensor

    def __init__(self, cfg: IQLConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        observation = spec.observation
        size = spec.action.size
        self.actor = Network(observation, size, cfg.network)
        self.log_std = nn.Parameter(torch.zeros(size))
        self.value = Network(observation.for_critic, 1, cfg.network)
        self.critics = Network(observation.for_critic, 1, cfg.network, action_size=size, ensemble=2)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam([*self.actor.parameters(), self.log_std], actor_settings(cfg.optim))
        self.value_optim = Adam(self.value.parameters(), cfg.optim)
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.register_buffer("reward_scale", torch.ones(()))

    def study(self, dataset: Dataset) -> None:
        super().study(dataset)
        return_range = dataset.whole.returns.max() - dataset.whole.returns.min()
        if self.cfg.loss.scale_rewards and dataset.in_order and return_range > 0:
            self.reward_scale.fill_(SCALED_RETURN_RANGE / return_range)

    def policy(self, observation: Tensor) -> Gaussian:
        return Gaussian(self.act(observation), self.log_std.clamp(-5, 2))

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation).tanh()

    def explore(self, observation: Tensor) -> Tensor:
        return self.policy(observation).sample().clamp(-1, 1)

    def value_loss(self, batch: TensorDict, target_q: Tensor) -> tuple[Tensor, Metrics]:
        value = self.value(batch["observation"])
        expectile = self.cfg.loss.expectile
        error = target_q - value
        asymmetry = torch.where(error > 0, expectile, 1 - expectile)
        loss = (batch["weight"] * asymmetry * error.square()).mean()
        return loss, {"value_loss": loss, "value": value.mean()}

    def actor_loss(self, batch: TensorDict, target_q: Tensor) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            advantage = target_q - self.value(batch["observation"])
            exponent = (self.cfg.loss.temperature * advantage).clamp(max=math.log(LARGEST_WEIGHT))
            weight = batch["weight"] * exponent.exp()
        log_prob = self.policy(batch["observation"]).log_prob(batch["action"])
        loss = -(weight * log_prob).mean()
        return loss, {"actor_loss": loss, "advantage": advantage.mean()}

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            # An n-step reward is a discounted sum, and each of its steps is shifted.
            shift = self.cfg.loss.reward_shift * batch.get("discounted_steps", 1.0)
            reward = self.reward_scale * batch["next", "reward"] + shift
            target = reward + batch["discount"] * self.value(batch["next", "observation"])
        q = self.critics(batch["observation"], batch["action"])
        loss = squared_td_error(batch, q, target)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def update(self, batch: TensorDict) -> Metrics:
        target_q = self.target_critics(batch["observation"], batch["action"]).amin(0)
        loss, value_metrics = self.value_loss(batch, target_q)
        self.value_optim.minimize(loss)
        loss, actor_metrics = self.actor_loss(batch, target_q)
        self.actor_optim.minimize(loss)
        loss, critic_metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        return value_metrics | actor_metrics | critic_metrics


if __name__ == "__main__":
    from sotarl import main

    main(IQL, "iql_offline")
