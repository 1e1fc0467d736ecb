"""Actions: the agent's terms, and the env's."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from sotarl.common.errors import counted
from sotarl.common.spec.paths import SpacePath, listed, nest, path_name, value_at

if TYPE_CHECKING:
    import torch

ActionKind = Literal["continuous", "discrete", "multi_discrete"]


class ActionPart(BaseModel, frozen=True):
    """One array of a Dict or Tuple action."""

    path: SpacePath
    shape: tuple[int, ...]
    dtype: str

    @property
    def name(self) -> str:
        return path_name("action", self.path)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class ActionSpec(BaseModel, frozen=True):
    """Agents act in [-1, 1] or count from 0. `decode` gives the env its own values and dtype.

    A Dict or Tuple action has `parts`. The other fields then describe those arrays, flattened and joined.
    """

    kind: ActionKind
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    parts: tuple[ActionPart, ...] = ()
    # Where several agents act, their names. Each is the first key of its own parts. The observation is then
    # {"active": a flag for each agent that acts next, "agents": their observations by name}.
    agents: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return len(self.low)

    @cached_property
    def counts(self) -> list[int]:
        """The number of choices in each dimension of a discrete or multi-discrete action."""
        return [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    def zeros(self, *batch: int) -> np.ndarray:
        return np.zeros((*batch, self.size), np.float32 if self.kind == "continuous" else np.int64)

    def random(self, count: int, device: "torch.device | None" = None) -> "torch.Tensor":
        import torch  # Not at the top: env workers then start in a fraction of the time and memory.

        uniform = torch.rand(count, self.size, device=device)
        if self.kind == "continuous":
            return 2 * uniform - 1
        return torch.stack([uniform[:, i] * n for i, n in enumerate(self.counts)], -1).long()

    def random_legal(self, legal: "torch.Tensor") -> "torch.Tensor":
        """For each row of a mask, a uniform choice among the legal actions."""
        import torch

        scores = (1 + torch.rand(legal.shape, device=legal.device)) * legal
        return torch.stack([part.argmax(-1) for part in scores.split(self.counts, -1)], -1)

    def decode(self, action: np.ndarray) -> Any:
        """The env's form of one action [size], or of a batch [count, size]. Its arrays keep that axis."""
        if self.kind == "discrete" and not self.shape:
            return self._choices[action.item() if action.ndim < 2 else action.ravel()]
        centre, scale, low, high = self.affine
        if self.kind == "continuous":
            # NumPy is several times as quick where the shapes and the dtypes are the same.
            flat = action.astype(float).reshape(-1) if action.size == len(low) else action
            values = np.minimum(np.maximum(centre + scale * flat, low), high).reshape(action.shape)
        else:
            values = low + action
        if self.parts:
            return self.unflatten(values)
        return values.astype(self.dtype).reshape(action.shape[:-1] + self.shape)[()]

    def unflatten(self, values: np.ndarray) -> Any:
        """The env's values [..., size] of a Dict or Tuple action, in that structure."""
        leaves = {}
        start = 0
        for part in self.parts:
            columns = values[..., start : start + part.size]
            leaves[part.path] = columns.astype(part.dtype).reshape((*values.shape[:-1], *part.shape))[()]
            start += part.size
        return nest(leaves)

    def flatten(self, action: Any) -> np.ndarray:
        """One action in the env's form, as its values [size]."""
        if not self.parts:
            return np.asarray(action, self.dtype).reshape(self.size)
        arrays = [np.asarray(value_at(action, x.path), self.dtype).reshape(x.size) for x in self.parts]
        return np.concatenate(arrays)

    def in_terms_of(self, other: "ActionSpec", actions: np.ndarray) -> np.ndarray:
        """The same env actions, for an agent that acts within the other's bounds."""
        if self.kind != "continuous":
            return actions + np.subtract(self.low, other.low).astype(np.int64)
        centre, scale, _, _ = self.affine
        other_centre, other_scale, _, _ = other.affine
        offsets = centre + scale * actions.clip(-1, 1) - other_centre
        # Where low equals high, every action decodes to that one value.
        return (offsets / np.where(other_scale == 0, np.inf, other_scale)).astype(np.float32)

    @cached_property
    def _choices(self) -> np.ndarray:
        return np.arange(self.low[0], self.high[0] + 1).astype(self.dtype)

    @cached_property
    def affine(self) -> tuple[np.ndarray, ...]:
        """The centre, scale, low and high of each dimension. The scale is 0 where low equals high."""
        low = np.array(self.low)
        high = np.array(self.high)
        # A dimension with an open end is clipped, but not scaled.
        closed = np.isfinite(low) & np.isfinite(high)
        start = np.where(closed, low, -1)
        end = np.where(closed, high, 1)
        return (start + end) / 2, (end - start) / 2, low, high

    def reading(self) -> str:
        """What the agent takes the action to be."""
        if self.kind == "continuous":
            text = f"{counted(self.size, 'continuous value')} from {listed(self.low)} to {listed(self.high)}"
        elif self.kind == "discrete":
            text = f"one of {counted(self.counts[0], 'choice')}"
        else:
            text = f"{counted(self.size, 'discrete value')} with {listed(self.counts)} choices"
        if self.parts:
            text += ", split into " + ", ".join(f"{part.name} {part.shape}" for part in self.parts)
        return text

    def describe(self) -> str:
        return f"action: {self.reading()}"

    def differences(self, other: "ActionSpec", bounds: bool = True) -> list[str]:
        """Dtypes are left out, because the env's own spec decodes each action."""
        layout = [(part.path, part.shape) for part in self.parts]
        other_layout = [(part.path, part.shape) for part in other.parts]
        if (self.kind, self.size, layout) != (other.kind, other.size, other_layout):
            return [f"The action was {self.reading()}, and is now {other.reading()}."]
        if self.shape != other.shape:
            return [f"The action had shape {self.shape}, and now has shape {other.shape}."]
        if not bounds or (self.low, self.high) == (other.low, other.high):
            return []
        ranges = list(zip(self.low, self.high, strict=True))
        other_ranges = list(zip(other.low, other.high, strict=True))
        first = next(index for index in range(self.size) if ranges[index] != other_ranges[index])
        where = f" (first in dimension {first})" if self.size > 1 else ""
        before = "{:.9g} to {:.9g}".format(*ranges[first])
        after = "{:.9g} to {:.9g}".format(*other_ranges[first])
        return [f"The action bounds changed{where}: they were {before}, and are now {after}."]
