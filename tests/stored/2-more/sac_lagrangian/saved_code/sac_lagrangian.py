"""SAC with a limit on the mean episode cost: Ray et al., 2019, https://cdn.openai.com/safexp-short.pdf

The policy climbs Q, less a multiplier times a critic of the cost. multiplier.py steers that.
Departures from the paper, which uses PPO: the limit is judged on greedy actions. So the cost's critic follows
the greedy policy, and the share of greedy actions in collection rises over the run.
"""

from typing import Any, Self

import torch
from pydantic import Field, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.lagrangian.multiplier import CostLimit, Multiplier
from sotarl.algos.sac.sac import SAC, SACConfig, SACLossConfig
from sotarl.common.agent import Metrics
from sotarl.common.batches.transitions import TransitionReplay
from sotarl.common.config import Fraction
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec, TransitionArrays

# The multiplier takes one step of loss.multiplier_lr in this many updates.
UPDATES_IN_A_PERIOD = 250
# The shares of the budget between which the share of greedy actions rises from 0 to loss.greedy_share.
RISE_START = 0.4
RISE_END = 0.8


class SACLagrangianLossConfig(CostLimit, SACLossConfig):
    greedy_share: Fraction = Field(description="The share of greedy actions in collection, late in the run.")


class SACLagrangianConfig(SACConfig):
    loss: SACLagrangianLossConfig

    @property
    def cost_limit(self) -> float:
        return self.loss.cost_limit

    @model_validator(mode="after")
    def _single_steps(self) -> Self:
        if self.replay_buffer.n_step > 1 or self.relabels_goals:
            raise ValueError("sac_lagrangian needs replay_buffer.n_step=1 and replay_buffer.her=false")
        return self


class WatchedReplay(TransitionReplay):
    """Shows the multiplier each new step. A batch has mostly the costs of earlier policies."""

    def __init__(self, cfg: Any, agent: "SACLagrangian", dataset: Any) -> None:
        self.multiplier = agent.multiplier
        self.device = agent.device
        super().__init__(cfg, agent, dataset)

    def add(self, transitions: TransitionArrays) -> None:
        super().add(transitions)
        cost, done = (torch.as_tensor(transitions["next", key]).to(self.device) for key in ("cost", "done"))
        self.multiplier.observe(cost, done)


class SACLagrangian(SAC):
    config_type = SACLagrangianConfig
    env_extras = {"cost": (1,)}  # noqa: RUF012
    learns_from = WatchedReplay
    optional_modules = (
        *SAC.optional_modules,
        *("cost_critic", "target_cost_critic", "cost_optim", "multiplier"),
    )
    cfg: SACLagrangianConfig

    def __init__(self, cfg: SACLagrangianConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        if self.mixed:
            self.cost_critic = self.mixed.build_critics(ensemble=1)
        else:
            self.cost_critic = Network(
                spec.observation.for_critic, 1, cfg.network, action_size=spec.action.size, ensemble=1
            )
        self.target_cost_critic = frozen_copy(self.cost_critic)
        self.cost_optim = Adam(self.cost_critic.parameters(), cfg.optim)
        self.multiplier = Multiplier(cfg, period=UPDATES_IN_A_PERIOD / cfg.optim.utd_ratio / cfg.env_count)

    def explore(self, observation: Tensor) -> Tensor:
        policy = self.policy(observation)
        sampled, _ = policy.sample()
        progress = self.frames / self.cfg.collector.total_frames
        rise = torch.clamp((progress - RISE_START) / (RISE_END - RISE_START), 0, 1)
        is_greedy = torch.rand_like(sampled[:, :1]) < rise * self.cfg.loss.greedy_share
        return torch.where(is_greedy, policy.mode(), sampled)

    def recur_sampled(self, observation: Tensor, reward: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        return super().explore(observation), carry

    def cost_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        with torch.no_grad():
            after = batch["next"]
            next_value = self.target_cost_critic(after["observation"], self.act(after["observation"]))[0]
            target = self.multiplier.scale(after["cost"]) + batch["discount"] * next_value
        q = self.cost_critic(batch["observation"], batch["action"])[0]
        loss = 0.5 * (batch["weight"] * (q - target).square()).mean()
        return loss, {"cost_loss": loss}

    def policy_q(self, observation: Tensor, action: Tensor) -> Tensor:
        multiplier = self.multiplier.value
        penalty = multiplier * self.cost_critic(observation, action)[0]
        return (super().policy_q(observation, action) - penalty) / (1 + multiplier)

    def update_critics(self, batch: TensorDict) -> Metrics:
        metrics = self.multiplier.adjust(self)
        loss, cost_metrics = self.cost_loss(batch)
        self.cost_optim.minimize(loss)
        polyak_update(self.target_cost_critic, self.cost_critic, self.cfg.optim.target_update_polyak)
        return super().update_critics(batch) | cost_metrics | metrics


if __name__ == "__main__":
    from sotarl import main

    main(SACLagrangian, "sac_lagrangian")
