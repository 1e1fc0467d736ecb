"""What a user writes: see docs/tensor-envs.md."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from gymnasium import Space

if TYPE_CHECKING:
    import torch


class TensorEnv(ABC):
    """The rules of an env, as functions on a batch. The object holds only constants.

    A state is a tensor or a dict of tensors. Every tensor has one row for each env.
    Draw random numbers with `torch.rand` or `torch.randn`, on the state's device.
    """

    # Both describe one env.
    observation_space: Space
    action_space: Space
    # Episodes are truncated after this many steps.
    max_episode_steps: int | None = None
    # False for a simulator that a graph cannot replay. Its state may then be any object.
    traceable: bool = True

    @abstractmethod
    def reset(self, count: int, device: "torch.device") -> Any:
        """The first states of `count` new episodes."""

    @abstractmethod
    def step(self, state: Any, action: Any) -> tuple:
        """`(next_state, reward, terminated)`, and optionally a dict of info tensors as a fourth item."""

    def observe(self, state: Any) -> Any:
        """The observations, in the structure of `observation_space`."""
        return state

    def reset_where(self, state: Any, ended: "torch.Tensor") -> Any:
        """`state`, with new episodes in the rows where `ended` is true. It follows every step."""
        first = self.reset(len(ended), ended.device)
        if isinstance(state, dict):
            return {name: where_rows(ended, first[name], state[name]) for name in state}
        return where_rows(ended, first, state)

    def close(self) -> None:  # noqa: B027
        """Frees what a simulator holds."""


def where_rows(chosen: "torch.Tensor", new: "torch.Tensor", old: "torch.Tensor") -> "torch.Tensor":
    return new.where(chosen.reshape(-1, *[1] * (new.ndim - 1)), old)
