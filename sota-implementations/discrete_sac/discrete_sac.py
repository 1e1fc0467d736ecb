"""SAC for discrete actions: Christodoulou, 2019, https://arxiv.org/abs/1910.07207

Each expectation over actions is an exact sum. Departures from the paper: the same as in sac.py.
"""

import math

import torch
from pydantic import Field, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SACConfig, SACLossConfig, SACOptim, SoftAgent
from sotarl.common.agent import Metrics
from sotarl.common.config import Fraction
from sotarl.common.nn.distributions import Categorical, pick
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.td_error import squared_td_error
from sotarl.common.spec import Spec

ADAM_EPS = 1e-4


class DiscreteSACOptim(SACOptim):
    target_update_interval: PositiveInt = Field(description="Updates between moves of the target critics.")


class DiscreteSACLossConfig(SACLossConfig):
    target_entropy: float | None = Field(
        description="The target entropy in nats. null takes loss.target_entropy_weight."
    )
    target_entropy_weight: Fraction = Field(
        description="The target entropy, as a share of log(legal actions)."
    )


class DiscreteSACConfig(SACConfig):
    optim: DiscreteSACOptim
    loss: DiscreteSACLossConfig


class DiscreteSAC(SoftAgent):
    config_type = DiscreteSACConfig
    action_kinds = ("discrete",)
    obeys_masks = True
    cfg: DiscreteSACConfig

    def __init__(self, cfg: DiscreteSACConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        action_count = spec.action.counts[0]
        self.actor = Network(spec.observation, action_count, cfg.network)
        self.critics = Network(spec.observation.for_critic, action_count, cfg.network, ensemble=2)
        self.target_critics = frozen_copy(self.critics)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim), eps=ADAM_EPS)
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim, eps=ADAM_EPS)
        self.alpha_optim.eps = ADAM_EPS

    def default_target_entropy(self) -> float:
        return self.cfg.loss.target_entropy_weight * math.log(self.spec.action.counts[0])

    def policy(self, observation: Tensor) -> Categorical:  # type: ignore[override]
        legal = self.spec.observation.legal_actions(observation)
        return Categorical(self.actor(observation), self.spec.action.counts, legal)

    def explore(self, observation: Tensor) -> Tensor:
        return self.policy(observation).sample()

    @torch.no_grad()
    def soft_target_value(self, observation: Tensor) -> Tensor:
        policy = self.policy(observation)
        return policy.expectation(self.target_critics(observation).amin(0) - self.alpha * policy.log_probs)

    def logged_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.critics(observation), action).mean(0)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        after = batch["next"]
        target = after["reward"] + batch["discount"] * self.soft_target_value(after["observation"])
        q = pick(self.critics(batch["observation"]), batch["action"])
        loss = 0.5 * squared_td_error(batch, q, target)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy = self.policy(batch["observation"])
        with torch.no_grad():
            q = self.critics(batch["observation"]).amin(0)
        loss = policy.expectation(self.alpha * policy.log_probs - q).mean()
        return loss, {"actor_loss": loss, "entropy": policy.entropy().mean()}

    def entropy_for_alpha(self, batch: TensorDict, entropy: Tensor) -> Tensor:
        """With a mask, each state has its own target entropy. A fixed target could be impossible to reach."""
        legal = self.spec.observation.legal_actions(batch["observation"])
        if legal is None:
            return entropy
        most_entropy = legal.sum(-1).log()
        if self.cfg.loss.target_entropy is None:
            targets = self.cfg.loss.target_entropy_weight * most_entropy
        else:
            targets = most_entropy.clamp(max=self.target_entropy)
        return entropy - targets.mean() + self.target_entropy

    def update(self, batch: TensorDict) -> Metrics:
        loss, critic_metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        due = self.critic_optim.steps % self.cfg.optim.target_update_interval == 0
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak, when=due)
        loss, actor_metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        alpha_metrics = self.update_alpha(self.entropy_for_alpha(batch, actor_metrics["entropy"]))
        return critic_metrics | actor_metrics | alpha_metrics


if __name__ == "__main__":
    from sotarl import main

    main(DiscreteSAC, "discrete_sac")
