"""Acting over time: the last few observations, and a queue of actions.

Each keeps its state in `size` columns of an agent's carry, where all zeros means that an episode starts.
Rows are independent, so the episodes of a batch may start at different steps.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from sotarl.common.config.cloning import ChunkNetworkConfig
from sotarl.common.spec import Spec


class History:
    """The last `length` observations of this `shape`. An episode's first stands for those before it."""

    def __init__(self, length: int, shape: Sequence[int]) -> None:
        self.length = length
        self.shape = tuple(shape)
        # Whether the episode has begun, and then the earlier observations.
        self.size = 1 + (length - 1) * math.prod(shape) if length > 1 else 0

    def step(self, observation: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """The observations [B, length, *shape], oldest first, and the next carry."""
        if not self.size:
            return observation.unsqueeze(1), carry
        latest = observation.flatten(1).float()
        has_begun = carry[:, :1]
        earlier = torch.where(has_begun > 0, carry[:, 1:], latest.repeat(1, self.length - 1))
        history = torch.cat([earlier, latest], 1)
        carry = torch.cat([torch.ones_like(has_begun), history[:, latest.shape[1] :]], 1)
        return history.reshape(-1, self.length, *self.shape).to(observation.dtype), carry


class ActionQueue:
    """Takes a plan of `length` actions of `width` values, and gives one at each step."""

    def __init__(self, length: int, width: int, dtype: torch.dtype = torch.float32) -> None:
        self.length = length
        self.width = width
        self.dtype = dtype
        # How many actions wait, and then those actions.
        self.size = 1 + (length - 1) * width if length > 1 else 0

    def is_empty(self, carry: Tensor) -> Tensor:
        """[B, 1]: the rows that take a new plan at this step."""
        return carry[:, :1].sum(1, keepdim=True) == 0

    def needs_plan(self, carry: Tensor) -> bool:
        """False if no row would take one. A graph cannot branch, so it plans at every step."""
        is_traced = type(carry) is not Tensor or get_proxy_mode() is not None
        return is_traced or bool(self.is_empty(carry).any())

    def step(self, plan: Tensor | None, carry: Tensor) -> tuple[Tensor, Tensor]:
        """The action and the next carry. `plan` is [B, length, width], or None if not `needs_plan`."""
        if plan is not None and not self.size:
            return plan[:, 0], carry
        count = carry[:, :1]
        queue = torch.cat([carry[:, 1:], torch.zeros_like(carry[:, 1 : 1 + self.width])], 1)
        if plan is not None:
            is_empty = self.is_empty(carry)
            queue = torch.where(is_empty, plan.flatten(1).float(), queue)
            count = count + self.length * is_empty.float()
        return queue[:, : self.width].to(self.dtype), torch.cat([count - 1, queue[:, self.width :]], 1)


class Chunks:
    """Both together, for a policy that predicts several actions from several observations."""

    def __init__(self, cfg: ChunkNetworkConfig, spec: Spec) -> None:
        parts = spec.observation.ordered_parts
        is_read = torch.cat([torch.full([part.size], part.is_read) for part in parts])
        image_shape = None if spec.observation.state_size else spec.observation.image_shape
        dtype = torch.float32 if spec.action.continuous_size else torch.int64
        self.history = History(cfg.history_length, image_shape or is_read.shape)
        self.queue = ActionQueue(cfg.actions_taken, spec.action.size, dtype)
        self.size = self.history.size + self.queue.size
        self.is_read = None if is_read.all() or not self.history.size else is_read.view(self.history.shape)

    def step(
        self, observation: Tensor, carry: Tensor, plan: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """`plan` takes observations as a batch holds them, and gives actions [B, chunk_length, size]."""
        if self.is_read is not None:  # An export is not given the other entries, so it cannot remember them.
            observation = torch.where(self.is_read.to(observation.device), observation, 0)
        observations, seen = self.history.step(observation, carry[:, : self.history.size])
        waiting = carry[:, self.history.size :]
        actions = None
        if self.queue.needs_plan(waiting):
            # Not `squeeze`, which ONNX refuses for a longer history.
            actions = plan(observations if observations.shape[1] > 1 else observations[:, 0])
            actions = actions[:, : self.queue.length]
        action, waiting = self.queue.step(actions, waiting)
        return action, torch.cat([seen, waiting], 1)
