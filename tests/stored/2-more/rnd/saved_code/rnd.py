"""Random Network Distillation: Burda et al., 2019, https://arxiv.org/abs/1810.12894

PPO with a bonus for new observations: a predictor's error in copying a fixed random network. As in Never Give
Up (Badia et al., 2020, https://arxiv.org/abs/2002.06038), it shrinks with each visit within an episode.

Departures: each rollout's bonuses are standardised, their return ends with the episode, and their weight
falls to 0 over the budget. The README gives the reasons.
"""

import re
from typing import Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.ppo.ppo import PPO, PPOConfig, PPOLossConfig
from sotarl.common.actor_critic_agent import ValueHead
from sotarl.common.agent import Metrics
from sotarl.common.config import EnvConfig, Fraction
from sotarl.common.nn.actor_critic import ActorCriticConfig
from sotarl.common.nn.initialization import orthogonal_init
from sotarl.common.nn.networks import Network, frozen_copy
from sotarl.common.nn.normalizer import RunningMoments
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec

# The standard deviation of a rollout's bonuses. Their discounted sums are then of the order of 1.
BONUS_SPREAD = 0.1
# Without it, env.normalize_reward would magnify a small cost for as long as that is the only reward seen.
LEAST_RETURN_SPREAD = 0.1
# The predictor learns from one row in this many.
PREDICTOR_THINNING = 4
MOST_COMPARED_PAIRS = 100_000_000


class RNDNetworkConfig(ActorCriticConfig):
    feature_size: PositiveInt = Field(le=4096, description="The outputs of the random network.")


class RNDLossConfig(PPOLossConfig):
    bonus_coeff: NonNegativeFloat = Field(description="The weight of the bonus's advantage.")
    anneal_bonus: bool = Field(description="Whether that weight falls to 0 over the budget.")
    bonus_gamma: Fraction = Field(description="The discount of the bonus.")
    visit_radius: PositiveFloat | None = Field(
        description="How near an earlier step of the episode must be to count as a visit, as a share of the "
        "spread of the random network's outputs. null counts no visits, which is plain RND."
    )


class RNDConfig(PPOConfig):
    network: RNDNetworkConfig
    loss: RNDLossConfig

    @field_validator("env")
    @classmethod
    def _minigrid_gives_codes(cls, env: EnvConfig) -> EnvConfig:
        """MiniGrid declares its cells' codes as pixels. Divided by 255, all its views would look alike."""
        is_minigrid = re.match(r"(minigrid:)?(MiniGrid|BabyAI)-", env.name or "")
        if is_minigrid and env.library in ("gymnasium", "gym") and not env.wrappers and not env.from_pixels:
            return env.with_keys({"wrappers": ["sotarl.common.envs.codes.CodesAsValues"]})
        return env

    @model_validator(mode="after")
    def _visits_fit_in_memory(self) -> Self:
        pairs = self.collector.frames_per_batch**2 // self.env_count
        if self.loss.visit_radius is not None and pairs > MOST_COMPARED_PAIRS:
            raise ValueError(
                f"Counting visits would compare {pairs:,} pairs of steps, and the limit is "
                f"{MOST_COMPARED_PAIRS:,}. Lower collector.frames_per_batch, raise "
                "collector.env_per_collector, or set loss.visit_radius=null"
            )
        return self


def count_visits(features: Tensor, done: Tensor, radius: float) -> Tensor:
    """For each step, a soft count of the like steps of its episode so far, with itself. [envs, steps, 1]"""
    centred = features - features.mean((0, 1))
    variance = centred.square().sum(-1).mean() + 1e-12
    likeness = (-torch.cdist(centred, centred).square() / (radius**2 * variance)).exp()
    episode = done.cumsum(1) - done.long()
    return 1 + (likeness * (episode == episode.mT)).tril(-1).sum(-1, keepdim=True)


class RND(PPO):
    config_type = RNDConfig
    optional_modules = (*PPO.optional_modules, "target", "predictor", "predictor_optim", "bonus_head")
    cfg: RNDConfig

    def __init__(self, cfg: RNDConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        target, self.predictor = (
            Network(spec.observation, cfg.network.feature_size, cfg.network) for _ in range(2)
        )
        orthogonal_init(target)
        orthogonal_init(self.predictor)
        self.target = frozen_copy(target)
        self.predictor_optim = Adam(self.predictor.parameters(), cfg.optim)
        self.bonus_head = ValueHead(self)
        if cfg.env.normalize_reward:
            self.normalizer.returns = RunningMoments(1, least_spread=LEAST_RETURN_SPREAD)
            self.normalizer.returns.has_floor.fill_(True)

    @property
    def bonus_weight(self) -> Tensor:
        remaining = 1 - self.frames / self.cfg.collector.total_frames
        share = remaining if self.cfg.loss.anneal_bonus else torch.ones_like(remaining)
        return self.cfg.loss.bonus_coeff * share

    def after_rollout(self, rollout: TensorDict) -> Metrics:
        metrics = super().after_rollout(rollout)
        with torch.no_grad():
            reached = rollout["next", "observation"].flatten(0, 1)
            features = self.target(reached).unflatten(0, rollout.shape)
            predicted = self.predictor(reached).unflatten(0, rollout.shape)
        bonus = (predicted - features).square().mean(-1, keepdim=True).sqrt()
        if self.cfg.loss.visit_radius is not None:
            visits = count_visits(features, rollout["next", "done"], self.cfg.loss.visit_radius)
            bonus = bonus / visits.sqrt()
            metrics = metrics | {"visits": visits.mean()}
        mean, std = self.ranks.mean_and_std(bonus)
        rollout["bonus"] = BONUS_SPREAD * (bonus - mean) / (std + 1e-8)
        rollout["features"] = features
        return metrics | {"bonus": mean}

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        targets = super().targets(rollout)
        bonus_advantage, bonus_target = self.bonus_head.estimate(
            rollout, rollout["bonus"], self.cfg.loss.bonus_gamma, self.cfg.loss.gae_lambda
        )
        return targets | {
            "advantage": targets["advantage"] + self.bonus_weight * bonus_advantage,
            "bonus_target": bonus_target,
            "reached": rollout["next", "observation"],
            "features": rollout["features"],
        }

    def predictor_loss(self, batch: TensorDict) -> Tensor:
        rows = max(1, len(batch) // PREDICTOR_THINNING)
        return (self.predictor(batch["reached"][:rows]) - batch["features"][:rows]).square().mean()

    def update(self, batch: TensorDict) -> Metrics:
        predictor_loss = self.predictor_loss(batch)
        self.predictor_optim.minimize(predictor_loss)
        bonus_value_loss = self.bonus_head.update(batch, batch["bonus_target"])
        metrics = {"predictor_loss": predictor_loss, "bonus_value_loss": bonus_value_loss}
        return super().update(batch) | metrics


if __name__ == "__main__":
    from sotarl import main

    main(RND, "rnd")
