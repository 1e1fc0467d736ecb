"""Networks with a memory: an LSTM or a GRU between the encoder and the body."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from sotarl.common.config import NetworkConfig, OptimConfig
from sotarl.common.errors import UserError
from sotarl.common.nn.encoders import make_encoder
from sotarl.common.nn.layers import Linear
from sotarl.common.nn.networks import Network
from sotarl.common.spec import ObservationSpec


class MemoryConfig(NetworkConfig):
    recurrent: Literal["lstm", "gru"] | None = Field(
        default=None, description="null, or a memory between the encoder and the hidden layers: lstm or gru."
    )
    recurrent_size: PositiveInt = Field(default=256, description="The width of that memory.")


class MemoryOptim(OptimConfig):
    sequence_length: int | None = Field(
        default=None,
        ge=2,
        description="With network.recurrent, the steps that a gradient goes back through. null is the most "
        "that divides both an env's steps in a rollout and the minibatch.",
    )


def choose_sequence_length(cfg: Any) -> int:
    """For a config with a `MemoryOptim`. It raises ValueError, so that a validator can call it."""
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


class Memory(nn.Module):
    """An encoder and a recurrent cell. `size` is the width of its output, and `state_size` of its state."""

    def __init__(self, encoder: Any, kind: str, size: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.size = size
        self.kind = kind
        self.is_lstm = kind == "lstm"
        # An LSTM's state is its output, and then its cell.
        self.state_size = 2 * size if self.is_lstm else size
        self.gates = Gates(encoder.size, size, 4 if self.is_lstm else 3)

    def forward(self, observation: Tensor) -> Tensor:
        """What observations add to the gates. It needs no state, so all of a sequence's steps go at once."""
        return self.gates.input(self.encoder(observation)).float()

    def advance(self, state: Tensor, inputs: Tensor) -> Tensor:
        """The next state, given what `forward` made of an observation."""
        from_state = self.gates.recurrent(self.output(state)).float()
        if self.is_lstm:
            write, forget, candidate, show = self._split(inputs + from_state)
            cell = forget.sigmoid() * state[:, self.size :] + write.sigmoid() * candidate.tanh()
            return torch.cat([show.sigmoid() * cell.tanh(), cell], -1)
        reset, keep, _ = self._split(inputs + from_state)
        candidate = (self._split(inputs)[2] + reset.sigmoid() * self._split(from_state)[2]).tanh()
        return candidate + keep.sigmoid() * (state - candidate)

    def output(self, state: Tensor) -> Tensor:
        return state[:, : self.size]

    def _split(self, gates: Tensor) -> list[Tensor]:
        # Slices, as a compiled `unroll` needs operations that have one output each.
        return [gates[:, start : start + self.size] for start in range(0, gates.shape[1], self.size)]


class Gates(nn.Module):
    """A cell's two layers, with the gates in PyTorch's order."""

    # The initialisation that suits ReLU would make the state grow at every step.
    keeps_own_layers = True

    def __init__(self, inputs: int, size: int, count: int) -> None:
        super().__init__()
        self.input = Linear(inputs, count * size)
        self.recurrent = Linear(size, count * size)


class RecurrentNetwork(Network):
    """Its `encoder` is a `Memory`, whose output goes to `from_features`."""

    cfg: Any

    def build_encoder(self, spec: ObservationSpec) -> Memory:
        return Memory(make_encoder(spec, self.cfg), self.cfg.recurrent, self.cfg.recurrent_size)

    def forward(self, *_: Any, **__: Any) -> Tensor:
        raise UserError(
            "With network.recurrent, a network needs its state as well as the observation. In your own "
            "script, inherit from ActorCriticAgent and call self.policy_and_value(batch), as ppo.py does."
        )

    def from_state(self, state: Tensor) -> Tensor:
        return self.from_features(self.encoder.output(state))


def advance_all(memories: Sequence[Memory], carry: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """`carry` holds the memories' states side by side. Those that are given no inputs stay as they are."""
    size = memories[0].state_size
    states = [carry[:, index * size : (index + 1) * size] for index in range(len(memories))]
    for index, own_inputs in enumerate(inputs):
        states[index] = memories[index].advance(states[index], own_inputs)
    return torch.cat(states, -1)


def carries_through_time(
    memories: Sequence[Memory], stored: Tensor, inputs: Sequence[Tensor], length: int, unroll: Callable
) -> Tensor:
    """The carry after each row. The rows are sequences of `length` steps, end to end.

    `stored` is the carry that each row began with when it was collected.
    """

    def by_time(column: Tensor) -> Tensor:
        return column.unflatten(0, (-1, length)).transpose(0, 1)

    def advance(carry: Tensor, continues: Tensor, *inputs: Tensor) -> Tensor:
        return advance_all(memories, carry * continues, inputs)

    # Whoever starts an episode zeroes the carry, so that says where to cut.
    continues = (stored != 0).any(-1, keepdim=True).float()
    carries = unroll(advance, by_time(stored)[0], [by_time(column) for column in (continues, *inputs)])
    return carries.transpose(0, 1).flatten(0, 1)
