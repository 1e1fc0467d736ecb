"""Dreamer: Hafner et al., 2020, https://arxiv.org/abs/1912.01603

It follows the authors' code. Departures from it: a sequence may cross an episode's end, where the
state is reset; the actor imagines with the world model as just updated, as in the paper's Algorithm 1;
and evaluation takes the posterior's mean and the tanh of the actor's.
"""

import math
import re
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor
from torch.nn import functional

from sotarl.algos.dreamer.world_model import GaussianHead, WorldModel, WorldModelConfig
from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.compile.recurrence import unroll
from sotarl.common.config import ActorOptim, EnvConfig, Fraction, Section
from sotarl.common.config.sequences import SequenceConfig, SequenceOptim
from sotarl.common.gae import td_lambda_return_estimate
from sotarl.common.nn.distributions import gumbel_noise
from sotarl.common.nn.networks import MLP, add_layer_norm, glorot_init
from sotarl.common.nn.optim import Adam, actor_settings
from sotarl.common.nn.two_hot import one_hot
from sotarl.common.spec import Spec

LARGEST_MEAN = 5
SMALLEST_STD = 1e-4


class DreamerEnvConfig(EnvConfig):
    @model_validator(mode="before")
    @classmethod
    def _leave_the_default_task(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """The defaults are for DeepMind Control's pixels. Drops those that another task cannot use."""
        if re.search(r"-v\d+$", str(keys["name"])) and keys["library"] == "dm_control":
            keys = keys | {"library": "gymnasium", "task": None}
        if keys["from_pixels"] is False:
            keys = keys | {"image_size": None}
        return keys


class DreamerOptim(SequenceOptim, ActorOptim):
    actor_lr_ratio: PositiveFloat = Field(
        description="The actor's learning rate, as a share of the world model's optim.lr."
    )
    critic_lr_ratio: PositiveFloat = Field(
        description="The critic's learning rate, as a share of the world model's optim.lr."
    )


class DreamerNetworkConfig(WorldModelConfig):
    critic_hidden_sizes: list[PositiveInt] = Field(
        description="The widths of the critic's hidden layers. network.hidden_sizes is the actor's."
    )
    init_std: PositiveFloat = Field(description="The actor's first standard deviation, before the tanh.")


class DreamerLossConfig(Section):
    free_nats: NonNegativeFloat = Field(description="The batch's mean KL counts as at least this.")
    kl_coeff: NonNegativeFloat = Field(description="The weight of the KL.")
    reward_coeff: NonNegativeFloat = Field(description="The weight of the reward's loss.")
    continue_coeff: NonNegativeFloat = Field(
        description="The weight of the continue head's loss. With 0, or in DeepMind Control, there is no "
        "such head, and the discount is optim.gamma."
    )
    horizon: int = Field(ge=2, le=1_000, description="The imagined steps.")
    lmbda: Fraction = Field(description="The lambda of the imagined returns.")
    exploration_noise: NonNegativeFloat = Field(
        description="The standard deviation of the noise on a collected action. For discrete actions, the "
        "chance of a random one."
    )


class DreamerConfig(SequenceConfig):
    env: DreamerEnvConfig
    optim: DreamerOptim
    network: DreamerNetworkConfig
    loss: DreamerLossConfig


class Dreamer(OffPolicyAgent):
    config_type = DreamerConfig
    action_kinds = ("continuous", "discrete")
    learns_from = "sequences"
    policy_modules = ("world_model", "actor")
    stages = ("world_model", "actor", "critic")
    world_model_type = WorldModel
    critic_type = GaussianHead
    # What one stage leaves for the next.
    starts: Tensor
    alive: Tensor
    imagined: Tensor
    returns: Tensor
    weights: Tensor

    def __init__(self, cfg: DreamerConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        network = cfg.network
        optim = cfg.optim
        self.discrete = spec.action.kind == "discrete"
        self.action_size = spec.action.counts[0] if self.discrete else spec.action.size
        can_end = cfg.loss.continue_coeff > 0 and cfg.env.library != "dm_control"
        self.world_model = self.world_model_type(spec.observation, self.action_size, network, can_end)
        size = self.world_model.size
        outputs = self.action_size if self.discrete else 2 * self.action_size
        self.actor = MLP(size, network.hidden_sizes, outputs, network.activation)
        self.critic = self.critic_type(size, network.critic_hidden_sizes, 1, network.activation)
        if network.layer_norm:
            add_layer_norm(self.actor)
            add_layer_norm(self.critic)
        glorot_init(self)
        self.model_optim = Adam(self.world_model.parameters(), optim, eps=1e-7)
        critic_lr = optim.lr * optim.critic_lr_ratio
        self.actor_optim = Adam(self.actor.parameters(), actor_settings(optim), eps=1e-7)
        self.critic_optim = Adam(self.critic.parameters(), optim, lr=critic_lr, eps=1e-7)
        self.carry_size = size + self.action_size
        rows = optim.batch_size * optim.sequence_length
        steps = cfg.loss.horizon - 1
        shapes = {
            "starts": (rows, size),
            "alive": (rows, 1),
            "imagined": (steps, rows, size),
            "returns": (steps, rows, 1),
            "weights": (steps, rows, 1),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape), persistent=False)

    def action_noise(self, *batch: int) -> Tensor:
        if self.discrete:
            return gumbel_noise((*batch, self.action_size), self.device)
        return torch.randn(*batch, self.action_size, device=self.device)

    def policy(self, state: Tensor, noise: Tensor | float) -> Tensor:
        """A differentiable action: a squashed Gaussian, or one-hot with its probabilities' gradient."""
        outputs = self.actor(state)
        if self.discrete:
            probabilities = outputs.softmax(-1)
            choice = self.encode((outputs + noise).argmax(-1, keepdim=True))
            return choice + (probabilities - probabilities.detach())
        raw_mean, raw_std = outputs.chunk(2, -1)
        mean = LARGEST_MEAN * (raw_mean / LARGEST_MEAN).tanh()
        # The softplus of this offset is `init_std`.
        offset = math.log(math.expm1(self.cfg.network.init_std))
        std = functional.softplus(raw_std + offset) + SMALLEST_STD
        return (mean + std * noise).tanh()

    def encode(self, action: Tensor) -> Tensor:
        """An action as the world model takes it."""
        return one_hot(action, self.action_size) if self.discrete else action

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        state = self.world_model.track(observation, carry, exploring)
        action = self.policy(state, self.action_noise(len(state)) if exploring else 0.0)
        if self.discrete:
            action = action.argmax(-1, keepdim=True)
        if exploring:
            action = self.add_exploration_noise(action)
        return action, torch.cat([state, self.encode(action)], 1)

    def add_exploration_noise(self, action: Tensor) -> Tensor:
        count = len(action)
        amount = self.cfg.loss.exploration_noise
        if not self.discrete:
            return (action + amount * self.action_noise(count)).clamp(-1, 1)
        at_random = torch.rand(count, 1, device=self.device) < amount
        return torch.where(at_random, self.spec.action.random(count, self.device), action)

    def model_loss(self, losses: Metrics) -> Tensor:
        weights = self.cfg.loss
        loss = losses["reconstruction_loss"] + weights.reward_coeff * losses["reward_loss"]
        loss = loss + weights.kl_coeff * losses["kl"].clamp(min=weights.free_nats)
        return loss + weights.continue_coeff * losses.get("continue_loss", 0)

    def imagine(self, starts: Tensor) -> Tensor:
        """The states [horizon, rows, size] that the actor reaches. Gradients flow through the dynamics."""
        model = self.world_model
        shape = (self.cfg.loss.horizon, len(starts))

        def step(state: Tensor, action_noise: Tensor, latent_noise: Tensor) -> Tensor:
            return model.imagine_step(state, self.policy(state.detach(), action_noise), latent_noise)

        noises = [self.action_noise(*shape), model.latent.noise(*shape, device=self.device)]
        return unroll(step, starts, noises)

    def lambda_returns(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The lambda-return of every state but the last, and the product of the discounts before each."""
        model = self.world_model
        current = states[:-1]
        gamma = self.cfg.optim.gamma
        lmbda = self.cfg.loss.lmbda
        reward = model.reward(current)
        discount = torch.full_like(reward, gamma) if model.discount is None else model.discount(current)
        done = torch.zeros_like(reward, dtype=torch.bool)  # The discount stands for an episode's end.
        next_value = self.critic(states[1:])
        returns = td_lambda_return_estimate(discount, lmbda, next_value, reward, done, time_dim=0)
        weights = torch.cat([self.alive[None], discount[:-1].detach()]).cumprod(0)
        return returns, weights

    def update(self, batch: TensorDict) -> Metrics:
        states, losses = self.world_model.losses(batch, self.encode(batch["action"]), self.cfg.optim.gamma)
        self.model_optim.minimize(self.model_loss(losses))
        self.starts.copy_(states.detach())
        self.alive.copy_(~batch["terminated"].flatten(0, 1))
        return losses

    def update_actor(self) -> Metrics:
        states = self.imagine(self.starts)
        returns, weights = self.lambda_returns(states)
        loss = -(weights * returns).mean()
        self.actor_optim.minimize(loss)
        self.imagined.copy_(states[:-1].detach())
        self.returns.copy_(returns.detach())
        self.weights.copy_(weights.detach())
        return {"actor_loss": loss}

    def update_critic(self) -> Metrics:
        loss = (self.weights * self.critic.loss(self.imagined, self.returns)).mean()
        self.critic_optim.minimize(loss)
        return {"value_loss": loss, "imagined_return": self.returns.mean()}

    def predict_images(self, observations: Tensor, actions: Tensor) -> Tensor | None:
        return self.world_model.predict_images(observations, self.encode(actions))


if __name__ == "__main__":
    from sotarl import main

    main(Dreamer, "dreamer")
