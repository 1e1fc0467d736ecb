"""Generative Adversarial Imitation Learning: Ho and Ermon, 2016, https://arxiv.org/abs/1606.03476

A discriminator tells the demonstrations' steps from the policy's, and PPO takes its logit as the reward.
Training never reads the env's reward.

Departures: PPO takes the place of TRPO. The logit as the reward, the absorbing state and a gradient penalty
follow Kostrikov et al., 2019, https://arxiv.org/abs/1809.02925. The README gives the reasons.
"""

from typing import Any, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from sotarl.algos.ppo.ppo import PPO, PPOConfig, PPOLossConfig, PPOOptim
from sotarl.common.agent import Metrics
from sotarl.common.config import NetworkConfig
from sotarl.common.config.offline import DatasetEnvConfig, DataSourceConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.nn.networks import Network
from sotarl.common.nn.optim import Adam
from sotarl.common.nn.two_hot import one_hot
from sotarl.common.spec import Spec

# The discriminator learns from one row of a minibatch in this many, and from as many of the demonstrations.
THINNING = 4


class GAILOptim(PPOOptim):
    discriminator_lr_ratio: PositiveFloat = Field(
        description="The discriminator's learning rate, as a multiple of optim.lr."
    )


class GAILLossConfig(PPOLossConfig):
    gradient_penalty: NonNegativeFloat = Field(
        description="The weight of the squared slope of the discriminator's logit. More smooths the reward."
    )


class GAILConfig(PPOConfig):
    env: DatasetEnvConfig
    replay_buffer: DataSourceConfig
    optim: GAILOptim
    loss: GAILLossConfig

    takes_dataset = True
    needs_dataset = True
    needs_rewards = False

    @model_validator(mode="after")
    def _reward_is_the_discriminators(self) -> Self:
        if self.env.normalize_reward:
            raise ValueError("GAIL does not read the env's reward. Set env.normalize_reward=false")
        if self.optim.gamma == 1:
            raise ValueError("GAIL pays for the absorbing state for ever, so it needs optim.gamma below 1")
        return self


