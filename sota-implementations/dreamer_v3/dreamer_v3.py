"""DreamerV3: Hafner et al., 2023, https://arxiv.org/abs/2301.04104

Departures: each replayed sequence starts from a zero state, where the authors store their latents;
replay is uniform, with no queue of the newest steps; the image decoder has no sigmoid; and evaluation
takes the latents' mean and the likeliest action. The README lists the smaller ones.
"""

import math

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.dreamer_v3.world_model import WorldModel, WorldModelConfig, mixed_with_uniform
from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.compile.recurrence import unroll
from sotarl.common.config import ActorOptim, Fraction, PolyakOptim, Section
from sotarl.common.config.sequences import SequenceConfig, SequenceOptim
from sotarl.common.gae import td_lambda_return_estimate
from sotarl.common.nn.distributions import Categorical, Gaussian, gumbel_noise
from sotarl.common.nn.networks import frozen_copy, polyak_update
from sotarl.common.nn.normed import fan_in_init, normed_mlp
from sotarl.common.nn.optim import LaProp, actor_settings
from sotarl.common.nn.two_hot import one_hot
from sotarl.common.spec import Spec

SMALLEST_STD = 0.1
RETURN_QUANTILES = (0.05, 0.95)
RETURN_RANGE_RATE = 0.01


class DreamerV3Optim(SequenceOptim, PolyakOptim, ActorOptim):
    warmup_steps: NonNegativeInt = Field(description="The updates over which the rate rises from 0.")
    relative_clip: PositiveFloat = Field(
        description="Clips each tensor's gradient to this share of the tensor's own norm."
    )


class DreamerV3LossConfig(Section):
    reconstruction_coeff: NonNegativeFloat = Field(description="The weight of the observation's error.")
    reward_coeff: NonNegativeFloat = Field(1.0, description="The weight of the reward's loss.")
    free_nats: NonNegativeFloat = Field(description="Each step's KL counts as at least this.")
    dynamics_coeff: NonNegativeFloat = Field(description="The weight of the KL that trains the prior.")
    representation_coeff: NonNegativeFloat = Field(
        description="The weight of the KL that trains the posterior."
    )
    horizon: int = Field(ge=1, le=1_000, description="The imagined steps.")
    last_steps: int | None = Field(
        None,
        ge=2,
        description="The actor and the critic learn from only this many steps at the end of each sequence. "
        "null is all of them.",
    )
    lmbda: Fraction = Field(description="The lambda of the returns.")
    entropy_coeff: NonNegativeFloat = Field(description="The weight of the actor's entropy.")
    replay_value_coeff: NonNegativeFloat = Field(
        description="The weight of the critic's loss on replayed steps. That on imagined ones has 1."
    )


class DreamerV3Config(SequenceConfig):
    optim: DreamerV3Optim
    network: WorldModelConfig
    loss: DreamerV3LossConfig


