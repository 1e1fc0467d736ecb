"""Fitted Q evaluation: Le, Voloshin and Yue, 2019, https://arxiv.org/abs/1903.08738

A critic learns the value of a fixed policy from logged transitions. Departure from the paper: the critic
is also told how many steps are left. So its value, like the data's own return, stops at the time limit.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from tensordict import TensorDict
from torch import Tensor
from torch.nn import functional

from sotarl.common.agent import Agent, Metrics
from sotarl.common.batches.transitions import DatasetTransitions
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.machine import resolve_auto
from sotarl.common.config import OfflineConfig, OfflinePolyakOptim
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.loops.offline import UPDATES_IN_A_ROUND
from sotarl.common.loops.updates import Update
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update, reinitialize
from sotarl.common.nn.optim import Adam

# The horizon ends, at the latest, where a reward counts for this little.
NEGLIGIBLE_DISCOUNT = 1e-3
VALUES_AT_ONCE = 2**20


class EstimateOptim(OfflinePolyakOptim):
    gamma: float = Field(gt=0, le=0.9999, description="The discount, the same for every policy.")


class EstimateConfig(OfflineConfig):
    optim: EstimateOptim
    repeats: PositiveInt = Field(le=1_000, description="How many critics are fitted for each policy.")

    @property
    def planned_updates(self) -> float:
        return self.repeats * self.optim.gradient_steps


def episode_horizons(dataset: Dataset, gamma: float, time_limit: int | None) -> np.ndarray:
    """How many steps each episode had: its length if it was cut short, and otherwise the time limit."""
    was_cut = ~dataset.terminated[dataset.done]
    longest = math.ceil(math.log(NEGLIGIBLE_DISCOUNT) / math.log(gamma))
    limit = max(time_limit or 0, dataset.lengths.max()) if time_limit or was_cut.any() else longest
    return np.where(was_cut, dataset.lengths, limit).clip(max=longest)


def discounted_returns(dataset: Dataset, gamma: float) -> np.ndarray:
    steps = np.arange(len(dataset)) - np.repeat(dataset.starts, dataset.lengths)
    return np.add.reduceat(dataset.reward * gamma**steps, dataset.starts)


def in_blocks(observations: np.ndarray, *others: np.ndarray) -> Iterator[tuple[Tensor, ...]]:
    rows = max(1, VALUES_AT_ONCE // (256 + observations[0].size))
    return zip(*(torch.from_numpy(array).split(rows) for array in (observations, *others)), strict=True)


class FittedQ(Agent):
    """A batch is a dataset's, with the policy's action at the next observation as `("next", "action")`."""

    config_type = EstimateConfig
    action_kinds = ("continuous", "discrete", "multi_discrete", "mixed")
    cfg: EstimateConfig
    # Entry n is the discounted sum of n rewards of 1.
    discounted_steps: Tensor
    # The data's mean, scale, lowest and highest reward.
    reward_statistics: Tensor

    def __init__(self, cfg: EstimateConfig, dataset: Dataset, horizon: int) -> None:
        super().__init__(cfg, dataset.spec)
        width = self.spec.action.width
        self.critic = Network(self.spec.observation, 1, cfg.network, action_size=width + 1)
        self.target = frozen_copy(self.critic)
        self.optim = Adam(self.critic.parameters(), cfg.optim)
        self.horizon = horizon
        gamma = cfg.optim.gamma
        self.register_buffer("discounted_steps", (1 - gamma ** torch.arange(horizon + 1)) / (1 - gamma))
        self.register_buffer("reward_statistics", torch.tensor(_reward_statistics(dataset)))
        self.study(dataset)

    def restart(self) -> None:
        reinitialize(self.critic)
        self.target.load_state_dict(self.critic.state_dict())
        self.optim.reset()

    def q(self, network: Network, observation: Tensor, action: Tensor, steps_left: Tensor) -> Tensor:
        """The network gives a standardised reward for each step left. So with no steps left, Q is 0."""
        mean, scale, _, _ = self.reward_statistics
        weight = self.discounted_steps[steps_left]
        time = 2 * weight / self.discounted_steps[-1] - 1
        output = network(observation, torch.cat([self._action_features(action), time], -1))
        return weight * (mean + scale * output)

    def possible(self, value: Tensor, steps_left: Tensor) -> Tensor:
        """`value` within what the data's rewards could add up to. So a fit cannot diverge."""
        _, _, lowest, highest = self.reward_statistics
        weight = self.discounted_steps[steps_left]
        return value.clamp(weight * lowest, weight * highest)

    def critic_loss(self, batch: TensorDict, steps_left: Tensor) -> Tensor:
        after = batch["next"]
        with torch.no_grad():
            next_q = self.q(self.target, after["observation"], after["action"], steps_left - 1)
            target = after["reward"] + batch["discount"] * self.possible(next_q, steps_left - 1)
        q = self.q(self.critic, batch["observation"], batch["action"], steps_left)
        _, scale, _, _ = self.reward_statistics
        return ((q - target) / scale).square().mean()

    def update(self, batch: TensorDict) -> Metrics:
        # A transition does not depend on the time, so it serves for any number of steps left.
        steps_left = torch.randint(1, self.horizon + 1, batch["discount"].shape, device=self.device)
        loss = self.critic_loss(batch, steps_left)
        self.optim.minimize(loss)
        polyak_update(self.target, self.critic, self.cfg.optim.target_update_polyak)
        return {"critic_loss": loss}

    def _action_features(self, action: Tensor) -> Tensor:
        values, choices = self.spec.action.split(action)
        codes = [functional.one_hot(choices[:, i], count) for i, count in enumerate(self.spec.action.counts)]
        return torch.cat([values, *codes], -1).float()


