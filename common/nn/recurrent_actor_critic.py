"""The policy and value networks of `network.recurrent`."""

from collections.abc import Callable

from tensordict import TensorDict
from torch import Tensor

from sotarl.common.config import ActorOptim
from sotarl.common.nn.actor_critic import ActorCritic, ActorCriticConfig, Policy, critic_input
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.recurrent import (
    Memory,
    MemoryOptim,
    RecurrentNetwork,
    advance_all,
    carries_through_time,
    choose_sequence_length,
)
from sotarl.common.spec import Spec

__all__ = ["RecurrentActorCritic", "SequenceOptim", "choose_sequence_length"]


class SequenceOptim(MemoryOptim, ActorOptim):
    pass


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
        inputs = self._inputs(rows["observation"], critic_input(rows))
        carry = carries_through_time(self.memories, rows["carry"], inputs, length, unroll)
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
