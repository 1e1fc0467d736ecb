"""Turns the rows of an env with several agents into one row for each agent, and back."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from sotarl.common.config import Config
from sotarl.common.nn.normalizer import Normalizer
from sotarl.common.spec import Spec


class Team(nn.Module):
    """A joint column [envs, steps, agents * n] is an agent's [envs * agents, steps, n].

    An env that is not PettingZoo's counts as a team of one.
    """

    # Row i lists the agents from i on, in a circle.
    rotations: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.size = max(len(spec.action.agents), 1)
        own = spec.one_agent.observation
        self.own_shape = (-1,) if own.state_size or own.mask else own.zeros().shape
        # One agent's columns of each block: the `active` flags, the states, the pixels and the masks.
        flags = (spec.observation.state_size - self.size * own.state_size) // self.size
        self.widths = [
            flags,
            own.state_size,
            math.prod(own.image_shape or [0]),
            own.mask.size if own.mask else 0,
        ]
        order = torch.arange(self.size)
        self.register_buffer("rotations", (order[:, None] + order) % self.size, persistent=False)

    def split(self, column: Tensor) -> Tensor:
        return _agents_as_rows(column.unflatten(2, (self.size, column.shape[2] // self.size)))

    def join(self, column: Tensor) -> Tensor:
        return column.unflatten(0, (-1, self.size)).transpose(1, 2).flatten(2)

    def active(self, observation: Tensor) -> Tensor:
        """1 where the agent acts on this observation, and 0 where it is not there."""
        end = self.widths[0] * self.size
        if not end:
            return torch.ones_like(observation.flatten(2)[..., :1])
        return self.split(observation[..., end - self.size : end])  # The last of any stacked frames.

    def own_observations(self, observation: Tensor) -> Tensor:
        """What each agent sees, with its own mask."""
        return _agents_as_rows(self._by_agent(observation))

    def all_observations(self, observation: Tensor) -> Tensor:
        """What all the agents see, starting with each one's own: [envs * agents, steps, agents, ...]."""
        return _agents_as_rows(self._by_agent(observation)[:, :, self.rotations])

    def _by_agent(self, observation: Tensor) -> Tensor:
        blocks = observation.flatten(2).split([self.size * width for width in self.widths], -1)
        own = [block.unflatten(-1, (self.size, -1)) for block in blocks[1:] if block.shape[-1]]
        return torch.cat(own, -1).unflatten(-1, self.own_shape)


def _agents_as_rows(column: Tensor) -> Tensor:
    return column.transpose(1, 2).flatten(0, 1)


class TeamNormalizer(Normalizer):
    """The agents share their statistics. With its own, an agent's role or other constant would become 0."""

    def __init__(self, cfg: Config, spec: Spec) -> None:
        super().__init__(cfg, spec.observation)
        own = spec.one_agent.observation
        self.states = Normalizer(cfg, own).states
        self.agent_count = len(spec.action.agents)
        self.flag_count = spec.observation.state_size - self.agent_count * own.state_size

    def _standardize(self, state: Tensor) -> Tensor:
        if self.states is None:
            return state
        own = state[..., self.flag_count :].unflatten(-1, (self.agent_count, -1))
        return torch.cat([state[..., : self.flag_count], self.states.standardize(own).flatten(-2)], -1)

    def observe_observations(self, observations: np.ndarray | Tensor) -> None:
        if self.states is None:
            return
        state = self.spec.state(np.asarray(observations))
        active = state[..., self.flag_count - self.agent_count : self.flag_count].ravel() != 0
        own = state[..., self.flag_count :].reshape(len(active), -1)
        # Rows are repeated in place of the absent agents', as every rank must observe as many.
        self.states.observe(np.resize(own[active], own.shape))
