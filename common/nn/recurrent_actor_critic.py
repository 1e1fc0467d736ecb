"""The policy and value networks of `network.recurrent`."""

import math
from collections.abc import Callable
from typing import Any

from pydantic import Field
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.config import ActorOptim
from sotarl.common.nn.actor_critic import ActorCritic, ActorCriticConfig, Policy, critic_input
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.recurrent import Memory, RecurrentNetwork, advance_all
from sotarl.common.spec import Spec


class SequenceOptim(ActorOptim):
    sequence_length: int | None = Field(
        default=None,
        ge=2,
        description="With network.recurrent, the steps that a gradient goes back through. null is the most "
        "that divides both an env's steps in a rollout and the minibatch.",
    )


def choose_sequence_length(cfg: Any) -> int:
    """For a config with a `SequenceOptim`. It raises ValueError, so that a validator can call it."""
    asked = cfg.optim.sequence_length
    if cfg.network.recurrent is None:
        if asked is not None:
            raise ValueError("optim.sequence_length needs a memory. Set network.recurrent=lstm, or remove it")
        return 1
    frames = cfg.collector.frames_per_batch
    steps = frames // cfg.env_count
    minibatch = cfg.optim.batch_size or frames
    longest = math.gcd(steps, minibatch)
    if longest == 1 or (asked is not None and longest % asked):
        raise ValueError(
            f"network.recurrent learns from sequences of {asked or '2 or more'} steps "
            f"(optim.sequence_length). That must divide each env's steps in a rollout, which are {steps} "
            f"(collector.frames_per_batch / collector.env_per_collector), and optim.batch_size={minibatch}"
        )
    return asked or longest


class RecurrentActorCritic(ActorCritic):
    """The carry is the policy's state, and then the critic's if it has a network of its own.

    A rollout holds the carry that each step began with, which is 0 where an episode starts.
    """

    network_type = RecurrentNetwork

    def __init__(
        self, spec: Spec, cfg: ActorCriticConfig, critic_spec: SeveralObservations | None = None
    ) -> None:
        super().__init__(spec, cfg, critic_spec)
        self.carry_size = sum(memory.state_size for memory in self.memories)

    @property
    def memories(self) -> list[Memory]:
        return [network.encoder for network in (self.network, self.critic) if network is not None]

    def step(self, observation: Tensor, carry: Tensor, for_critic: Tensor | None) -> tuple[Policy, Tensor]:
        """The policy and the next carry. With no observation for the critic, its state does not move."""
        carry = advance_all(self.memories, carry, self._inputs(observation, for_critic))
        return self._policy(observation, carry), carry

    def through_time(self, rows: TensorDict, length: int, unroll: Callable) -> tuple[Policy, Tensor]:
        """The policy and the value of each row. The rows are sequences of `length` steps, end to end."""

        def by_time(column: Tensor) -> Tensor:
            return column.unflatten(0, (-1, length)).transpose(0, 1)

        def advance(carry: Tensor, continues: Tensor, *inputs: Tensor) -> Tensor:
            return advance_all(self.memories, carry * continues, inputs)

        # Whoever starts an episode zeroes the carry, so that says where to cut.
        continues = (rows["carry"] != 0).any(-1, keepdim=True).float()
        inputs = self._inputs(rows["observation"], critic_input(rows))
        first_carry = by_time(rows["carry"])[0]
        carries = unroll(advance, first_carry, [by_time(column) for column in (continues, *inputs)])
        carry = carries.transpose(0, 1).flatten(0, 1)
        return self._policy(rows["observation"], carry), self._value(carry)

    def evaluate_rollout(self, rows: TensorDict) -> tuple[Policy, Tensor, Tensor]:
        """Each row has its carry, so no loop over time is needed."""
        after = rows["next"]
        policy, carry = self.step(rows["observation"], rows["carry"], critic_input(rows))
        _, next_carry = self.step(after["observation"], carry, critic_input(after))
        return policy, self._value(carry), self._value(next_carry)

    def _inputs(self, observation: Tensor, for_critic: Tensor | None) -> list[Tensor]:
        pairs = zip(self.memories, (observation, for_critic), strict=False)
        return [memory(seen) for memory, seen in pairs if seen is not None]

    def _policy(self, observation: Tensor, carry: Tensor) -> Policy:
        return self.distribution(self.network.from_state(carry), observation)

    def _value(self, carry: Tensor) -> Tensor:
        if self.critic is None:
            return self.network.from_state(carry)[:, -1:]
        return self.critic.from_state(carry[:, self.carry_size // 2 :])
