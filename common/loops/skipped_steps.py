"""For envs in which a row's step may be no transition, as when the row spends it on a reset.

These leave such steps out, so that a loop still gets one real transition from every env at a time, in order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sotarl.common.spec import TransitionArrays

# Steps the envs once. Gives the transitions, and marks the rows whose step is to be skipped.
Play = Callable[[], tuple[TransitionArrays, np.ndarray]]
# How many steps a row may get ahead of the slowest. Large observations allow fewer.
LONGEST_LEAD = 256
SHORTEST_LEAD = 8
QUEUE_BYTES = 2**26


class WholeRollouts:
    """Plays on until every row has a whole rollout. What a row plays beyond that is left out, since the
    next rollout must come from the next policy.
    """

    def __init__(self, play: Play, steps: int) -> None:
        self.play = play
        self.steps = steps
        self.rollout: TransitionArrays = {}
        # How many of its steps the loop has taken.
        self.given = steps

    def take(self) -> TransitionArrays:
        if self.given == self.steps:
            self.rollout.clear()  # It may be large.
            self.rollout = self._play_rollout()
            self.given = 0
        self.given += 1
        return {key: column[self.given - 1] for key, column in self.rollout.items()}

    def _play_rollout(self) -> TransitionArrays:
        """Each column is [steps, envs, 1, ...]."""
        played: list[tuple[TransitionArrays, np.ndarray]] = []
        missing = self.steps
        while missing:
            played += [self.play() for _ in range(missing)]
            skipped = np.array([rows for _, rows in played])
            missing = self.steps - len(played) + skipped.sum(0).max()
        columns = {key: np.concatenate([step[key] for step, _ in played]) for key in played[0][0]}
        count = skipped.shape[1]
        real_steps = np.argsort(skipped, axis=0, kind="stable")[: self.steps]
        return {key: x.take(real_steps * count + np.arange(count), 0) for key, x in columns.items()}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """A run saves between two rollouts."""

    def clear(self) -> None:
        """Likewise, it restarts its episodes only there."""


class RowQueues:
    """Keeps what a row has played ahead of the slowest. If that grows too long, most of it is left out, and
    the row's episode counts as truncated there.
    """

    def __init__(self, play: Play, observation: np.ndarray) -> None:
        self.play = play
        self.rows = np.arange(len(observation))
        self.capacity = min(max(QUEUE_BYTES // (2 * observation.nbytes), SHORTEST_LEAD), LONGEST_LEAD)
        # Rings of [capacity, envs, 1, ...], in which every row starts at `head`.
        self.queues: TransitionArrays = {}
        self.head = 0
        self.queued = np.zeros(len(observation), int)

    def take(self) -> TransitionArrays:
        while not self.queued.all():
            self._add(*self.play())
        transitions = {key: queue[self.head].copy() for key, queue in self.queues.items()}
        self.head = (self.head + 1) % self.capacity
        self.queued -= 1
        return transitions

    def _add(self, transitions: TransitionArrays, skipped: np.ndarray) -> None:
        self.queues = self.queues or {key: self._empty_ring(x) for key, x in transitions.items()}
        done = self.queues["next", "done"]
        if (full := self.queued == self.capacity).any():
            done[self.head, full] = True
            self.queued[full] = 1
        tails = (self.head + self.queued) % self.capacity
        for key, value in transitions.items():
            self.queues[key][tails, self.rows] = value
        self.queued += ~skipped

    def _empty_ring(self, column: np.ndarray) -> np.ndarray:
        return np.zeros((self.capacity, *column.shape), column.dtype)

    def state_dict(self) -> dict[str, Any]:
        used = (self.head + np.arange(self.queued.max())) % self.capacity
        columns = [[key, torch.from_numpy(queue[used])] for key, queue in self.queues.items()]
        return {"queued": self.queued.tolist(), "queues": columns}

    def restore(self, state: dict[str, Any]) -> None:
        self.head = 0
        self.queued[:] = state["queued"]
        for key, saved in state["queues"]:
            ring = np.zeros((self.capacity, *saved.shape[1:]), saved.numpy(force=True).dtype)
            ring[: len(saved)] = saved.numpy(force=True)
            self.queues[key if isinstance(key, str) else tuple(key)] = ring

    def clear(self) -> None:
        self.queued[:] = 0