class DreamerV3(OffPolicyAgent):
    config_type = DreamerV3Config
    action_kinds = ("continuous", "discrete")
    learns_from = "sequences"
    policy_modules = ("world_model", "actor")
    fixed_by_pretraining = ("network.size", "network.bin_limit")
    # A running mean of the distance between two quantiles of the imagined returns.
    return_range: Tensor

    def __init__(self, cfg: DreamerV3Config, spec: Spec) -> None:
        super().__init__(cfg, spec)
        network = cfg.network
        optim = cfg.optim
        self.discrete = spec.action.kind == "discrete"
        self.action_size = spec.action.counts[0] if self.discrete else spec.action.size
        self.world_model = WorldModel(spec.observation, self.action_size, network)
        size = self.world_model.size
        outputs = self.action_size if self.discrete else 2 * self.action_size
        self.actor = normed_mlp(size, network.hidden_sizes, outputs, network, head_scale=0.01)
        self.critic = normed_mlp(size, network.hidden_sizes, network.bins, network, head_scale=0)
        fan_in_init(self)
        self.optim = LaProp(self.parameters(), optim, clip=optim.relative_clip, warmup=optim.warmup_steps)
        self.optim.set_separate_rate(self.actor.parameters(), actor_settings(optim))
        self.target_critic = frozen_copy(self.critic)
        self.register_buffer("return_range", torch.zeros(()))
        self.carry_size = size + self.action_size

    def policy(self, state: Tensor) -> Categorical | Gaussian:
        outputs = self.actor(state)
        if self.discrete:
            return Categorical(mixed_with_uniform(outputs, -1).log(), [self.action_size])
        mean, raw_std = outputs.chunk(2, -1)
        std = SMALLEST_STD + (1 - SMALLEST_STD) * (raw_std + 2).sigmoid()
        return Gaussian(mean.tanh(), std.log())

    def action_noise(self, *batch: int) -> Tensor:
        shape = (*batch, self.action_size)
        return gumbel_noise(shape, self.device) if self.discrete else torch.randn(shape, device=self.device)

    def draw(self, policy: Categorical | Gaussian, noise: Tensor) -> Tensor:
        """The action that this noise gives, unclipped and without a gradient."""
        if isinstance(policy, Categorical):
            return (policy.log_probs + noise).argmax(-1, keepdim=True)
        return (policy.mean + policy.log_std.exp() * noise).detach()

    def encode(self, action: Tensor) -> Tensor:
        """An action as the world model takes it."""
        return one_hot(action, self.action_size) if self.discrete else action.clamp(-1, 1)

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        state = self.world_model.track(observation, carry, exploring)
        policy = self.policy(state)
        action = policy.sample() if exploring else policy.mode()
        encoded = self.encode(action)
        return action if self.discrete else encoded, torch.cat([state, encoded], 1)

    @torch.no_grad()
    def imagine(self, starts: Tensor, action_noise: Tensor) -> Tensor:
        """The starts, and then the states that the actor reaches from them: [horizon + 1, rows, size]."""
        model = self.world_model

        def step(state: Tensor, action_noise: Tensor, latent_noise: Tensor) -> Tensor:
            action = self.draw(self.policy(state), action_noise)
            return model.imagine_step(state, self.encode(action), latent_noise)

        latent_noise = model.latent.noise(*action_noise.shape[:2], device=self.device)
        return torch.cat([starts[None], unroll(step, starts, [action_noise, latent_noise])])

    @torch.no_grad()
    def imagined_returns(self, states: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The lambda-return of every state but the last, and the product of the discounts up to each."""
        reward = self.world_model.reward(states[1:])
        discount = self.world_model.discount(states)
        done = torch.zeros_like(reward, dtype=torch.bool)  # The discount stands for an episode's end.
        lmbda = self.cfg.loss.lmbda
        returns = td_lambda_return_estimate(discount[1:], lmbda, value[1:], reward, done, time_dim=0)
        return returns, discount[:-1].cumprod(0)

    def return_scale(self, returns: Tensor) -> Tensor:
        """Scales large returns down. Small ones, which may be only noise, are not scaled up."""
        ordered = returns.flatten().sort().values
        low, high = (quantile(ordered, share) for share in RETURN_QUANTILES)
        self.return_range.lerp_(self.ranks.mean(high - low), RETURN_RANGE_RATE)
        return self.return_range.clamp(min=1)

    def critic_loss(self, states: Tensor, logits: Tensor, returns: Tensor) -> Tensor:
        """The cross-entropy to the returns, plus that to the slow copy's values, for each state."""
        two_hot = self.world_model.two_hot
        slow_value = two_hot.mean(self.target_critic(states.detach()))
        target = two_hot.encode(returns) + two_hot.encode(slow_value)
        return -(target * logits.log_softmax(-1)).sum(-1, keepdim=True)

    def imagination_losses(self, starts: Tensor) -> tuple[Tensor, Metrics]:
        """The return of each start, and the losses of the actor (REINFORCE) and the critic."""
        noise = self.action_noise(self.cfg.loss.horizon, len(starts))
        states = self.imagine(starts, noise)
        logits = self.critic(states)
        value = self.world_model.two_hot.mean(logits.detach())
        returns, weights = self.imagined_returns(states, value)
        advantage = (returns - value[:-1]) / self.return_scale(returns)
        policy = self.policy(states[:-1])
        log_prob = policy.log_prob(self.draw(policy, noise))  # The same noise gives the imagined actions.
        entropy = policy.entropy()
        return returns[0], {
            "actor_loss": -(weights * (log_prob * advantage + self.cfg.loss.entropy_coeff * entropy)).mean(),
            "value_loss": (weights * self.critic_loss(states[:-1], logits[:-1], returns)).mean(),
            "entropy": entropy.mean(),
            "imagined_return": returns.mean(),
            "return_range": self.return_range,
        }

    def replay_value_loss(self, batch: TensorDict, states: Tensor, imagined_return: Tensor) -> Tensor:
        """The critic on real rewards, bootstrapped from imagination. Its gradient also shapes the states."""
        # An episode's last step has no return, and so the trace stops at the step before it.
        last = torch.cat([batch["first"][1:], torch.zeros_like(batch["first"][:1])])
        returns = td_lambda_return_estimate(
            self.cfg.optim.gamma,
            self.cfg.loss.lmbda,
            imagined_return[1:],
            batch["reward"][1:],
            last[1:],
            batch["terminated"][1:],
            time_dim=0,
        )
        return (~last[:-1] * self.critic_loss(states[:-1], self.critic(states[:-1]), returns)).mean()

    def total_loss(self, losses: Metrics) -> Tensor:
        weights = self.cfg.loss
        prediction = weights.reconstruction_coeff * losses["reconstruction_loss"]
        prediction = prediction + weights.reward_coeff * losses["reward_loss"] + losses["continue_loss"]
        kl = weights.dynamics_coeff * losses["dynamics_loss"]
        kl = kl + weights.representation_coeff * losses["representation_loss"]
        critic = losses["value_loss"] + weights.replay_value_coeff * losses["replay_value_loss"]
        return prediction + kl + critic + losses["actor_loss"]

    def update(self, batch: TensorDict) -> Metrics:
        cfg = self.cfg
        action = self.encode(batch["action"])
        states, losses = self.world_model.losses(batch, action, cfg.optim.gamma, cfg.loss.free_nats)
        last_steps = slice(-(cfg.loss.last_steps or len(batch)), None)
        states = states.unflatten(0, batch.shape)[last_steps]
        batch = batch[last_steps]
        returns, behaviour_losses = self.imagination_losses(states.detach().flatten(0, 1))
        losses |= behaviour_losses
        losses["replay_value_loss"] = self.replay_value_loss(batch, states, returns.unflatten(0, batch.shape))
        self.optim.minimize(self.total_loss(losses))
        polyak_update(self.target_critic, self.critic, cfg.optim.target_update_polyak)
        return losses

    def predict_images(self, observations: Tensor, actions: Tensor) -> Tensor | None:
        return self.world_model.predict_images(observations, self.encode(actions))


def quantile(ordered: Tensor, share: float) -> Tensor:
    """Of sorted numbers. `torch.quantile` reads values in Python, so it cannot be traced."""
    place = share * (len(ordered) - 1)
    return ordered[math.floor(place)].lerp(ordered[math.ceil(place)], place % 1)


if __name__ == "__main__":
    from sotarl import main

    main(DreamerV3, "dreamer_v3")
