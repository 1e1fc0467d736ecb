"""Turns the rows of an env with several agents into one row for each agent, and back."""

import math

import torch
from torch import Tensor, nn

from sotarl.common.spec import ObservationSpec, Spec


class Team(nn.Module):
    """A joint column [envs, steps, agents * n] is an agent's [envs * agents, steps, n].

    An env that is not PettingZoo's counts as a team of one.
    """

    # Row i lists the agents from i on, in a circle.
    rotations: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.size = max(len(spec.action.agents), 1)
        self.own_spec = spec.one_agent.observation
        self.joint_spec = spec.observation.model_copy(update={"mask": None})
        self.mask_size = spec.observation.mask.size if spec.observation.mask else 0
        order = torch.arange(self.size)
        self.register_buffer("rotations", (order[:, None] + order) % self.size, persistent=False)

    def split(self, column: Tensor) -> Tensor:
        return column.unflatten(2, (self.size, column.shape[2] // self.size)).transpose(1, 2).flatten(0, 1)

    def join(self, column: Tensor) -> Tensor:
        return column.unflatten(0, (-1, self.size)).transpose(1, 2).flatten(2)

    def own_observations(self, observation: Tensor) -> Tensor:
        """What each agent sees, with its own mask."""
        return _in_shape(self.own_spec, self.split(torch.cat(self._blocks(observation), -1).flatten(2)))

    def joint_observations(self, observation: Tensor) -> Tensor:
        """What all the agents see. For each of them, its own observation comes first."""
        state, pixels, _ = self._blocks(observation)
        rotated = [block[:, :, self.rotations].flatten(3) for block in (state, pixels) if block.shape[-1]]
        return _in_shape(self.joint_spec, self.split(torch.cat(rotated, -1).flatten(2)))

    def _blocks(self, observation: Tensor) -> list[Tensor]:
        """The states, the pixels and the masks, each as [envs, steps, agents, n]."""
        sizes = [self.joint_spec.state_size, math.prod(self.joint_spec.image_shape or [0]), self.mask_size]
        blocks = observation.flatten(2).split(sizes, -1)
        return [block.unflatten(-1, (self.size, block.shape[-1] // self.size)) for block in blocks]


def _in_shape(spec: ObservationSpec, flat: Tensor) -> Tensor:
    return flat.unflatten(-1, spec.zeros().shape) if spec.state_size == 0 else flat
