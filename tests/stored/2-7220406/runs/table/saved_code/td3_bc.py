"""TD3+BC: Fujimoto and Gu, 2021, https://arxiv.org/abs/2106.06860

TD3 whose actor also stays near the data's actions. Departure from the paper: standardised states
are clipped to 10 standard deviations.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.td3.td3 import FIRST_CRITIC, TD3TargetConfig, smoothed
from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import ActorOptim, OfflineConfig, OfflinePolyakOptim
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec


class TD3BCOptim(OfflinePolyakOptim, ActorOptim):
    pass


class TD3BCLossConfig(TD3TargetConfig):
    alpha: NonNegativeFloat = Field(
        description="The weight of Q against cloning. 0 is plain behaviour cloning."
    )


class TD3BCConfig(OfflineConfig):
    optim: TD3BCOptim
    loss: TD3BCLossConfig


class TD3BC(OffPolicyAgent):
    config_type: ClassVar[Any] = TD3BCConfig
    action_kinds = ("continuous",)
    cfg: TD3BCConfig

    def __init__(self, cfg: TD3BCConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.delay = cfg.loss.policy_delay
        self.actor = Network(spec.observation, spec.action.size, cfg.network)
        self.critics = Network(
            spec.observation.for_critic, 1, cfg.network, action_size=spec.action.size, ensemble=2
        )
        self.target_actor = frozen_copy(self.actor)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation).tanh()

    def explore(self, observation: Tensor) -> Tensor:
        """It never collects, so it has no exploration noise."""
        return self.act(observation)

    @torch.no_grad()
    def td_target(self, batch: TensorDict) -> Tensor:
        after = batch["next"]
        action = smoothed(self.target_actor(after["observation"]).tanh(), self.cfg.loss)
        return after["reward"] + batch["discount"] * self.target_critics(after["observation"], action).amin(0)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        target = self.td_target(batch)
        q = self.critics(batch["observation"], batch["action"])
        loss = squared_td_error(batch, q, target)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        action = self.act(batch["observation"])
        q = self.critics(batch["observation"], action, FIRST_CRITIC)
        q_weight = self.cfg.loss.alpha / self.ranks.mean(q.detach().abs().mean())
        cloning_loss = (action - batch["action"]).square().mean()
        loss = cloning_loss - q_weight * q.mean()
        return loss, {"actor_loss": loss, "cloning_loss": cloning_loss, "q_weight": q_weight}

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

    main(TD3BC, "td3_bc")