def _reward_statistics(dataset: Dataset) -> list[float]:
    reward = dataset.reward
    mean = float(reward.mean(dtype=np.float64))
    # After a terminal, each step is worth 0.
    possible = np.append(reward, 0) if dataset.terminated.any() else reward
    scale = float(reward.std(dtype=np.float64)) + abs(mean) * bool(dataset.terminated.any())
    return [mean, scale or 1.0, float(possible.min()), float(possible.max())]


class Estimator:
    """Fits critics to one dataset. One graph serves all policies, as it reads their actions from a tensor."""

    def __init__(self, cfg: EstimateConfig, dataset: Dataset) -> None:
        resolved: Any = resolve_auto(cfg, None)
        self.optim = cfg.optim
        self.dataset = dataset
        self.horizons = episode_horizons(dataset.whole, cfg.optim.gamma, cfg.env.max_episode_steps)
        self.agent = FittedQ(resolved, dataset, int(self.horizons.max())).to(resolved.device).eval()
        self.batches = DatasetTransitions(resolved, self.agent, dataset)
        self.batches.columns["next", "action"] = self.batches.columns["action"].clone()
        compiler = Compiler(resolved, self.agent, cfg.compile)
        self.update = Update(self.agent.update, self.batches.sample, compiler)
        compiler.finish()

    def fit(self, first_actions: np.ndarray, next_actions: np.ndarray) -> float:
        """One estimate, from the policy's actions at each whole episode's start and each next observation."""
        self.batches.columns["next", "action"].copy_(torch.from_numpy(next_actions))
        self.agent.restart()
        for done in range(self.optim.gradient_steps):
            if done % UPDATES_IN_A_ROUND == 0:
                self.agent.optim.schedule(done / self.optim.gradient_steps)
            self.update()
        return self._mean_first_value(first_actions)

    @torch.no_grad()
    def _mean_first_value(self, first_actions: np.ndarray) -> float:
        agent = self.agent
        first_observations = self.dataset.observation[self.dataset.whole.starts]
        values = []
        for block in in_blocks(first_observations, first_actions, self.horizons[:, None]):
            observation, action, horizon = (tensor.to(agent.device) for tensor in block)
            q = agent.q(agent.critic, agent.normalizer(observation), action, horizon)
            values.append(agent.possible(q, horizon))
        return torch.cat(values).mean().item()
