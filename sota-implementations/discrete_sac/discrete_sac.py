"""SAC for discrete actions: Christodoulou, 2019, https://arxiv.org/abs/1910.07207

Each expectation over actions is an exact sum. It shares SAC's departures.
"""

import math

import torch
from pydantic import Field, PositiveInt
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.sac.sac import SAC, SACConfig, SACLossConfig, SACOptim
from sotarl.common.agent import Metrics
from sotarl.common.config import Fraction
from sotarl.common.nn.distributions import Categorical, pick
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings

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


class DiscreteSAC(SAC):
    config_type = DiscreteSACConfig
    action_kinds = ("discrete",)  # type: ignore[assignment]
    obeys_masks = True
    cfg: DiscreteSACConfig

    def build_networks(self) -> None:
        cfg = self.cfg
        action_count = self.spec.action.counts[0]
        self.actor = Network(self.spec.observation, action_count, cfg.network)
        self.critics = Network(self.spec.observation, action_count, cfg.network, ensemble=2)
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

    def q_and_next_value(self, batch: TensorDict) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            policy = self.policy(batch["next", "observation"])
            next_q = self.target_critics(batch["next", "observation"]).amin(0)
            next_value = policy.expectation(next_q - self.alpha * policy.log_probs)
        return pick(self.critics(batch["observation"]), batch["action"]), next_value

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy = self.policy(batch["observation"])
        with torch.no_grad():
            q = self.critics(batch["observation"]).amin(0)
        loss = policy.expectation(self.alpha * policy.log_probs - q).mean()
        return loss, {"actor_loss": loss, "entropy": policy.entropy().mean()}

    def entropy_for_alpha(self, batch: TensorDict, entropy: Tensor) -> Tensor:
        """With a mask, the target follows each state's legal actions, or it could be out of reach."""
        legal = self.spec.observation.legal_actions(batch["observation"])
        if legal is None:
            return entropy
        most_entropy = legal.sum(-1).log()
        if self.cfg.loss.target_entropy is None:
            targets = self.cfg.loss.target_entropy_weight * most_entropy
        else:
            targets = most_entropy.clamp(max=self.target_entropy)
        return entropy - targets.mean() + self.target_entropy

    def update_targets(self) -> None:
        due = self.critic_optim.steps % self.cfg.optim.target_update_interval == 0
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak, when=due)


if __name__ == "__main__":
    from sotarl import main

    main(DiscreteSAC, "discrete_sac")
