"""Behaviour cloning: Pomerleau, 1991, https://doi.org/10.1162/neco.1991.3.1.88

Supervised learning of the data's actions, which reads no rewards. Discrete actions are fitted by
cross-entropy, and continuous ones by squared error. Their spread is fitted apart, for sampling only.
A mixed action's loss is the sum of the two.

It may predict a chunk of actions, from a history of observations.
"""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.carries import Chunks
from sotarl.common.config import Config
from sotarl.common.config.cloning import CloningConfig
from sotarl.common.errors import UserError
from sotarl.common.nn.distributions import Categorical, Gaussian, Mixed
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.networks import Network
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec

# The share of the variance estimate that each batch replaces.
SPREAD_RATE = 0.02


class BCConfig(CloningConfig):
    pass


class BC(OffPolicyAgent):
    config_type = BCConfig
    action_kinds = ("continuous", "discrete", "multi_discrete", "mixed")
    obeys_masks = True
    learns_from = "actions"
    policy_modules = ("actor", "variance")
    cfg: BCConfig
    variance: Tensor

    def __init__(self, cfg: BCConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.is_continuous = spec.action.kind == "continuous"
        history = cfg.network.history_length
        inputs: Any = SeveralObservations(spec.observation, history) if history > 1 else spec.observation
        self.actor = Network(inputs, cfg.network.chunk_length * spec.action.width, cfg.network)
        self.chunks = Chunks(cfg.network, spec)
        self.carry_size = self.chunks.size
        self.optim = Adam(self.actor.parameters(), cfg.optim)
        # The running mean of each continuous dimension's squared error.
        size = spec.action.continuous_size
        self.register_buffer("variance", torch.ones(size) if size else None)

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        """It can also clone actions that have no bounds."""
        super(OffPolicyAgent, cls).check_actions(cfg, spec)
        for key in ("chunk_length", "history_length"):
            if spec.observation.mask is not None and getattr(cfg.network, key) > 1:
                raise UserError(
                    f"An action mask holds for one step, so it cannot go with network.{key} above 1. Set "
                    "that to 1, or set env.action_mask=false."
                )

    def policy(self, observation: Tensor) -> Any:
        """It has a row for each action of each chunk. So do `act` and `explore`."""
        spec = self.spec.action
        outputs = self.actor(observation).reshape(-1, spec.width)
        if self.is_continuous:
            return self.gaussian(outputs)
        values, logits = outputs.split([spec.continuous_size, sum(spec.counts)], -1)
        choices = Categorical(logits, spec.counts, self.spec.observation.legal_actions(observation))
        return Mixed(spec, self.gaussian(values), choices) if spec.kind == "mixed" else choices

    def gaussian(self, outputs: Tensor) -> Gaussian:
        mean = outputs.tanh() if self.spec.action.bounded else outputs
        return Gaussian(mean, 0.5 * self.variance.log())

    def act(self, observation: Tensor) -> Tensor:
        return self.policy(observation).mode()

    def explore(self, observation: Tensor) -> Tensor:
        spec = self.spec.action
        action = self.policy(observation).sample()
        if not spec.continuous_size or not spec.bounded:
            return action
        values, choices = spec.split(action)
        return values.clamp(-1, 1) if self.is_continuous else spec.join(values.clamp(-1, 1), choices)

    def plans(self, observation: Tensor, exploring: bool = False) -> Tensor:
        """A chunk of actions [B, chunk_length, size], for acting and for validation."""
        actions = self.explore(observation) if exploring else self.act(observation)
        return actions.reshape(-1, self.cfg.network.chunk_length, self.spec.action.size)

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        if not self.chunks.size:
            return self.plans(observation, exploring)[:, 0], carry
        return self.chunks.step(observation, carry, lambda seen: self.plans(seen, exploring))

    def actions(self, batch: TensorDict) -> Tensor:
        return batch["action"].reshape(-1, self.spec.action.size)

    def squared_error(self, mean: Tensor, values: Tensor) -> Tensor:
        squared_error = (mean - values).square().mean(0)
        self.variance.lerp_(self.ranks.mean(squared_error.detach()), SPREAD_RATE)
        return squared_error.mean()

    def continuous_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        loss = self.squared_error(self.act(batch["observation"]), self.actions(batch))
        return loss, {"cloning_loss": loss}

    def discrete_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        return cross_entropy(self.policy(batch["observation"]), self.actions(batch))

    def mixed_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        policy = self.policy(batch["observation"])
        values, choices = self.spec.action.split(self.actions(batch))
        squared_error = self.squared_error(policy.continuous.mode(), values)
        choice_loss, metrics = cross_entropy(policy.discrete, choices)
        loss = squared_error + choice_loss
        return loss, metrics | {"cloning_loss": loss, "squared_error": squared_error}

    def update(self, batch: TensorDict) -> Metrics:
        losses = {"continuous": self.continuous_loss, "mixed": self.mixed_loss}
        loss, metrics = losses.get(self.spec.action.kind, self.discrete_loss)(batch)
        self.optim.minimize(loss)
        return metrics


def cross_entropy(policy: Categorical, choices: Tensor) -> tuple[Tensor, Metrics]:
    loss = -policy.log_prob(choices).mean()
    accuracy = (policy.mode() == choices).float().mean()
    return loss, {"cloning_loss": loss, "accuracy": accuracy}


if __name__ == "__main__":
    from sotarl import main

    main(BC, "bc")
