"""CrossQ: Bhatt et al., 2024, https://arxiv.org/abs/1902.05605

SAC with batch renormalisation in place of target networks. It shares SAC's departures.
"""

from typing import Any

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SAC, SACLossConfig
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorCriticNetworkConfig, ActorOptim, OffPolicyConfig, OffPolicyOptim
from sotarl.common.nn.batch_renorm import RenormNetwork
from sotarl.common.nn.distributions import TanhGaussian
from sotarl.common.nn.optim import Adam, actor_settings

BETAS = (0.5, 0.999)


class CrossQOptim(OffPolicyOptim, ActorOptim):
    pass


class CrossQNetworkConfig(ActorCriticNetworkConfig):
    renorm_warmup: NonNegativeInt = Field(
        lt=2**63, description="How many of a network's own updates use plain batch norm."
    )


class CrossQLossConfig(SACLossConfig):
    policy_delay: PositiveInt = Field(
        description="Critic updates for each update of the actor and the temperature."
    )


class CrossQConfig(OffPolicyConfig):
    optim: CrossQOptim
    network: CrossQNetworkConfig
    loss: CrossQLossConfig


class CrossQ(SAC):
    """A network, with its encoder, is in eval mode unless a call says `train=True`."""

    config_type = CrossQConfig  # type: ignore[assignment]
    cfg: Any

    def build_networks(self) -> None:
        network = self.cfg.network
        observation = self.spec.observation
        size = self.spec.action.size
        critic_cfg = network.for_critics()
        warmup = network.renorm_warmup
        self.actor = RenormNetwork(observation, 2 * size, network, warmup=warmup)
        self.critics = RenormNetwork(observation, 1, critic_cfg, action_size=size, ensemble=2, warmup=warmup)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(self.cfg.optim), betas=BETAS)
        self.critic_optim = Adam(self.critics.parameters(), self.cfg.optim, betas=BETAS)
        self.delay = self.cfg.loss.policy_delay

    def q_and_next_value(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            next_action, next_log_prob = self.policy(batch["next", "observation"]).sample()
        # One batch, so that both halves are normalised by the statistics of their mixture.
        observations = torch.cat([batch["observation"], batch["next", "observation"]])
        actions = torch.cat([batch["action"], next_action])
        q, next_q = self.critics(observations, actions, train=True).chunk(2, 1)
        return q, next_q.detach().amin(0) - self.alpha * next_log_prob

    def trained_policy(self, observation: Tensor) -> TanhGaussian:
        return TanhGaussian(self.actor(observation, train=True))

    def update_targets(self) -> None:
        """CrossQ has no target networks."""

    def update(self, batch: TensorDict) -> Metrics:
        return self.update_critics(batch)

    def delayed_update(self, batch: TensorDict) -> Metrics:
        return self.update_actor(batch)


if __name__ == "__main__":
    from sotarl import main

    main(CrossQ, "crossq")
