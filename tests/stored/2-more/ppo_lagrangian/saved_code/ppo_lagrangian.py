"""PPO with a limit on the mean episode cost: Ray et al., 2019, https://cdn.openai.com/safexp-short.pdf

The policy climbs the reward's advantage, less a multiplier times the cost's. multiplier.py steers that.
Departure from the paper: the limit is judged on greedy actions, and the multiplier sees sampled ones. So late
in the run a penalty on the entropy brings the two together.
"""

import torch
from pydantic import Field, NonNegativeFloat
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.lagrangian.multiplier import CostLimit, Multiplier
from sotarl.algos.ppo.ppo import PPO, PPOConfig, PPOLossConfig
from sotarl.common.actor_critic_agent import ValueHead
from sotarl.common.agent import Metrics
from sotarl.common.spec import Spec

# Entropy above a ceiling is penalised. For each action dimension, that falls from the first of these to the
# second over the budget. The second is a Gaussian's, with a standard deviation of 0.05.
FIRST_CEILING = 2.4
LAST_CEILING = -1.6


class PPOLagrangianLossConfig(CostLimit, PPOLossConfig):
    sharpening: NonNegativeFloat = Field(description="The most weight that the late penalty on entropy has.")


class PPOLagrangianConfig(PPOConfig):
    loss: PPOLagrangianLossConfig

    @property
    def cost_limit(self) -> float:
        return self.loss.cost_limit


class PPOLagrangian(PPO):
    config_type = PPOLagrangianConfig
    env_extras = {"cost": (1,)}  # noqa: RUF012
    optional_modules = (*PPO.optional_modules, "cost_head", "multiplier")
    cfg: PPOLagrangianConfig

    def __init__(self, cfg: PPOLagrangianConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.cost_head = ValueHead(self)
        self.multiplier = Multiplier(cfg, period=cfg.collector.frames_per_batch / cfg.env_count)

    def after_rollout(self, rollout: TensorDict) -> Metrics:
        self.multiplier.observe(rollout["next", "cost"], rollout["next", "done"])
        return super().after_rollout(rollout) | self.multiplier.adjust(self)

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        targets = super().targets(rollout)
        cost = self.multiplier.scale(rollout["next", "cost"])
        cost_advantage, cost_target = self.cost_head.estimate(
            rollout, cost, self.cfg.optim.gamma, self.cfg.loss.gae_lambda
        )
        multiplier = self.multiplier.value
        advantage = (targets["advantage"] - multiplier * cost_advantage) / (1 + multiplier)
        advantage = self.sharpened(advantage, targets["log_prob"])
        return targets | {"advantage": advantage, "cost_target": cost_target}

    def sharpened(self, advantage: Tensor, log_prob: Tensor) -> Tensor:
        """A bonus for likely actions has the policy gradient of a penalty on entropy."""
        entropy = -self.ranks.mean(log_prob.mean())
        progress = self.frames / self.cfg.collector.total_frames
        ceiling = FIRST_CEILING + progress * (LAST_CEILING - FIRST_CEILING)
        excess = torch.clamp(entropy / self.spec.action.size - ceiling, 0, 1)
        _, spread = self.ranks.mean_and_std(advantage, correction=0)
        return advantage + self.cfg.loss.sharpening * excess * spread * (log_prob + entropy)

    def update(self, batch: TensorDict) -> Metrics:
        return super().update(batch) | {"cost_loss": self.cost_head.update(batch, batch["cost_target"])}


if __name__ == "__main__":
    from sotarl import main

    main(PPOLagrangian, "ppo_lagrangian")
