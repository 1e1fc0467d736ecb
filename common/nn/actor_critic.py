"""The policy and value networks of the on-policy algorithms."""

import math

import torch
from pydantic import Field
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.config import NetworkConfig
from sotarl.common.gae import generalized_advantage_estimate
from sotarl.common.nn.distributions import Categorical, Gaussian
from sotarl.common.nn.networks import Linear, Network
from sotarl.common.spec import Spec


class PolicyNetworkConfig(NetworkConfig):
    log_std_init: float = Field(description="The log of a continuous policy's first standard deviation.")


class ActorCriticConfig(PolicyNetworkConfig):
    shared: bool = Field(description="Whether the policy and the value share one network.")


class PolicyNetwork(nn.Module):
    """A Gaussian whose spread does not depend on the state, or a categorical choice per dimension."""

    def __init__(self, spec: Spec, cfg: PolicyNetworkConfig, value_head: bool = False) -> None:
        super().__init__()
        continuous = spec.action.kind == "continuous"
        self.counts = [] if continuous else spec.action.counts
        self.size = spec.action.size if continuous else sum(self.counts)
        self.log_std = nn.Parameter(torch.full((self.size,), cfg.log_std_init)) if continuous else None
        self.network = Network(spec.observation, self.size + value_head, cfg)
        _init_orthogonal(self.network, heads=[(self.size, 0.01)] + [(1, 1.0)] * value_head)

    def policy(self, observation: Tensor) -> Gaussian | Categorical:
        return self._distribution(self.network(observation))

    def _distribution(self, outputs: Tensor) -> Gaussian | Categorical:
        outputs = outputs[:, : self.size]
        return Categorical(outputs, self.counts) if self.log_std is None else Gaussian(outputs, self.log_std)


class ActorCritic(PolicyNetwork):
    """With `network.shared`, the value is one more output of the policy's network."""

    def __init__(self, spec: Spec, cfg: ActorCriticConfig) -> None:
        super().__init__(spec, cfg, value_head=cfg.shared)
        self.critic = None if cfg.shared else Network(spec.observation, 1, cfg)
        if self.critic is not None:
            _init_orthogonal(self.critic, heads=[(1, 1.0)])

    def value(self, observation: Tensor) -> Tensor:
        return self.network(observation)[:, -1:] if self.critic is None else self.critic(observation)

    def forward(self, observation: Tensor) -> tuple[Gaussian | Categorical, Tensor]:
        outputs = self.network(observation)
        return self._distribution(outputs), outputs[:, -1:] if self.critic is None else self.critic(
            observation
        )

    def estimate(self, rollout: TensorDict, gamma: float, gae_lambda: float) -> dict[str, Tensor]:
        """Each frame's log-probability, value, GAE advantage and value target, as [envs, steps, 1]."""
        rows = rollout.reshape(-1)
        after = rollout["next"]
        shape = (*rollout.shape, 1)
        policy, value = self(rows["observation"])
        value = value.reshape(shape)
        next_value = self.value(rows["next", "observation"]).reshape(shape)
        advantage, value_target = generalized_advantage_estimate(
            gamma, gae_lambda, value, next_value, after["reward"], after["done"], after["terminated"]
        )
        log_prob = policy.log_prob(rows["action"]).reshape(shape)
        return {"log_prob": log_prob, "value": value, "advantage": advantage, "value_target": value_target}


@torch.no_grad()
def _init_orthogonal(network: Network, heads: list[tuple[int, float]]) -> None:
    """`heads` gives the width and the gain of each block of the last layer's outputs."""
    for module in network.modules():
        if isinstance(module, Linear | nn.Conv2d):
            nn.init.orthogonal_(module.weight, math.sqrt(2))
            nn.init.zeros_(module.bias)  # type: ignore[arg-type]
    blocks = network.layers[-1].weight.split([width for width, _ in heads], -1)
    for block, (_, gain) in zip(blocks, heads, strict=True):
        block.copy_(nn.init.orthogonal_(torch.empty(block.shape), gain))
