"""Logged episodes, in the form that the loops learn from."""

import itertools
import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sotarl.common.spec import Spec

# Stored runs' fingerprints depend on this order.
ARRAY_FIELDS = ("observation", "action", "next_observation", "reward", "terminated", "done", "has_next")


@dataclass(frozen=True)
class Dataset:
    """One row a step, episode after episode, with encoded observations and actions in the agent's terms."""

    spec: Spec
    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray  # It may be a view of `observation`, one row on.
    reward: np.ndarray  # float32 [N]
    terminated: np.ndarray  # bool [N]
    done: np.ndarray  # bool [N]: terminated or cut short. The last row is done.
    # bool [N]. False where an episode was cut short and its last observation was not logged.
    has_next: np.ndarray
    # The returns that a normalised score maps to 0 and 100.
    reference_returns: tuple[float, float] | None = None
    # Whether the log stopped with no flag on its last row.
    stops_unmarked: bool = False
    # False if most rows do not lead to the following one, as when they are shuffled.
    in_order: bool = True
    # False for demonstrations that came with none. `reward` is then all 0.
    has_rewards: bool = True
    # The episodes that the file sets apart for validation, by their place in `starts`. It is never all.
    held_out: tuple[int, ...] = ()
    # That of `observation`, where it is mapped from the disk. Nothing should then read all of it.
    checksum: int | None = None

    def __len__(self) -> int:
        return len(self.reward)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first row."""
        return np.concatenate([[0], np.flatnonzero(self.done[:-1]) + 1])

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self))

    @cached_property
    def episode_bounds(self) -> np.ndarray:
        """[N, 2]: for each row, the first and the last row of its episode."""
        return np.stack([self.starts, self.starts + self.lengths - 1], 1).repeat(self.lengths, 0)

    @property
    def is_held_out(self) -> np.ndarray:
        """For each row."""
        return np.isin(np.arange(len(self.starts)), self.held_out).repeat(self.lengths)

    @cached_property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.reward, self.starts, dtype=np.float64)

    @cached_property
    def whole(self) -> "Dataset":
        """Without a last episode that the log broke off, whose return says nothing."""
        if not self.stops_unmarked or self.lengths[-1] == self.lengths.max():
            return self
        rows = {name: getattr(self, name)[: self.starts[-1]] for name in ARRAY_FIELDS}
        return replace(self, stops_unmarked=False, **rows)

    @property
    def observations_to_study(self) -> list[np.ndarray]:
        """For statistics: views of the stretches between held-out episodes. On the disk, of some rows."""
        stride = 1
        if self.checksum is not None:
            least = 1 + len(self) // (10_000 if self.spec.observation.state_size else 1_000)
            # A stride that divides the episodes' length would see the same few steps of each.
            stride = next(n for n in itertools.count(least) if math.gcd(n, int(self.lengths[0])) == 1)
        episodes = sorted(self.held_out)
        starts = [0, *(self.starts + self.lengths)[episodes]]
        stops = [*self.starts[episodes], len(self)]
        return [self.observation[a:b:stride] for a, b in zip(starts, stops, strict=True) if a < b]

    @cached_property
    def lost_rewards_warning(self) -> str | None:
        """A step with no next observation has no TD target. That matters if its reward is a final score."""
        usable = self.reward[self.has_next]
        lost = self.reward[~self.has_next]
        if not len(usable) or not (abs(lost - usable.mean()) > 2 * np.ptp(usable) + 1e-6).any():
            return None
        return (
            "Some episodes pay a reward unlike any other in their last step, which no critic can learn from, "
            "as they count as cut short. If they ended by themselves, mark that step as terminated."
        )

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of the rows, by which a resumed run notices changed data."""
        checksum = self.checksum or 0
        for name in ARRAY_FIELDS:
            if self.checksum is None or "observation" not in name:
                checksum = zlib.crc32(np.ascontiguousarray(getattr(self, name)).data, checksum)
        return f"{len(self)}-{checksum:08x}"
