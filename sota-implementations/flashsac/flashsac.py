"""FlashSAC: Holiday Robotics, https://github.com/Holiday-Robot/FlashSAC

SAC with categorical critics, and bounds on the norms of weights, features and returns.
Departures: the temperature's loss is linear in log(alpha), and weights start in random directions.
"""

import itertools
import math
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.algos.crossq.crossq import CrossQLossConfig
from sotarl.algos.sac.sac import SACConfig, SoftAgent
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorCriticNetworkConfig, NetworkConfig
from sotarl.common.nn.distributional import Atoms
from sotarl.common.nn.distributions import TanhGaussian
from sotarl.common.nn.networks import frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.projection import project_norm_layers, project_weights
from sotarl.common.nn.residual import BatchNormNetwork
from sotarl.common.spec import Spec

LEAST_LOG_STD = -10
LARGEST_LOG_STD = 2
# The default target entropy is that of a Gaussian with this standard deviation.
TARGET_STD = 0.15


class FlashSACNetworkConfig(ActorCriticNetworkConfig):
    expansion: PositiveInt = Field(description="How many times wider a residual block is inside.")

    @model_validator(mode="after")
    def _blocks_have_one_width(self) -> Self:
        for key in ("hidden_sizes", "critic_hidden_sizes"):
            if len(set(getattr(self, key))) != 1:
                raise ValueError(
                    f"network.{key} lists residual blocks, so it needs one or more equal widths, as in "
                    "[128, 128]"
                )
        return self


class FlashSACLossConfig(CrossQLossConfig):
    target_entropy: float | None = Field(
        description="The entropy that the temperature steers towards. null is the paper's, which depends on "
        "the number of action dimensions."
    )
    num_atoms: int = Field(ge=2, le=10_000, description="How many returns a critic gives a probability to.")
    return_bound: PositiveFloat = Field(
        description="Those returns lie within this of 0. It suits the rewards of env.normalize_reward."
    )
    noise_hold: PositiveInt = Field(
        le=256, description="The most steps for which the acting noise is held. 1 draws it at every step."
    )


class FlashSACConfig(SACConfig):
    network: FlashSACNetworkConfig
    loss: FlashSACLossConfig


