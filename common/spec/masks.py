"""The mask of legal actions, which an encoded observation holds as its last columns."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from sotarl.common.errors import UserError
from sotarl.common.spec.parts import Part
from sotarl.common.spec.paths import SpacePath, nest, value_at

MASK_KEY = "action_mask"


class ActionMask(BaseModel, frozen=True):
    """One flag for each choice, true if it is legal. The action's discrete dimensions are side by side."""

    # The number of choices in each discrete dimension of the action.
    counts: tuple[int, ...]
    # The arrays of the observation that hold it, before any frame stacking. With none, it comes apart.
    parts: tuple[Part, ...] = ()
    # Only for a Dict action whose keys are not sorted: its parts as the space lists them, each with its
    # number of flags. A flat or tuple mask follows that order, and the agent's follows the sorted one.
    own_order: tuple[tuple[SpacePath, int], ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        """The column of each dimension's first choice."""
        return np.cumsum((0, *self.counts[:-1]))

    @cached_property
    def columns(self) -> list[int]:
        """For each of the agent's flags, its place in a mask that follows `own_order`."""
        places = np.split(np.arange(self.size), np.cumsum([size for _, size in self.own_order])[:-1])
        by_path = {path: own for (path, _), own in zip(self.own_order, places, strict=False)}
        return [int(place) for path in sorted(by_path) for place in by_path[path]]

    @cached_property
    def observed_columns(self) -> list[int]:
        """Likewise, its place in the observation's `parts` when they are joined. Empty if that is its own."""
        if not self.own_order or not self.parts:
            return []
        sizes = [math.prod(part.shape) for part in self.parts]
        places = np.split(np.arange(self.size), np.cumsum(sizes)[:-1])
        given = nest({part.path[1:]: own for part, own in zip(self.parts, places, strict=True)})
        return self._join(given, 1)[0].tolist()

    def _join(self, given: Any, count: int) -> np.ndarray:
        if not self.own_order:
            return join_flags(given, count)
        flags = join_flags(given, count, nest(dict(self.own_order)))
        return flags[:, self.columns] if flags.shape[1] == self.size else flags

    def read(self, observations: Any, given: Any, count: int) -> np.ndarray:
        """The flags [count, size] of `count` steps. A mask that is `given` wins over the observation's."""
        if given is None and not self.parts:
            raise UserError(
                "This policy was trained with the env's action mask, so it needs to know the legal actions. "
                f"Pass action_mask=, with {self.size} flags."
            )
        try:
            if given is None:
                frames = [(part, _rows(value_at(observations, part.path), count)) for part in self.parts]
                # The last of any stacked frames.
                given = nest({part.path[1:]: x[:, -math.prod(part.shape) :] for part, x in frames})
            flags = self._join(given, count)
        except (LookupError, TypeError, ValueError):
            flags = np.zeros(0)
        if flags.shape != (count, self.size) or (flags.dtype != bool and (flags != (flags == 1)).any()):
            raise UserError(
                f"The action mask is {given!r:.80}, but it must be {self.size} flags for each step: 1 or "
                "true for each legal choice, and 0 or false for the others. env.action_mask=false ignores it."
            )
        return flags.astype(bool, copy=False)

    def has_choice(self, flags: np.ndarray) -> np.ndarray:
        """For each row of `flags`, whether every dimension has a legal choice."""
        return np.asarray(np.logical_or.reduceat(flags != 0, self.starts, 1).all(1))


def join_flags(mask: Any, count: int, layout: Any = None) -> np.ndarray:
    """[count, flags] from an array, or from a tuple, list or dict with one for each part of the action.

    A dict's entries follow the order of `layout`, which has the action's structure, or else are sorted.
    A continuous part has no entry, or None as in Gymnasium's `sample`.
    """
    if mask is None:
        return np.zeros((count, 0), bool)
    if isinstance(mask, np.ndarray) and mask.dtype == object and len(mask) == count:
        return np.concatenate([join_flags(row, 1, layout) for row in mask])  # A vector env's batch of tuples.
    if isinstance(mask, Mapping):
        # A vector env marks with "_name" the rows that gave "name".
        keys = layout if isinstance(layout, dict) else sorted(mask.keys() - {f"_{key}" for key in mask})
        mask = [mask[key] for key in keys]
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        mask = [part for part in mask if part is not None]
        inner = list(layout.values()) if isinstance(layout, dict) else layout
        if not isinstance(inner, list | tuple) or len(inner) != len(mask):
            inner = [None] * len(mask)
        return np.concatenate([join_flags(x, count, part) for x, part in zip(mask, inner, strict=True)], 1)
    return _rows(mask, count)


def _rows(flags: Any, count: int) -> np.ndarray:
    return np.asarray(flags.cpu() if hasattr(flags, "cpu") else flags).reshape(count, -1)


def mask_in(*sources: Any) -> Any:
    """From the first of these that is a dict with a mask, or None."""
    return next((each[MASK_KEY] for each in sources if isinstance(each, Mapping) and MASK_KEY in each), None)
