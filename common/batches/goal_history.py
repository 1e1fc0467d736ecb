"""The goals and episodes of the steps in a replay buffer. They stay on the host, beside `compute_reward`."""

from typing import Any

import numpy as np
import torch

from sotarl.common.replay.ring import Ring
from sotarl.common.replay.rng import RandomStream
from sotarl.common.spec import TransitionArrays
from sotarl.common.spec.goals import GoalLayout

HOST = torch.device("cpu")
# In `steps_left`, for a step whose episode has not ended.
RUNNING = np.iinfo(np.int32).max


class GoalHistory:
    """A step has the slot that it has in the buffer. Its goals are those of its next observation."""

    def __init__(
        self, size: int, envs: int, layout: GoalLayout, info_shapes: dict[str, tuple[int, ...]], seed: int
    ) -> None:
        self.layout = layout
        self.ring = Ring(size, envs, HOST)
        self.random = RandomStream(seed, HOST)
        self.achieved = np.zeros((size, layout.width), layout.dtype)
        self.desired = np.zeros((size, layout.width), layout.dtype)
        self.reward = np.zeros(size, np.float32)
        self.info = {name: np.zeros((size, *shape), np.float32) for name, shape in info_shapes.items()}
        # How many later steps each step's episode has.
        self.steps_left = np.zeros(size, np.int32)
        self.running_lengths = np.zeros(envs, np.int64)

    def __len__(self) -> int:
        return int(self.ring.length())

    def add(self, transitions: TransitionArrays) -> np.ndarray:
        """Takes one step of every env, and returns their slots."""
        ring = self.ring
        ring.advance(ring.num_envs)
        slots = ring.newest(ring.num_envs) % ring.size
        observation = transitions["next", "observation"][:, 0]
        self.achieved[slots] = observation[:, self.layout.achieved]
        self.desired[slots] = observation[:, self.layout.desired]
        self.reward[slots] = transitions["next", "reward"][:, 0, 0]
        for name, column in self.info.items():
            column[slots] = transitions["next", name][:, 0]
        self.steps_left[slots] = RUNNING
        self.running_lengths += 1
        return slots

    def end_episode(self, env: int) -> np.ndarray:
        """Ends this env's episode at its newest step. Returns the slots of what the ring still has of it."""
        ring = self.ring
        steps_left = np.arange(min(self.running_lengths[env], ring.size))
        positions = ring.written() - ring.num_envs * (steps_left + 1) + env
        kept = positions >= ring.oldest()
        slots = positions[kept] % ring.size
        self.steps_left[slots] = steps_left[kept]
        self.running_lengths[env] = 0
        return slots

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Uniform slots, and for each a uniform slot from it to the last of its episode so far."""
        ring = self.ring
        slots = self.random.integers(count) % ring.length()
        later_steps = np.minimum(self.steps_left[slots], ring.steps_after(slots))
        ahead = self.random.integers(count) % (later_steps + 1)
        return slots, (slots + ahead * ring.num_envs) % ring.size

    def state_dict(self) -> dict[str, Any]:
        return {
            "counters": [tensor.clone() for tensor in self._counters()],
            "columns": [torch.tensor(column[: len(self)]) for column in self._columns()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for tensor, saved in zip(self._counters(), state["counters"], strict=True):
            tensor.copy_(saved)
        for column, saved in zip(self._columns(), state["columns"], strict=True):
            column[: len(self)] = saved.numpy()

    def extend_from(self, state: dict[str, Any], count: int) -> None:
        """Adds the newest `count` steps of another history's `state`, and ends their episodes."""
        ring = self.ring
        source = (int(state["counters"][0]) + np.arange(-count, 0)) % ring.size
        ring.advance(count)
        slots = ring.newest(count) % ring.size
        for column, saved in zip(self._columns(), state["columns"], strict=True):
            column[slots] = saved.numpy()[source]
        self.steps_left[slots] = np.minimum(self.steps_left[slots], ring.steps_after(slots))

    def _counters(self) -> list[torch.Tensor]:
        return [*self.ring.state(), self.random.lanes.tensor, torch.from_numpy(self.running_lengths)]

    def _columns(self) -> list[np.ndarray]:
        return [self.achieved, self.desired, self.reward, self.steps_left, *self.info.values()]
