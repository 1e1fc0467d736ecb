"""The policy and value networks of the on-policy algorithms."""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.config import ActorOptim, NetworkConfig, OptimConfig
from sotarl.common.gae import generalized_advantage_estimate
from sotarl.common.nn.distributions import Categorical, Gaussian, Mixed
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.initialization import orthogonal_init
from sotarl.common.nn.networks import Network
from sotarl.common.nn.optim import Optimizer, actor_settings
from sotarl.common.nn.recurrent import MemoryConfig
from sotarl.common.spec import Spec

POLICY_GAIN = 0.01
VALUE_GAIN = 1.0
Policy = Gaussian | Categorical | Mixed


class PolicyNetworkConfig(NetworkConfig):
    log_std_init: float = Field(description="The log of a continuous policy's first standard deviation.")


class ActorCriticConfig(MemoryConfig, PolicyNetworkConfig):
    shared: bool = Field(description="Whether the policy and the value share one network.")

    @model_validator(mode="after")
    def _critic_can_read_its_own(self) -> Self:
        if self.shared and self.critic_keys:
            raise ValueError("network.critic_keys needs network.shared=false, or the actor would read them")
        return self


def check_minibatches(frames_per_batch: int, batch_size: int) -> None:
    """For a config's validator."""
    if frames_per_batch % batch_size:
        raise ValueError(
            f"collector.frames_per_batch={frames_per_batch} must be a multiple of "
            f"optim.batch_size={batch_size}"
        )


def check_actor_rate(optim: ActorOptim, network: ActorCriticConfig) -> None:
    """For a config's validator."""
    if network.shared and actor_settings(optim) != optim:
        raise ValueError(
            "With network.shared=true the actor has no weights of its own, so optim.actor_lr_ratio and "
            "optim.cosine_actor_lr cannot apply. Set network.shared=false, or use optim.lr and "
            "optim.cosine_lr"
        )


class PolicyNetwork(nn.Module):
    """A Gaussian with one learnt spread for all states, a categorical for each dimension, or both."""

    network_type: ClassVar[type[Network]] = Network

    def __init__(self, spec: Spec, cfg: PolicyNetworkConfig, value_head: bool = False) -> None:
        super().__init__()
        self.observation_spec = spec.observation
        self.action_spec = spec.action
        self.counts = spec.action.counts
        self.size = spec.action.width
        continuous = spec.action.continuous_size
        self.log_std = nn.Parameter(torch.full((continuous,), cfg.log_std_init)) if continuous else None
        heads = [(self.size, POLICY_GAIN)]
        if value_head:
            heads.append((1, VALUE_GAIN))
        self.network: Any = self._orthogonal_network(spec.observation, cfg, heads)

    def policy(self, observation: Tensor) -> Policy:
        return self.distribution(self.network(observation), observation)

    def distribution(self, outputs: Tensor, observation: Tensor) -> Policy:
        outputs = outputs[:, : self.size]
        legal = self.observation_spec.legal_actions(observation)
        if self.log_std is None:
            return Categorical(outputs, self.counts, legal)
        if not self.counts:
            return Gaussian(outputs, self.log_std)
        mean, logits = outputs.split([self.action_spec.continuous_size, sum(self.counts)], -1)
        return Mixed(self.action_spec, Gaussian(mean, self.log_std), Categorical(logits, self.counts, legal))

    def _orthogonal_network(self, spec: Any, cfg: NetworkConfig, heads: list[tuple[int, float]]) -> Network:
        """`heads` gives the width and the gain of each block of the last layer's outputs."""
        widths = [width for width, _ in heads]
        network = self.network_type(spec, sum(widths), cfg)
        orthogonal_init(network)
        blocks = network.layers[-1].weight.detach().split(widths, -1)
        for block, (_, gain) in zip(blocks, heads, strict=True):
            block.copy_(nn.init.orthogonal_(torch.empty(block.shape), gain))
        return network


class ActorCritic(PolicyNetwork):
    """With `network.shared`, the value is one more output of the policy's network.

    With a `critic_spec`, the critic reads other observations than the policy: a batch's `critic_observation`.
    """

    carry_size = 0
    # Whether `estimate` also gives each frame's `policy`, for its `kl_from`.
    keeps_policy = False

    def __init__(
        self, spec: Spec, cfg: ActorCriticConfig, critic_spec: SeveralObservations | None = None
    ) -> None:
        super().__init__(spec, cfg, value_head=cfg.shared)
        self.critic: Any = None
        if not cfg.shared:
            observation = critic_spec or spec.observation.for_critic
            self.critic = self._orthogonal_network(observation, cfg, [(1, VALUE_GAIN)])

    @property
    def actor_parameters(self) -> list[Tensor]:
        return [*self.network.parameters(), *([] if self.log_std is None else [self.log_std])]

    def set_actor_rate(self, optimizer: Optimizer, cfg: OptimConfig) -> None:
        """Gives the policy's parameters the actor's learning rate. The optimiser also has the critic's."""
        settings = actor_settings(cfg)
        if settings != cfg:
            optimizer.set_separate_rate(self.actor_parameters, settings)

    def value(self, observation: Tensor) -> Tensor:
        return self.network(observation)[:, -1:] if self.critic is None else self.critic(observation)

    def forward(self, observation: Tensor, critic_observation: Tensor | None = None) -> tuple[Policy, Tensor]:
        outputs = self.network(observation)
        policy = self.distribution(outputs, observation)
        if self.critic is None:
            return policy, outputs[:, -1:]
        return policy, self.critic(observation if critic_observation is None else critic_observation)

    def evaluate_rollout(self, rows: TensorDict) -> tuple[Policy, Tensor, Tensor]:
        """For each of a rollout's rows: the policy, the value, and the next observation's value."""
        policy, value = self(*model_inputs(rows))
        return policy, value, self.value(critic_input(rows["next"]))

    def estimate(self, rollout: TensorDict, gamma: float, gae_lambda: float) -> dict[str, Tensor]:
        """Each frame's log-probability, value, GAE advantage and value target, as [envs, steps, 1]."""
        rows = rollout.reshape(-1)
        after = rollout["next"]
        shape = (*rollout.shape, 1)
        policy, value, next_value = self.evaluate_rollout(rows)
        value = value.reshape(shape)
        next_value = next_value.reshape(shape)
        advantage, value_target = generalized_advantage_estimate(
            gamma, gae_lambda, value, next_value, after["reward"], after["done"], after["terminated"]
        )
        log_prob = policy.log_prob(rows["action"]).reshape(shape)
        columns = {"log_prob": log_prob, "value": value, "advantage": advantage, "value_target": value_target}
        if self.keeps_policy:
            columns["policy"] = policy.as_columns().unflatten(0, rollout.shape)
        return columns


def critic_input(rows: TensorDict) -> Tensor:
    return model_inputs(rows)[-1]


def model_inputs(rows: TensorDict) -> list[Tensor]:
    """The observation, and the critic's own if there is one."""
    return [rows[key] for key in ("observation", "critic_observation") if key in rows]
