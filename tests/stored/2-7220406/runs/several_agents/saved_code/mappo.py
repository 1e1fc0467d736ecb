"""Multi-agent PPO: Yu et al., 2022, https://arxiv.org/abs/2103.01955

With network.central_critic=false it is IPPO: de Witt et al., 2020, https://arxiv.org/abs/2011.09533
Departures from the authors' code: one optimiser clips the two networks' gradients together, running
statistics take the place of layer norm on the input, and a memory comes before the hidden layers.
"""

from typing import Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn.functional import huber_loss, pad

from sotarl.algos.ppo.ppo import PPO, PPOConfig, PPOLossConfig, clipped_surrogate
from sotarl.common.agent import Metrics
from sotarl.common.gae import generalized_advantage_estimate, td1_return_estimate
from sotarl.common.nn.actor_critic import ActorCritic, ActorCriticConfig
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.team import Team, TeamNormalizer
from sotarl.common.spec import Spec


class MAPPONetworkConfig(ActorCriticConfig):
    central_critic: bool = Field(
        description="Whether the critic sees every agent's observation. false is IPPO."
    )

    @model_validator(mode="after")
    def _critic_has_its_own_network(self) -> Self:
        if self.central_critic and self.shared:
            raise ValueError("network.shared=true needs network.central_critic=false, as an actor sees less")
        return self


class MAPPOLossConfig(PPOLossConfig):
    normalize_advantage: bool = Field(description="Whether each rollout's advantages are standardised.")
    huber_delta: PositiveFloat = Field(description="Where the value loss turns from squared to linear.")


class MAPPOConfig(PPOConfig):
    network: MAPPONetworkConfig
    loss: MAPPOLossConfig


class ValueScale(nn.Module):
    """The running mean and standard deviation of the value targets. The critic works in their units."""

    DECAY = 0.99999
    LEAST_VARIANCE = 1e-2
    # The decayed sums of 1, of the batches' means, and of their mean squares.
    sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3))

    def observe(self, moments: Tensor) -> None:
        self.sums.mul_(self.DECAY).add_(torch.cat([torch.ones_like(moments[:1]), moments]))

    def standardize(self, values: Tensor) -> Tensor:
        mean, std = self.mean_and_std()
        return (values - mean) / std

    def restore(self, values: Tensor) -> Tensor:
        mean, std = self.mean_and_std()
        return mean + std * values

    def mean_and_std(self) -> tuple[Tensor, Tensor]:
        mean, mean_square = self.sums[1:] / self.sums[0].clamp(min=1)
        return mean, (mean_square - mean.square()).clamp(min=self.LEAST_VARIANCE).sqrt()


