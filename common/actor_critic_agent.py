"""An on-policy agent whose model is an `ActorCritic`, and a second value head for such an agent."""

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from sotarl.common.agent import OnPolicyAgent
from sotarl.common.compile.recurrence import unroll
from sotarl.common.errors import UserError
from sotarl.common.gae import generalized_advantage_estimate
from sotarl.common.nn.actor_critic import ActorCritic, Policy, model_inputs
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.networks import Network
from sotarl.common.nn.optim import Adam
from sotarl.common.nn.recurrent_actor_critic import RecurrentActorCritic
from sotarl.common.spec import Spec


class ActorCriticAgent(OnPolicyAgent):
    """With `network.recurrent`, it acts through `recur`, and a batch holds one sequence after another."""

    @property
    def is_recurrent(self) -> bool:
        return self.cfg.network.recurrent is not None

    def build_model(self, spec: Spec, critic_spec: SeveralObservations | None = None) -> ActorCritic:
        model_type = RecurrentActorCritic if self.is_recurrent else ActorCritic
        model = model_type(spec, self.cfg.network, critic_spec)
        if self.is_recurrent:
            self.carry_size = model.carry_size
        return model

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        if not self.is_recurrent:
            return super().recur(observation, reward, carry, exploring)
        # Only training needs the critic's hidden state.
        policy, carry = self.model.step(observation, carry, observation if exploring else None)
        return policy.sample() if exploring else policy.mode(), carry

    def acting_extras(self, observation: Tensor, action: Tensor, carry: Tensor) -> dict[str, Tensor]:
        return {"carry": carry} if self.is_recurrent else {}

    def policy_and_value(self, batch: TensorDict) -> tuple[Policy, Tensor]:
        if self.is_recurrent:
            return self.model.through_time(batch, self.cfg.sequence_length, unroll)
        return self.model(*model_inputs(batch))


class ValueHead(nn.Module):
    """A second critic, for a reward of your own. It has its own network and its own optimiser.

    If the agent has a memory, the head also reads the agent's hidden state, but does not train that memory.
    """

    def __init__(self, agent: OnPolicyAgent) -> None:
        super().__init__()
        self.recur = agent.recur
        observation = agent.spec.observation.for_critic
        self.network = Network(observation, 1, agent.cfg.network, action_size=agent.carry_size)
        # PPO's eps. A smaller one makes whole steps of the rounding in a saturated layer's gradient.
        self.optim = Adam(self.network.parameters(), agent.cfg.optim, eps=1e-5)

    def forward(self, rows: TensorDict) -> Tensor:
        """The value [B, 1] of each row of a batch."""
        return self.network(rows["observation"], rows.get("carry", None))

    def estimate(
        self, rollout: TensorDict, reward: Tensor, gamma: float, gae_lambda: float
    ) -> tuple[Tensor, Tensor]:
        """For `targets`: the GAE advantages of `reward`, and the value targets. All are [envs, steps, 1]."""
        _check_one_for_each_frame("reward", reward, rollout)
        rows = rollout.reshape(-1)
        next_rows = rows["next"].select("observation")
        if "carry" in rows:
            no_reward = torch.zeros_like(rows["next", "reward"])
            _, next_rows["carry"] = self.recur(rows["observation"], no_reward, rows["carry"], True)
        value, next_value = (self(each).reshape(reward.shape) for each in (rows, next_rows))
        after = rollout["next"]
        return generalized_advantage_estimate(
            gamma, gae_lambda, value, next_value, reward.float(), after["done"], after["terminated"]
        )

    def update(self, batch: TensorDict, target: Tensor) -> Tensor:
        """For `update`: one gradient step towards `target` [B, 1]. Returns half the mean squared error."""
        _check_one_for_each_frame("target", target, batch)
        loss = 0.5 * (self(batch) - target).square().mean()
        self.optim.minimize(loss)
        return loss


def _check_one_for_each_frame(name: str, values: Tensor, frames: TensorDict) -> None:
    """Another shape could broadcast, and give wrong numbers with no error."""
    if values.shape != (*frames.shape, 1):
        raise UserError(
            f"A ValueHead's {name} has the shape {list(values.shape)}, but it needs one number for each "
            f"frame: {[*frames.shape, 1]}. In a sum or a mean, use keepdim=True."
        )
