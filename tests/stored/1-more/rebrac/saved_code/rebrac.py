"""ReBRAC: Tarasov et al., 2023, https://arxiv.org/abs/2305.09836

TD3 that pays for its distance from the data's actions twice: in the actor's loss, and in the critics'
target. Departures from the paper: the layers start from PyTorch's default initialisation, and the last
step before a time limit, which has no next action, is learnt from without the second penalty.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.td3.td3 import TD3, TD3TargetConfig
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorOptim, OfflineConfig, OfflinePolyakOptim
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError
from sotarl.common.nn.critics import CriticNormConfig, make_critics
from sotarl.common.nn.networks import Network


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


class ReBRAC(TD3):
    config_type: ClassVar[Any] = ReBRACConfig
    learns_from = "transitions_with_next_action"
    cfg: Any

    def build_critics(self) -> Network:
        return make_critics(self.spec, self.cfg.network, 2, norm_after_activation=True)

    def study(self, dataset: Dataset) -> None:
        if self.cfg.loss.critic_cloning_weight and not dataset.in_order:
            raise UserError(
                "ReBRAC's critics need each step's next action, but most rows of the dataset do not lead to "
                "the following one. Sort the rows by episode, and then by time, or set "
                "loss.critic_cloning_weight=0."
            )
        super().study(dataset)

    def explore(self, observation: Tensor) -> Tensor:
        """It never collects, so it has no exploration noise."""
        return self.act(observation)

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        after = batch["next"]
        action = self.smoothed_target_action(after["observation"])
        q = self.target_critics(after["observation"], action).amin(0)
        distance = after["has_action"] * squared_distance(action, after["action"])
        return after["reward"] + batch["discount"] * (q - self.cfg.loss.critic_cloning_weight * distance)

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        action = self.act(batch["observation"])
        q = self.critics(batch["observation"], action).amin(0)
        q_size = self.ranks.mean(q.detach().abs().mean())
        cloning_loss = squared_distance(action, batch["action"]).mean()
        loss = self.cfg.loss.cloning_weight * cloning_loss - q.mean() / q_size
        return loss, {"actor_loss": loss, "cloning_loss": cloning_loss}


if __name__ == "__main__":
    from sotarl import main

    main(ReBRAC, "rebrac")