class MAPPO(PPO):
    """The agents share weights, so each is one more row. `active` leaves out those that are not there."""

    config_type = MAPPOConfig
    takes_several_agents = True
    takes_teacher = False
    cfg: MAPPOConfig

    def build_model(self, spec: Spec, critic_spec: SeveralObservations | None = None) -> ActorCritic:
        self.team = Team(spec)
        self.value_scale = ValueScale()
        if spec.action.agents:
            self.normalizer = TeamNormalizer(self.cfg, spec)
        if self.cfg.network.central_critic:
            critic_spec = SeveralObservations(spec.one_agent.observation.for_critic, self.team.size)
        model = super().build_model(spec.one_agent, critic_spec)
        self.carry_size *= self.team.size
        return model

    def by_agent(self, steps: TensorDict, *keys: str) -> TensorDict:
        """[envs, steps] as [envs * agents, steps], with the observations, any carry and these columns."""
        joint = steps["observation"]
        columns = {key: self.team.split(steps[key]) for key in (*keys, "carry") if key in steps}
        columns["active"] = self.team.active(joint)
        columns["observation"] = self.team.own_observations(joint)
        if self.cfg.network.central_critic:
            columns["critic_observation"] = self.team.all_observations(joint)
        return TensorDict(columns, columns["active"].shape[:2])

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        joint = observation[:, None]
        own = self.team.own_observations(joint)[:, 0]
        if self.is_recurrent:
            for_critic = self.team.all_observations(joint)[:, 0] if self.cfg.network.central_critic else own
            own_carry = self.team.split(carry[:, None])[:, 0]
            policy, own_carry = self.model.step(own, own_carry, for_critic if exploring else None)
            # An agent that joins starts with an empty memory.
            carry = self.team.join(own_carry[:, None] * self.team.active(joint))[:, 0]
        else:
            policy = self.model.policy(own)
        action = policy.sample() if exploring else policy.mode()
        return self.team.join(action[:, None])[:, 0], carry

    def outcomes(self, after: TensorDict, active: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each agent's reward, and its `done` and `terminated` flags."""
        if not self.spec.action.agents:
            return after["reward"], after["done"], after["terminated"]
        reward = self.team.split(self.normalizer.reward(after["agent_reward"]))
        terminated = self.team.split(after["agent_terminated"]).bool()
        env_done = self.team.split(after["done"].expand_as(after["agent_done"]))
        # What an agent is paid after it has left goes to its last action.
        stops = env_done | active.bool()
        gamma = self.cfg.optim.gamma
        while_away = td1_return_estimate(gamma, torch.zeros_like(reward), reward * (1 - active), stops, stops)
        later = pad(while_away[:, 1:], (0, 0, 0, 1)) * (terminated & ~env_done)
        return reward + gamma * later, self.team.split(after["agent_done"]).bool() | env_done, terminated

    def targets(self, rollout: TensorDict) -> dict[str, Tensor]:
        steps = self.by_agent(rollout, "action")
        steps["next"] = self.by_agent(rollout["next"])
        rows = steps.reshape(-1)
        shape = (*steps.shape, 1)
        policy, value, next_value = self.model.evaluate_rollout(rows)
        advantage, value_target = generalized_advantage_estimate(
            self.cfg.optim.gamma,
            self.cfg.loss.gae_lambda,
            self.value_scale.restore(value).reshape(shape),
            self.value_scale.restore(next_value).reshape(shape),
            *self.outcomes(rollout["next"], steps["active"]),
        )
        if self.cfg.loss.normalize_advantage:
            mean, mean_square = self.moments(advantage, steps["active"])
            advantage = (advantage - mean) / ((mean_square - mean.square()).clamp(min=0).sqrt() + 1e-5)
        log_prob = policy.log_prob(rows["action"])
        columns = {"log_prob": log_prob, "value": value, "advantage": advantage, "value_target": value_target}
        if self.cfg.optim.watches_kl:
            columns["policy"] = policy.as_columns()
        return {key: self.team.join(column.reshape(*steps.shape, -1)) for key, column in columns.items()}

    def value_errors(self, targets: dict[str, Tensor]) -> Tensor:
        return targets["value_target"] - self.value_scale.restore(targets["value"])

    def moments(self, values: Tensor, active: Tensor) -> Tensor:
        """The mean and the mean square, over the agents that acted on all ranks."""
        sums = self.ranks.mean(torch.stack([(active * x).sum() for x in (1, values, values.square())]))
        return sums[1:] / sums[0]

    def policy_loss(self, batch: TensorDict, log_prob: Tensor) -> tuple[Tensor, Metrics]:
        rows = clipped_surrogate(log_prob - batch["log_prob"], batch["advantage"], self.clip)
        metrics = {name: (batch["weight"] * values).sum() for name, values in rows.items()}
        return metrics["actor_loss"], metrics

    def value_loss(self, batch: TensorDict, value: Tensor) -> Tensor:
        target = self.value_scale.standardize(batch["value_target"])
        delta = self.cfg.loss.huber_delta
        loss = huber_loss(value, target, "none", delta)
        if self.cfg.loss.clip_value:
            clipped = batch["value"] + (value - batch["value"]).clamp(-self.clip, self.clip)
            loss = torch.maximum(loss, huber_loss(clipped, target, "none", delta))
        return (batch["weight"] * loss).sum()

    def update(self, batch: TensorDict) -> Metrics:
        sequences = batch.reshape(-1, self.cfg.sequence_length)
        keys = ("action", "log_prob", "value", "advantage", "value_target", "policy")
        rows = self.by_agent(sequences, *keys).reshape(-1)
        rows["weight"] = rows["active"] / self.ranks.mean(rows["active"].sum())
        self.value_scale.observe(self.moments(rows["value_target"], rows["active"]))
        policy, value = self.policy_and_value(rows)
        policy_loss, metrics = self.policy_loss(rows, policy.log_prob(rows["action"]))
        if self.cfg.optim.watches_kl:
            metrics |= self.control_kl((rows["weight"] * policy.kl_from(rows["policy"])).sum())
        value_loss = self.value_loss(rows, value)
        entropy = (rows["weight"] * policy.entropy()).sum()
        weights = self.cfg.loss
        self.optim.minimize(policy_loss + weights.critic_coeff * value_loss - weights.entropy_coeff * entropy)
        return metrics | {"value_loss": value_loss, "entropy": entropy}


if __name__ == "__main__":
    from sotarl import main

    main(MAPPO, "mappo")
