"""An env's observations and actions together, and the arrays that hold its steps."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from sotarl.common.errors import UserError, counted
from sotarl.common.spec.actions import ActionSpec, kind_of
from sotarl.common.spec.masks import MASK_KEY, ActionMask
from sotarl.common.spec.observations import ObservationSpec
from sotarl.common.spec.paths import SpacePath

if TYPE_CHECKING:
    import torch

# What an env with several agents says of each of them in every step's `info`.
AGENT_EXTRAS = ("agent_reward", "agent_terminated", "agent_done")
# Arrays [envs, steps, ...] under TorchRL's keys. A TensorDict costs too much to build at every step.
TransitionArrays = dict[str | tuple[str, str], np.ndarray]


class TableNames(BaseModel, frozen=True):
    """The names that a table gave to the observation and the action."""

    # In the order of the observation's values. A column of vectors stands for several values.
    observation: tuple[str, ...]
    action: tuple[str, ...]
    # For each action column that holds labels, the label of action 0, of action 1, and so on.
    labels: dict[str, tuple[str, ...]] = {}


class Spec(BaseModel, frozen=True):
    observation: ObservationSpec
    action: ActionSpec
    # Only for an agent that learns from a table.
    table: TableNames | None = None
    # Whether two players take turns. The observation and the action are then those of the one that moves.
    turn_based: bool = False

    def with_names(self, table: TableNames | None) -> "Spec":
        return Spec(observation=self.observation, action=self.action, table=table, turn_based=self.turn_based)

    def stacked(self, depth: int) -> "Spec":
        """For observations that hold the last `depth` of these."""
        parts = tuple(part.repeated(depth) for part in self.observation.parts)
        mask = self.observation.mask
        one_image = len(parts) == 1 and parts[0].is_image and mask is None
        observation = ObservationSpec(
            parts=parts, frame_stack=depth if one_image else 1, left_out=self.observation.left_out, mask=mask
        )
        return Spec(observation=observation, action=self.action)

    def masked(self, own_order: Sequence[SpacePath] = ()) -> "Spec":
        """It comes before `stacked`. `own_order` has the action's parts as its space lists them."""
        if self.action.kind == "continuous":
            raise UserError(
                "env.action_mask=true needs discrete actions, but these are continuous. Remove it."
            )
        parts = tuple(part for part in self.observation.parts if part.path[:1] == (MASK_KEY,))
        mask = ActionMask(counts=tuple(self.action.counts), parts=parts)
        counts = iter(self.action.counts)
        discrete = [part for part in self.action.parts if not part.is_continuous]
        sizes = {part.path: sum(itertools.islice(counts, part.size)) for part in discrete}
        listed = tuple((path, sizes[path]) for path in own_order if path in sizes)
        if listed and listed != tuple(sizes.items()):
            mask = ActionMask(counts=mask.counts, parts=parts, own_order=listed)
        flags = sum(math.prod(part.shape) for part in parts)
        if parts and flags != mask.size:
            raise UserError(
                f"observation['{MASK_KEY}'] has {counted(flags, 'value')}, but the action has "
                f"{counted(mask.size, 'choice')}. Give it one flag for each, or set env.action_mask=false."
            )
        observation = ObservationSpec(
            parts=self.observation.parts, left_out=self.observation.left_out, mask=mask
        )
        return Spec(observation=observation, action=self.action)

    def random_actions(self, observation: "torch.Tensor") -> "torch.Tensor":
        """A uniformly random action for each row of encoded observations. It obeys their mask."""
        legal = self.observation.legal_actions(observation)
        if legal is None:
            return self.action.random(len(observation), observation.device)
        return self.action.random_legal(legal)

    @property
    def extras(self) -> dict[str, tuple[int, ...]]:
        """The entries of `info` that such an env gives at every step, with their shapes."""
        return dict.fromkeys(AGENT_EXTRAS, (len(self.action.agents),)) if self.action.agents else {}

    @cached_property
    def one_agent(self) -> "Spec":
        """What each of several agents sees and does."""
        agents = self.action.agents
        if not agents:
            return self
        size = self.action.size // len(agents)
        action = ActionSpec(
            **kind_of(self.action.is_continuous[:size]),
            shape=(size,),
            dtype=self.action.dtype,
            low=self.action.low[:size],
            high=self.action.high[:size],
        )
        own_parts = [part for part in self.observation.parts if part.path[:2] == ("agents", agents[0])]
        observation = ObservationSpec(
            parts=tuple(part.model_copy(update={"path": part.path[2:]}) for part in own_parts),
            mask=self.observation.mask and ActionMask(counts=tuple(action.counts)),
        )
        return Spec(observation=observation, action=action)

    def read_as(self, stored: "Spec | None") -> "Spec":
        """With a stored run's reading of the observations, if that run had the same space."""
        if stored is None or not stored.observation.has_same_space(self.observation):
            return self
        masks = [each.observation.mask for each in (stored, self)]
        if len({mask and (mask.counts, mask.parts) for mask in masks}) > 1:
            return self
        return Spec(observation=stored.observation, action=self.action)

    def as_needed_in(self, env: "Spec") -> "Spec":
        """Without the parts that acting does not need, if `env` lacks them."""
        own = self.observation
        offered = {part.path for part in env.observation.parts}
        parts = [part for part in own.parts if part.path in offered or part in own.acting_parts]
        return Spec(**dict(self) | {"observation": own.with_parts(parts)})

    def describe(self) -> str:
        """How each part of the observation, and the action, was read: one line each."""
        each = self.one_agent
        lines = [*each.observation.describe(hints=not self.turn_based), f"action: {each.action.reading()}"]
        if self.action.agents:
            lines.insert(0, f"{counted(len(self.action.agents), 'agent')}, each with:")
        return "\n".join(lines)

    def differences(self, other: "Spec", action_bounds: bool = True) -> list[str]:
        """What changed from this spec to the newer `other`, in sentences. None if an agent fits both.

        `action_bounds=False` is for an agent that took its bounds from a dataset.
        """
        changed = self.observation.differences(other.observation)
        if self.turn_based != other.turn_based:
            changed.append("Only one of the two is a turn-based game, which self_play trains.")
        return changed + self.action.differences(other.action, action_bounds)


def empty_transitions(spec: Spec, envs: int, steps: int) -> TransitionArrays:
    return {
        "observation": spec.observation.zeros(envs, steps),
        "action": spec.action.zeros(envs, steps),
        ("next", "observation"): spec.observation.zeros(envs, steps),
        ("next", "reward"): np.zeros((envs, steps, 1), np.float32),
        ("next", "terminated"): np.zeros((envs, steps, 1), bool),
        ("next", "done"): np.zeros((envs, steps, 1), bool),
    }
