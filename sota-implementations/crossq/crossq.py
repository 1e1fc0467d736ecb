"""CrossQ: Bhatt et al., 2024, https://arxiv.org/abs/1902.05605

SAC with batch renormalisation in place of target networks.
Departures from the paper: the same as in sac.py.
"""

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SACLossConfig, SoftAgent
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorCriticNetworkConfig, ActorOptim, OffPolicyConfig, OffPolicyOptim
from sotarl.common.nn.batch_renorm import RenormNetwork
from sotarl.common.nn.distributions import TanhGaussian
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec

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


class CrossQ(SoftAgent):
    """A network, with its encoder, is in eval mode unless a call says `train=True`."""

    config_type = CrossQConfig
    cfg: CrossQConfig

    def __init__(self, cfg: CrossQConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        size = spec.action.size
        warmup = cfg.network.renorm_warmup
        self.actor = RenormNetwork(spec.observation, 2 * size, cfg.network, warmup=warmup)
        self.critics = RenormNetwork(
            spec.observation.for_critic,
            1,
            cfg.network.for_critics(),
            action_size=size,
            ensemble=2,
            warmup=warmup,
        )
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim), betas=BETAS)
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim, betas=BETAS)
        self.delay = cfg.loss.policy_delay

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        after = batch["next"]
        with torch.no_grad():
            next_action, next_log_prob = self.policy(after["observation"]).sample()
        # One batch, so that both halves are normalised by the statistics of their mixture.
        observations = torch.cat([batch["observation"], after["observation"]])
        actions = torch.cat([batch["action"], next_action])
        q, next_q = self.critics(observations, actions, train=True).chunk(2, 1)
        next_value = next_q.detach().amin(0) - self.alpha * next_log_prob
        loss = 0.5 * squared_td_error(batch, q, after["reward"] + batch["discount"] * next_value)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        action, log_prob = TanhGaussian(self.actor(batch["observation"], train=True)).sample()
        loss = (self.alpha * log_prob - self.critics(batch["observation"], action).amin(0)).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        return metrics

    def delayed_update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        return metrics | self.update_alpha(metrics["entropy"])


if __name__ == "__main__":
    from sotarl import main

    main(CrossQ, "crossq")
