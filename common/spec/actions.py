"""Actions: the agent's terms, and the env's."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from sotarl.common.errors import counted
from sotarl.common.spec.paths import SpacePath, listed, nest, path_name, value_at

if TYPE_CHECKING:
    import torch

ActionKind = Literal["continuous", "discrete", "multi_discrete", "mixed"]


def kind_of(is_continuous: Sequence[bool]) -> dict[str, Any]:
    """The fields of an `ActionSpec` that say which of its columns are continuous."""
    if all(is_continuous):
        return {"kind": "continuous"}
    if any(is_continuous):
        return {"kind": "mixed", "mixture": tuple(is_continuous)}
    return {"kind": "discrete" if len(is_continuous) == 1 else "multi_discrete"}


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

    @property
    def is_continuous(self) -> bool:
        return np.dtype(self.dtype).kind == "f"


class ActionSpec(BaseModel, frozen=True):
    """Agents act in [-1, 1] or count from 0. `decode` gives the env its own values and dtype.

    A Dict or Tuple action has `parts`. The other fields then describe those arrays, flattened and joined.
    A mixed action is one float32 vector, in which each discrete column holds the index of its choice.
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
    # Only for a mixed action: whether each column is continuous.
    mixture: tuple[bool, ...] = ()

    @property
    def size(self) -> int:
        return len(self.low)

    @cached_property
    def is_continuous(self) -> list[bool]:
        """For each column."""
        return list(self.mixture) or [self.kind == "continuous"] * self.size

    @property
    def runs(self) -> list[tuple[bool, int]]:
        """For each run of columns of one kind: whether they are continuous, and their number."""
        return [(continuous, len(list(run))) for continuous, run in itertools.groupby(self.is_continuous)]

    @cached_property
    def discrete_columns(self) -> list[int]:
        return [column for column, continuous in enumerate(self.is_continuous) if not continuous]

    @property
    def continuous_size(self) -> int:
        return sum(self.is_continuous)

    @cached_property
    def counts(self) -> list[int]:
        """The number of choices in each discrete column."""
        return [int(self.high[column] - self.low[column]) + 1 for column in self.discrete_columns]

    @property
    def width(self) -> int:
        """One for each continuous column, and one for each choice: what a network outputs, or reads."""
        return self.continuous_size + sum(self.counts)

    @property
    def bounded(self) -> bool:
        return all(map(math.isfinite, self.low + self.high))

    def zeros(self, *batch: int) -> np.ndarray:
        return np.zeros((*batch, self.size), np.float32 if self.continuous_size else np.int64)

    def random(self, count: int, device: "torch.device | None" = None) -> "torch.Tensor":
        import torch  # Not at the top: env workers then start in a fraction of the time and memory.

        uniform = torch.rand(count, self.size, device=device)
        if self.kind == "continuous":
            return 2 * uniform - 1
        columns = zip(self.discrete_columns, self.counts, strict=True)
        choices = torch.stack([uniform[:, i] * n for i, n in columns], -1).long()
        return self.join(self.split(2 * uniform - 1)[0], choices) if self.kind == "mixed" else choices

    def random_legal(self, legal: "torch.Tensor") -> "torch.Tensor":
        """For each row of a mask, a uniform choice among the legal actions."""
        import torch

        scores = (1 + torch.rand(legal.shape, device=legal.device)) * legal
        choices = torch.stack([part.argmax(-1) for part in scores.split(self.counts, -1)], -1)
        if self.kind != "mixed":
            return choices
        return self.join(2 * torch.rand(len(legal), self.continuous_size, device=legal.device) - 1, choices)

    def split(self, action: "torch.Tensor") -> tuple["torch.Tensor", "torch.Tensor"]:
        """The continuous columns of actions [..., size], and the discrete ones as integers."""
        import torch

        if self.kind != "mixed":
            return action[..., : self.continuous_size], action[..., self.continuous_size :].long()
        kinds, sizes = zip(*self.runs, strict=True)
        pieces = list(zip(kinds, action.split(sizes, -1), strict=True))
        values = torch.cat([piece for continuous, piece in pieces if continuous], -1)
        choices = torch.cat([piece for continuous, piece in pieces if not continuous], -1)
        return values, choices.long()

    def join(self, values: "torch.Tensor", choices: "torch.Tensor") -> "torch.Tensor":
        """The inverse of `split`, for a mixed action."""
        import torch

        value_runs = iter(values.split([size for continuous, size in self.runs if continuous], -1))
        choice_runs = iter(choices.split([size for continuous, size in self.runs if not continuous], -1))
        pieces = [next(value_runs if continuous else choice_runs) for continuous, _ in self.runs]
        return torch.cat([piece.to(values.dtype) for piece in pieces], -1)

    def decode(self, action: np.ndarray) -> Any:
        """The env's form of one action [size], or of a batch [count, size]. Its arrays keep that axis."""
        if self.kind == "discrete" and not self.shape:
            return self._choices[action.item() if action.ndim < 2 else action.ravel()]
        if self._few_columns and action.size == len(self.low):
            columns = zip(action.ravel().tolist(), self._few_columns, strict=False)
            numbers = [min(max(centre + scale * x, low), high) for x, (centre, scale, low, high) in columns]
            return np.array(numbers, self.dtype).reshape(action.shape)
        centre, scale, low, high = self.affine
        if self.kind in ("continuous", "mixed"):
            # NumPy is several times as quick where the shapes and the dtypes are the same.
            flat = action.astype(float).reshape(-1) if action.size == len(low) else action
            values = np.minimum(np.maximum(centre + scale * flat, low), high).reshape(action.shape)
        else:
            values = low + action
        if self.parts:
            return self.unflatten(values)
        return values.astype(self.dtype).reshape(action.shape[:-1] + self.shape)[()]

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """The agent's terms for the env's values [..., size]."""
        centre, scale, low, _ = self.affine
        if not self.continuous_size:
            return (values - low).astype(np.int64)
        # Where low equals high, every action decodes to that one value.
        return ((values - centre) / np.where(scale == 0, np.inf, scale)).astype(np.float32)

    def unflatten(self, values: np.ndarray) -> Any:
        """The env's values [..., size] of a Dict or Tuple action, in that structure."""
        leaves = {}
        start = 0
        for part in self.parts:
            columns = values[..., start : start + part.size]
            leaves[part.path] = columns.astype(part.dtype).reshape((*values.shape[:-1], *part.shape))[()]
            start += part.size
        return nest(leaves)

    def flatten(self, action: Any, dtype: Any = None) -> np.ndarray:
        """One action in the env's form, as its values [size]."""
        dtype = dtype or self.dtype
        if not self.parts:
            return np.asarray(action, dtype).reshape(self.size)
        arrays = [np.asarray(value_at(action, x.path), dtype).reshape(x.size) for x in self.parts]
        return np.concatenate(arrays)

    def in_terms_of(self, other: "ActionSpec", actions: np.ndarray) -> np.ndarray:
        """The same env actions, for an agent that acts within the other's bounds."""
        if not self.continuous_size:
            return actions + np.subtract(self.low, other.low).astype(np.int64)
        centre, scale, _, _ = self.affine
        clipped = np.where(self.is_continuous, actions.clip(-1, 1), actions)
        return other.encode_values(centre + scale * clipped)

    @cached_property
    def _few_columns(self) -> list[list[float]]:
        """`affine` by column, for a vector so short that Python decodes it quicker than NumPy."""
        is_short = self.shape in ((1,), (2,), (3,)) and not self.parts
        return np.transpose(self.affine).tolist() if is_short else []

    @cached_property
    def _choices(self) -> np.ndarray:
        return np.arange(self.low[0], self.high[0] + 1).astype(self.dtype)

    @cached_property
    def affine(self) -> tuple[np.ndarray, ...]:
        """The centre, scale, low and high of each dimension. The env gets centre + scale * action."""
        low = np.array(self.low)
        high = np.array(self.high)
        # A dimension with an open end is clipped, but not scaled.
        closed = np.isfinite(low) & np.isfinite(high)
        start = np.where(closed, low, -1)
        end = np.where(closed, high, 1)
        centre = np.where(self.is_continuous, (start + end) / 2, low)
        scale = np.where(self.is_continuous, (end - start) / 2, 1)
        return centre, scale, low, high

    def reading(self) -> str:
        """What the agent takes the action to be."""
        kinds = []
        if size := self.continuous_size:
            low, high = (list(itertools.compress(ends, self.is_continuous)) for ends in (self.low, self.high))
            kinds.append(f"{counted(size, 'continuous value')} from {listed(low)} to {listed(high)}")
        if self.kind == "discrete":
            kinds.append(f"one of {counted(self.counts[0], 'choice')}")
        elif self.counts:
            kinds.append(f"{counted(len(self.counts), 'discrete value')} with {listed(self.counts)} choices")
        text = " and ".join(kinds)
        if self.parts:
            text += ", split into " + ", ".join(f"{part.name} {part.shape}" for part in self.parts)
        return text

    def differences(self, other: "ActionSpec", bounds: bool = True) -> list[str]:
        """Dtypes are left out, because the env's own spec decodes each action."""
        layout = [(part.path, part.shape) for part in self.parts]
        other_layout = [(part.path, part.shape) for part in other.parts]
        if (self.kind, self.is_continuous, layout) != (other.kind, other.is_continuous, other_layout):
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
