"""ReBRAC: Tarasov et al., 2023, https://arxiv.org/abs/2305.09836

TD3 with two penalties on the distance from the data's actions: one in the actor's loss, and one in the
critics' target. Departures from the paper: the layers start from PyTorch's default initialisation, and the
last step before a time limit has no second penalty, because it has no next action.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.td3.td3 import TD3TargetConfig, smoothed
from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import ActorOptim, OfflineConfig, OfflinePolyakOptim
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.nn.critics import CriticNormConfig, make_critics
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec


class ReBRACOptim(OfflinePolyakOptim, ActorOptim):
    pass


class ReBRACLossConfig(TD3TargetConfig):
    cloning_weight: NonNegativeFloat = Field(
        description="Beta 1: the weight, in the actor's loss, of the squared distance to the data's action. "
        "Higher stays nearer to the data."
    )
    critic_cloning_weight: NonNegativeFloat = Field(
        description="Beta 2: the next value loses this times the squared distance to the data's next action."
    )


class ReBRACConfig(OfflineConfig):
    optim: ReBRACOptim
    network: CriticNormConfig
    loss: ReBRACLossConfig


def squared_distance(action: Tensor, other: Tensor) -> Tensor:
    return (action - other).square().sum(-1, keepdim=True)


class ReBRAC(OffPolicyAgent):
    config_type: ClassVar[Any] = ReBRACConfig
    action_kinds = ("continuous",)
    learns_from = "transitions_with_next_action"
    cfg: ReBRACConfig

    def __init__(self, cfg: ReBRACConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.delay = cfg.loss.policy_delay
        self.actor = Network(spec.observation, spec.action.size, cfg.network)
        self.critics = make_critics(spec, cfg.network, 2, norm_after_activation=True)
        self.target_actor = frozen_copy(self.actor)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)

    def study(self, dataset: Dataset) -> None:
        if self.cfg.loss.critic_cloning_weight and not dataset.in_order:
            raise UserError(
                "ReBRAC's critics need each step's next action, but most rows of the dataset do not lead to "
                "the following one. Sort the rows by episode, and then by time, or set "
                "loss.critic_cloning_weight=0."
            )
        super().study(dataset)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation).tanh()

    def explore(self, observation: Tensor) -> Tensor:
        """It never collects, so it has no exploration noise."""
        return self.act(observation)

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        after = batch["next"]
        action = smoothed(self.target_actor(after["observation"]).tanh(), self.cfg.loss)
        q = self.target_critics(after["observation"], action).amin(0)
        distance = after["has_action"] * squared_distance(action, after["action"])
        return after["reward"] + batch["discount"] * (q - self.cfg.loss.critic_cloning_weight * distance)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        target = self.td_target(batch)
        q = self.critics(batch["observation"], batch["action"])
        loss = squared_td_error(batch, q, target)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        action = self.act(batch["observation"])
        q = self.critics(batch["observation"], action).amin(0)
        q_size = self.ranks.mean(q.detach().abs().mean())
        cloning_loss = squared_distance(action, batch["action"]).mean()
        loss = self.cfg.loss.cloning_weight * cloning_loss - q.mean() / q_size
        return loss, {"actor_loss": loss, "cloning_loss": cloning_loss}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        return metrics

    def delayed_update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        polyak_update(self.target_actor, self.actor, self.cfg.optim.target_update_polyak)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        return metrics


if __name__ == "__main__":
    from sotarl import main

    main(ReBRAC, "rebrac")