class HeldNoiseAgent(SoftAgent):
    """How FlashSAC and XQC act: the log standard deviation is bounded, and noise lasts for several steps."""

    def __init__(self, cfg: SACConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.carry_size = spec.action.size + 1

    def distribution(self, outputs: Tensor) -> TanhGaussian:
        mean, raw = outputs.chunk(2, -1)
        log_std = LEAST_LOG_STD + (LARGEST_LOG_STD - LEAST_LOG_STD) * (raw.tanh() + 1) / 2
        return TanhGaussian(torch.cat([mean, log_std], -1))

    def policy(self, observation: Tensor) -> TanhGaussian:
        return self.distribution(self.actor(observation))

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        """The carry is the acting noise, and the number of steps that it is still held for."""
        if not exploring:
            return self.act(observation), carry
        noise = carry[:, :-1]
        steps_left = carry[:, -1:]
        is_over = steps_left < 1
        noise = torch.where(is_over, torch.randn(noise.shape, device=noise.device), noise)
        steps_left = torch.where(is_over, self.draw_hold(steps_left), steps_left) - 1
        policy = self.policy(observation)
        return (policy.mean + policy.log_std.exp() * noise).tanh(), torch.cat([noise, steps_left], -1)

    def recur_sampled(self, observation: Tensor, reward: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """A user's samples are independent: only training holds the noise."""
        return self.explore(observation), carry

    def draw_hold(self, like: Tensor) -> Tensor:
        """A number of steps k for each env, with a chance that is proportional to 1 / k^2."""
        *sums, total = itertools.accumulate(k**-2 for k in range(1, self.cfg.loss.noise_hold + 1))
        draw = total * torch.rand(like.shape, device=like.device)
        return sum(((draw > bound).float() for bound in sums), torch.ones_like(like))


class FlashSAC(HeldNoiseAgent):
    """A network, with its encoder, is in eval mode unless a call says `train=True`."""

    config_type: ClassVar[Any] = FlashSACConfig
    fixed_by_pretraining = ("loss.alpha_init", "loss.return_bound")
    # Whether the actor's step comes before the critics', in an update that has both.
    actor_goes_first = True
    # Whether rewards are also scaled down enough for the largest return so far to lie within the atoms.
    bounds_returns = True

    def __init__(self, cfg: FlashSACConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        size = spec.action.size
        self.actor = self.build_network(2 * size, cfg.network)
        self.critics = self.build_network(
            cfg.loss.num_atoms, cfg.network.for_critics(), action_size=size, ensemble=2
        )
        self.project(self.actor)
        self.project(self.critics)
        self.target_critics = frozen_copy(self.critics)
        self.atoms = Atoms(cfg.loss.num_atoms, cfg.loss.return_bound)
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(cfg.optim))
        self.critic_optim = Adam(self.critics.parameters(), cfg.optim)
        self.delay = cfg.loss.policy_delay
        if self.bounds_returns:
            self.normalizer.bound_returns(cfg.loss.return_bound)

    def build_network(self, outputs: int, cfg: NetworkConfig, **options: Any) -> BatchNormNetwork:
        expansion = self.cfg.network.expansion
        observation = self.spec.observation.for_critic if "action_size" in options else self.spec.observation
        return BatchNormNetwork(observation, outputs, cfg, expansion=expansion, **options)

    def project(self, network: nn.Module) -> None:
        project_weights(network)
        project_norm_layers(network)

    def default_target_entropy(self) -> float:
        return 0.5 * self.spec.action.size * math.log(2 * math.pi * math.e * TARGET_STD**2)

    @torch.no_grad()
    def target_distribution(self, batch: TensorDict, next_logits: Tensor, next_log_prob: Tensor) -> Tensor:
        """The whole distribution of the target critic with the lower mean, after one Bellman step."""
        lower = self.atoms.with_lower_mean(*next_logits.softmax(-1))
        soft_values = self.atoms.values - self.alpha * next_log_prob
        return self.atoms.project(batch["next", "reward"] + batch["discount"] * soft_values, lower)

    def critic_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            next_action, next_log_prob = self.policy(batch["next", "observation"]).sample()
        # One batch, so that both halves are normalised by the statistics of their mixture.
        observations = torch.cat([batch["observation"], batch["next", "observation"]])
        actions = torch.cat([batch["action"], next_action])
        _, next_features = self.target_critics.features(observations, actions, train=True).chunk(2, -2)
        target = self.target_distribution(batch, self.target_critics.head(next_features), next_log_prob)
        features, _ = self.critics.features(observations, actions, train=True).chunk(2, -2)
        log_probs = self.critics.head(features).log_softmax(-1)
        loss = -(batch["weight"] * (target * log_probs).sum(-1, keepdim=True)).mean()
        q = self.atoms.mean(log_probs.detach().exp())
        batch["td_error"] = (q - self.atoms.mean(target)).abs().amax(0).squeeze(-1)
        return loss, {"q_loss": loss, "q_value": q.mean()}

    def logged_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self.atoms.mean(self.critics(observation, action).softmax(-1)).mean(0)

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        observations = torch.cat([batch["observation"], batch["next", "observation"]])
        features, _ = self.actor.features(observations, train=True).chunk(2)
        action, log_prob = self.distribution(self.actor.head(features)).sample()
        q = self.atoms.mean(self.critics(batch["observation"], action).softmax(-1)).amin(0)
        loss = (self.alpha * log_prob - q).mean()
        return loss, {"actor_loss": loss, "entropy": -log_prob.mean()}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.critic_loss(batch)
        self.critic_optim.minimize(loss)
        self.project(self.critics)
        polyak_update(self.target_critics, self.critics, self.cfg.optim.target_update_polyak)
        return metrics

    def delayed_update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.actor_loss(batch)
        self.actor_optim.minimize(loss)
        self.project(self.actor)
        metrics["alpha"] = self.alpha
        self.update_alpha(metrics["entropy"])
        return metrics

    def whole_update(self, batch: TensorDict, delayed: bool) -> Metrics:
        if delayed and self.actor_goes_first:
            return self.delayed_update(batch) | self.update(batch)
        return super().whole_update(batch, delayed)


if __name__ == "__main__":
    from sotarl import main

    main(FlashSAC, "flashsac")
