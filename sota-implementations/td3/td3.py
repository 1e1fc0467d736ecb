"""Twin Delayed DDPG: Fujimoto et al., 2018, https://arxiv.org/abs/1802.09477

The defaults are those of the authors' repository, which were tuned after the paper. Actions and
noise are in units of half each dimension's range.
"""

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import ActorOptim, OffPolicyConfig, PolyakOptim, Section
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec

FIRST_CRITIC = slice(1)


class TD3Optim(PolyakOptim, ActorOptim):
    pass


class TD3TargetConfig(Section):
    policy_noise: NonNegativeFloat = Field(
        description="The standard deviation of the noise on the target's action."
    )
    noise_clip: NonNegativeFloat = Field(description="The limit of the noise on the target's action.")
    policy_delay: PositiveInt = Field(
        description="Critic updates for each update of the actor and of all targets."
    )


class TD3LossConfig(TD3TargetConfig):
    exploration_noise: NonNegativeFloat = Field(
        description="The standard deviation of the noise on collected actions."
    )


class TD3Config(OffPolicyConfig):
    optim: TD3Optim
    loss: TD3LossConfig


def smoothed(action: Tensor, cfg: TD3TargetConfig) -> Tensor:
    """Target policy smoothing: the action with clipped Gaussian noise."""
    noise = (cfg.policy_noise * torch.randn_like(action)).clamp(-cfg.noise_clip, cfg.noise_clip)
    return (action + noise).clamp(-1, 1)


class TD3(OffPolicyAgent):
    config_type = TD3Config
    action_kinds = ("continuous",)
    cfg: TD3Config

    def __init__(self, cfg: TD3Config, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.delay = cfg.loss.policy_delay
        self.actor = Network(spec.observation, spec.action.size, cfg.network)
        self.critics = self.build_critics()
        self.target_actor = frozen_copy(self.actor)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)

    def build_critics(self) -> Network:
        size = self.spec.action.size
        return Network(self.spec.observation.for_critic, 1, self.cfg.network, action_size=size, ensemble=2)

    def act(self, observation: Tensor) -> Tensor:
        return self.actor(observation).tanh()

    def explore(self, observation: Tensor) -> Tensor:
        action = self.act(observation)
        return (action + self.cfg.loss.exploration_noise * torch.randn_like(action)).clamp(-1, 1)

    def smoothed_target_action(self, next_observation: Tensor) -> Tensor:
        return smoothed(self.target_actor(next_observation).tanh(), self.cfg.loss)

    @torch.no_grad()
    def next_value(self, next_observation: Tensor) -> Tensor:
        return self.target_critics(next_observation, self.smoothed_target_action(next_observation)).amin(0)

    def td_target(self, batch: TensorDict) -> Tensor:
        return batch["next", "reward"] + batch["discount"] * self.next_value(batch["next", "observation"])

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        target = self.td_target(batch)
        q = self.critics(batch["observation"], batch["action"])
        loss = squared_td_error(batch, q, target)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        loss = -self.critics(batch["observation"], self.act(batch["observation"]), FIRST_CRITIC).mean()
        return loss, {"actor_loss": loss}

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

    main(TD3, "td3")