class Discriminator(nn.Module):
    """The logit that a step is the expert's. Its last input is 1 in the absorbing state, and all others 0."""

    lowest: Tensor
    highest: Tensor

    def __init__(self, spec: Spec, cfg: NetworkConfig) -> None:
        super().__init__()
        self.action_spec = spec.action
        self.network = Network(spec.observation, 1, cfg, action_size=spec.action.width + 1)
        # The env gets clipped actions, and the demonstrations hold those. Unclipped ones would be a giveaway.
        centre, scale, low, high = (torch.tensor(x[spec.action.is_continuous]) for x in spec.action.affine)
        for name, bound in (("lowest", low), ("highest", high)):
            self.register_buffer(name, ((bound - centre) / scale).nan_to_num(0).float(), persistent=False)

    def inputs(self, observation: Tensor, action: Tensor) -> Tensor:
        """A row for each step, and then one for the absorbing state. [B + 1, size]"""
        values, choices = self.action_spec.split(action)
        columns = [self.network.encoder(observation), values.float().clamp(self.lowest, self.highest)]
        columns += [one_hot(choices[:, i : i + 1], count) for i, count in enumerate(self.action_spec.counts)]
        steps = torch.cat(columns, -1)
        absorbing = pad(steps.new_ones(1, 1), (steps.shape[1], 0))
        return torch.cat([pad(steps, (0, 1)), absorbing])

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The steps' logits [B, 1], and the absorbing state's."""
        logits = self.network.from_features(inputs)
        return logits[:-1], logits[-1, 0]


class GAIL(PPO):
    config_type = GAILConfig  # type: ignore[assignment]
    optional_modules = (*PPO.optional_modules, "discriminator", "discriminator_optim", "normalizer.returns")
    takes_teacher = False  # The hand-over from a teacher watches the env's returns.
    cfg: GAILConfig
    expert_observation: Tensor
    expert_action: Tensor
    expert_termination_rate: Tensor

    def __init__(self, cfg: GAILConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.discriminator = Discriminator(spec, cfg.network)
        lr = cfg.optim.lr * cfg.optim.discriminator_lr_ratio
        self.discriminator_optim = Adam(self.discriminator.parameters(), cfg.optim, lr=lr, eps=1e-5)

    @classmethod
    def settings_after_pretraining(cls, config: dict[str, Any]) -> dict[str, Any]:
        return super().settings_after_pretraining(config) | {"env.normalize_reward": False}

    def study(self, dataset: Dataset) -> None:
        """The demonstrations stay raw, so that they are always normalised as the policy's steps are."""
        super().study(dataset)
        arrays = {
            "expert_observation": dataset.observation,
            "expert_action": dataset.action,
            "expert_termination_rate": dataset.terminated.mean(dtype="float32"),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.as_tensor(array, device=self.device), persistent=False)

    @torch.no_grad()
    def after_rollout(self, rollout: TensorDict) -> Metrics:
        rows = rollout.reshape(-1)
        self.discriminator.eval()  # A batch norm would take the statistics of the policy's steps alone.
        logits, absorbing_logit = self.discriminator(
            self.discriminator.inputs(rows["observation"], rows["action"])
        )
        self.discriminator.train()
        # A termination leads to the absorbing state for ever. So a constant in the reward changes nothing,
        # and the mean can go. With the factor of 1 - gamma, values are as large as logits.
        gamma = self.cfg.optim.gamma
        mean = self.ranks.mean(logits.mean())
        afterwards = gamma * (absorbing_logit - mean) * rows["next", "terminated"]
        rollout["next", "reward"] = ((1 - gamma) * (logits - mean) + afterwards).unflatten(0, rollout.shape)
        return super().after_rollout(rollout) | {"policy_logit": mean, "absorbing_logit": absorbing_logit}

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        return super().targets(rollout) | {"terminated": rollout["next", "terminated"].float()}

    def cross_entropy(self, logits: Tensor, absorbing_logit: Tensor, termination_rate: Tensor) -> Tensor:
        """For a label of 1. Each termination adds as many absorbing steps as the return pays for."""
        absorbing_steps = termination_rate * self.cfg.optim.gamma / (1 - self.cfg.optim.gamma)
        return softplus(-logits).mean() + absorbing_steps * softplus(-absorbing_logit)

    def discriminator_loss(self, batch: TensorDict, expert_rows: Tensor) -> tuple[Tensor, Metrics]:
        count = len(expert_rows)
        expert_observation = self.normalizer(self.expert_observation.index_select(0, expert_rows))
        observation = torch.cat([expert_observation, batch["observation"][:count]])
        action = torch.cat([self.expert_action.index_select(0, expert_rows), batch["action"][:count]])
        inputs = self.discriminator.inputs(observation, action).requires_grad_()
        logits, absorbing_logit = self.discriminator(inputs)
        expert, policy = logits.chunk(2)
        loss = self.cross_entropy(expert, absorbing_logit, self.expert_termination_rate)
        loss = loss + self.cross_entropy(-policy, -absorbing_logit, batch["terminated"].mean())
        (slope,) = torch.autograd.grad(logits.sum(), inputs, create_graph=True)
        penalty = slope[:-1, :-1].square().sum(-1).mean()
        accuracy = torch.cat([expert > 0, policy < 0]).float().mean()
        metrics = {"discriminator_loss": loss, "discriminator_accuracy": accuracy, "squared_slope": penalty}
        return loss + self.cfg.loss.gradient_penalty * penalty, metrics

    def update(self, batch: TensorDict) -> Metrics:
        count = max(1, len(batch) // THINNING)
        expert_rows = torch.randint(len(self.expert_action), (count,), device=self.device)
        loss, metrics = self.discriminator_loss(batch, expert_rows)
        self.discriminator_optim.minimize(loss)
        return super().update(batch) | metrics


if __name__ == "__main__":
    from sotarl import main

    main(GAIL, "gail")
