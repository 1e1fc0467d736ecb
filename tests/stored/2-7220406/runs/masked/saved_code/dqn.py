"""Deep Q-Network: Mnih et al., 2015, https://doi.org/10.1038/nature14236

With the options of double Q-learning (https://arxiv.org/abs/1509.06461) and a dueling head
(https://arxiv.org/abs/1511.06581). Departure: the dueling streams share every hidden layer.
"""

from typing import Any, Literal

import torch
from pydantic import Field, PositiveInt
from tensordict import TensorDict
from torch import Tensor
from torch.nn.functional import huber_loss

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import NetworkConfig, OffPolicyConfig, OptimConfig, PolyakOptim, Section
from sotarl.common.nn.distributions import pick
from sotarl.common.nn.epsilon_greedy import (
    EpsilonConfig,
    best_legal_action,
    epsilon_after_pretraining,
    scheduled_epsilon,
    sometimes_random,
)
from sotarl.common.nn.networks import Network, frozen_copy, polyak_update
from sotarl.common.nn.optim import Adam, Optimizer, RMSProp
from sotarl.common.spec import Spec


class QLearningOptim(OptimConfig):
    optimizer: Literal["adam", "rmsprop"] = Field(description="adam, or the paper's centred rmsprop.")
    target_update_interval: PositiveInt = Field(
        description="Updates, not frames, between moves of the target network. With "
        "optim.target_update_polyak=0 a move is a copy."
    )


class DQNOptim(PolyakOptim, QLearningOptim):
    pass


class DQNNetworkConfig(NetworkConfig):
    dueling: bool = Field(description="Whether Q is a state value plus an advantage whose mean is 0.")


class QLearningLossConfig(Section):
    double: bool = Field(
        description="Whether the online network chooses the next action, which the target network then "
        "values."
    )


class DQNLossConfig(EpsilonConfig, QLearningLossConfig):
    pass


class DQNConfig(OffPolicyConfig):
    optim: DQNOptim
    network: DQNNetworkConfig
    loss: DQNLossConfig


class DQN(OffPolicyAgent):
    config_type = DQNConfig
    action_kinds = ("discrete",)
    obeys_masks = True
    policy_modules = ("network",)
    optim: Optimizer
    cfg: DQNConfig

    def __init__(self, cfg: DQNConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        action_count = spec.action.counts[0]
        # A dueling head has one more output: the state's value.
        outputs = action_count + 1 if cfg.network.dueling else action_count
        self.network = Network(spec.observation, outputs, cfg.network)
        self.target_network = frozen_copy(self.network)
        if cfg.optim.optimizer == "adam":
            self.optim = Adam(self.network.parameters(), cfg.optim)
        else:
            # The paper's 0.01 goes with a loss that is summed over the batch. Ours is a mean.
            eps = 0.01 / cfg.optim.batch_size**2
            self.optim = RMSProp(self.network.parameters(), cfg.optim, decay=0.95, eps=eps, centered=True)

    @classmethod
    def settings_after_pretraining(cls, config: dict[str, Any]) -> dict[str, Any]:
        return epsilon_after_pretraining(config)

    def q_values(self, network: Network, observation: Tensor) -> Tensor:
        outputs = network(observation)
        if not self.cfg.network.dueling:
            return outputs
        value = outputs[:, :1]
        advantage = outputs[:, 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)

    @property
    def epsilon(self) -> Tensor:
        return scheduled_epsilon(self.cfg.loss, self.frames)

    def best_action(self, q: Tensor, observation: Tensor) -> Tensor:
        return best_legal_action(self.spec, observation, q)

    def act(self, observation: Tensor) -> Tensor:
        return self.best_action(self.q_values(self.network, observation), observation)

    def epsilon_greedy(self, observation: Tensor, epsilon: Tensor | float) -> Tensor:
        return sometimes_random(self.spec, observation, self.act(observation), epsilon)

    def explore(self, observation: Tensor) -> Tensor:
        return self.epsilon_greedy(observation, self.epsilon)

    def recur_sampled(self, observation: Tensor, reward: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """With the last epsilon of the schedule. An offline script has none, so it is greedy."""
        return self.epsilon_greedy(observation, getattr(self.cfg.loss, "eps_end", 0.0)), carry

    @torch.no_grad()
    def next_value(self, next_observation: Tensor) -> Tensor:
        next_q = self.q_values(self.target_network, next_observation)
        if self.cfg.loss.double:
            return pick(next_q, self.act(next_observation))
        if self.cfg.env.action_mask:
            return pick(next_q, self.best_action(next_q, next_observation))
        return next_q.amax(-1, keepdim=True)

    def logged_q(self, observation: Tensor, action: Tensor) -> Tensor:
        return pick(self.q_values(self.network, observation), action)

    def td_loss(self, batch: TensorDict, q: Tensor) -> Tensor:
        target = batch["next", "reward"] + batch["discount"] * self.next_value(batch["next", "observation"])
        batch["td_error"] = (q - target).detach().abs().squeeze(-1)
        return (batch["weight"] * huber_loss(q, target, reduction="none")).mean()

    def q_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        q = pick(self.q_values(self.network, batch["observation"]), batch["action"])
        loss = self.td_loss(batch, q)
        return loss, {"q_loss": loss, "q_value": q.mean(), "epsilon": self.epsilon}

    def update(self, batch: TensorDict) -> Metrics:
        loss, metrics = self.q_loss(batch)
        self.optim.minimize(loss)
        due = self.optim.steps % self.cfg.optim.target_update_interval == 0
        polyak_update(self.target_network, self.network, self.cfg.optim.target_update_polyak, when=due)
        return metrics


if __name__ == "__main__":
    from sotarl import main

    main(DQN, "dqn")
