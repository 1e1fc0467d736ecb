"""Collectors for envs whose rows skip steps, as a vector env's does while it resets.

A skipped step is no transition. These close each row's gaps, so that a loop still gets one real transition
from every env at each step, in order.
"""

from typing import Any

import numpy as np
import torch

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import OnPolicyConfig
from sotarl.common.envs.base import Envs
from sotarl.common.loops.collector import Collector
from sotarl.common.spec import TransitionArrays

# How many steps a row may get ahead of the slowest. Large observations allow fewer.
LONGEST_LEAD = 256
SHORTEST_LEAD = 8
QUEUE_BYTES = 2**26


def collector_for(agent: Agent, envs: Envs, compiler: Compiler, random_frames: int) -> Collector:
    if not envs.may_skip:
        return Collector(agent, envs, compiler, random_frames)
    kind = RolloutCollector if isinstance(agent.cfg, OnPolicyConfig) else QueueCollector
    return kind(agent, envs, compiler, random_frames)


class RolloutCollector(Collector):
    """Plays on until every row has a whole rollout. What a row plays beyond that is left out, since the
    next rollout must come from the next policy.
    """

    def __init__(self, agent: Agent, envs: Envs, compiler: Compiler, random_frames: int) -> None:
        super().__init__(agent, envs, compiler, random_frames)
        self.steps = agent.cfg.collector.frames_per_batch // envs.count
        self.rollout: TransitionArrays = {}
        # How many of its steps the loop has taken.
        self.given = self.steps

    def step(self) -> TransitionArrays:
        if self.given == self.steps:
            self.rollout.clear()  # It may be large.
            self.rollout = self._play_rollout()
            self.given = 0
        self.given += 1
        self.frames += self.envs.count
        return {key: column[self.given - 1] for key, column in self.rollout.items()}

    def _play_rollout(self) -> TransitionArrays:
        """Each column is [steps, envs, 1, ...]."""
        frames = self.frames
        count = self.envs.count
        played = []
        skipped = []
        none = np.zeros(count, bool)
        missing = self.steps
        while missing:
            for _ in range(missing):
                played.append(super().step())
                skipped.append(none if self.envs.skipped is None else self.envs.skipped)
            missing = self.steps - len(played) + np.sum(skipped, axis=0).max()
        self.frames = frames
        real_steps = np.argsort(skipped, axis=0, kind="stable")[: self.steps]
        places = real_steps * count + np.arange(count)
        return {key: np.concatenate([step[key] for step in played]).take(places, 0) for key in played[0]}


class QueueCollector(Collector):
    """Keeps what a row has played ahead of the slowest. If that grows too long, most of it is left out, and
    the row's episode counts as truncated there.
    """

    def __init__(self, agent: Agent, envs: Envs, compiler: Compiler, random_frames: int) -> None:
        super().__init__(agent, envs, compiler, random_frames)
        self.rows = np.arange(envs.count)
        step_bytes = 2 * self.observation.nbytes
        self.capacity = min(max(QUEUE_BYTES // step_bytes, SHORTEST_LEAD), LONGEST_LEAD)
        # Rings of [capacity, envs, 1, ...], in which every row starts at `head`.
        self.queues: TransitionArrays = {}
        self.head = 0
        self.queued = np.zeros(envs.count, int)

    def step(self) -> TransitionArrays:
        frames = self.frames
        while not self.queued.all():
            self._add(super().step())
            self.frames = frames
        transitions = {key: queue[self.head].copy() for key, queue in self.queues.items()}
        self.head = (self.head + 1) % self.capacity
        self.queued -= 1
        self.frames += self.envs.count
        self.between_episodes = self.between_episodes and not self.queued.any()
        return transitions

    def _add(self, transitions: TransitionArrays) -> None:
        self.queues = self.queues or {key: self._empty_ring(x) for key, x in transitions.items()}
        if (full := self.queued == self.capacity).any():
            self.queues["next", "done"][self.head, full] = True
            self.queued[full] = 1
        tails = (self.head + self.queued) % self.capacity
        for key, value in transitions.items():
            self.queues[key][tails, self.rows] = value
        self.queued += 1 if self.envs.skipped is None else ~self.envs.skipped

    def _empty_ring(self, column: np.ndarray) -> np.ndarray:
        return np.zeros((self.capacity, *column.shape), column.dtype)

    def state_dict(self) -> dict[str, Any]:
        used = (self.head + np.arange(self.queued.max())) % self.capacity
        columns = [[key, torch.from_numpy(queue[used])] for key, queue in self.queues.items()]
        return super().state_dict() | {"queued": self.queued.tolist(), "queues": columns}

    def restore(self, state: dict[str, Any]) -> bool:
        if not super().restore(state):
            return False
        self.head = 0
        self.queued[:] = state["queued"]
        for key, saved in state["queues"]:
            ring = np.zeros((self.capacity, *saved.shape[1:]), saved.numpy(force=True).dtype)
            ring[: len(saved)] = saved.numpy(force=True)
            self.queues[key if isinstance(key, str) else tuple(key)] = ring
        return True

    def restart(self) -> None:
        super().restart()
        self.queued[:] = 0
