"""The mask of legal actions, which an encoded observation holds as its last columns."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from sotarl.common.errors import UserError
from sotarl.common.spec.parts import Part

MASK_KEY = "action_mask"


class ActionMask(BaseModel, frozen=True):
    """One flag for each choice, true if it is legal. The action's dimensions are side by side."""

    # The number of choices in each dimension of the action.
    counts: tuple[int, ...]
    # The arrays of the observation that hold it, before any frame stacking. With none, it comes apart.
    parts: tuple[Part, ...] = ()

    @cached_property
    def size(self) -> int:
        return sum(self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        """The column of each dimension's first choice."""
        return np.cumsum((0, *self.counts[:-1]))

    def read(self, observations: Any, given: Any, count: int) -> np.ndarray:
        """The flags [count, size] of `count` steps. A mask that is `given` wins over the observation's."""
        if given is None and not self.parts:
            raise UserError(
                "This policy was trained with env.action_mask=true, so it needs to know the legal actions. "
                f"Pass action_mask=, with {self.size} flags."
            )
        try:
            if given is None:
                given = [self._latest(part, observations, count) for part in self.parts]
            flags = join_flags(given, count)
        except (TypeError, ValueError):
            flags = np.zeros(0)
        if flags.shape != (count, self.size) or (flags.dtype != bool and (flags != (flags == 1)).any()):
            raise UserError(
                f"The action mask is {given!r:.80}, but it must be {self.size} flags for each step: 1 or "
                "true for each legal choice, and 0 or false for the others."
            )
        return flags.astype(bool, copy=False)

    @staticmethod
    def _latest(part: Part, observations: Any, count: int) -> np.ndarray:
        for key in part.path:
            observations = observations[key]
        # The last of any stacked frames.
        return np.asarray(observations).reshape(count, -1)[:, -int(np.prod(part.shape)) :]

    def has_choice(self, flags: np.ndarray) -> np.ndarray:
        """For each row of `flags`, whether every dimension has a legal choice."""
        return np.asarray(np.logical_or.reduceat(flags != 0, self.starts, 1).all(1))


def join_flags(mask: Any, count: int) -> np.ndarray:
    """[count, flags] from an array, or from a tuple, list or dict with one for each part of the action."""
    if (
        isinstance(mask, np.ndarray) and mask.dtype == object and len(mask) == count
    ):  # A vector env's batch of tuples.
        return np.concatenate([join_flags(row, 1) for row in mask])
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([join_flags(part, count) for part in mask], 1)
    return np.asarray(mask).reshape(count, -1)


def mask_in(*sources: Any) -> Any:
    """From the first of these that is a dict with a mask, or None."""
    return next((each[MASK_KEY] for each in sources if isinstance(each, Mapping) and MASK_KEY in each), None)
