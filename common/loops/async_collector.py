"""Collection that overlaps learning, on TorchRL's `AsyncCollector`.

The worker fills one chunk of steps while the learner works through the chunk before. The learner
still takes one step at a time, so its updates follow the same schedule as inline.
"""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torchrl.collectors import AsyncCollector

from sotarl.common.agent import Agent
from sotarl.common.envs.base import Episode
from sotarl.common.envs.workers import SECONDS_TO_CLOSE, died, kill_group
from sotarl.common.loops.async_worker import ChunkCollector, WorkerSetup, acting_state
from sotarl.common.loops.collector import BaseCollector
from sotarl.common.spec import TransitionArrays

# Handing a chunk over takes some 2 ms, which this many frames share.
FEWEST_CHUNK_FRAMES = 32


class OverlappedCollector(BaseCollector):
    """`load_agent` gives the agent's class in another process."""

    what_restarts = "collector.mode=async restarts the running episodes and the exploration noise"

    def __init__(self, cfg: Any, agent: Agent, load_agent: Callable[[], type[Agent]]) -> None:
        super().__init__(agent.device)
        self.count = cfg.collector.env_per_collector
        steps = -(-max(getattr(cfg.collector, "frames_per_batch", 0), FEWEST_CHUNK_FRAMES) // self.count)
        self.state = acting_state(agent)
        # The worker reads one copy while the learner writes the other, so no lock is needed.
        copies = [
            {name: value.to("cpu", copy=True).share_memory_() for name, value in self.state.items()}
            for _ in range(2)
        ]
        self.failures, report = multiprocessing.Pipe(duplex=False)
        first_frame = torch.zeros((), dtype=torch.long).share_memory_()
        self.setup = WorkerSetup(
            load_agent, cfg.model_dump(), steps, copies, first_frame, report, os.getpid()
        )
        self.processes: list[Any] = []
        self.collector: AsyncCollector | None = None
        self.steps = self._steps()

    def start(self) -> None:
        multiprocessing.set_start_method("spawn", force=True)  # A joblib worker has a method of its own.
        others = multiprocessing.active_children()
        try:
            self.collector = AsyncCollector(
                dict,  # In place of an env's constructor: the worker builds its envs from the setup.
                create_env_kwargs={"setup": self.setup},
                collector_class=ChunkCollector,
                frames_per_batch=self.setup.steps * self.count,
                num_threads=torch.get_num_threads(),
                use_buffers=True,
            )
        except RuntimeError:
            if self.failures.poll():
                raise self.failures.recv() from None
            raise
        finally:
            self.processes = [child for child in multiprocessing.active_children() if child not in others]

    def step(self) -> TransitionArrays:
        self.frames += self.count
        return next(self.steps)

    def _steps(self) -> Iterator[TransitionArrays]:
        assert self.collector is not None
        current, following = self.setup.copies
        self.setup.first_frame.fill_(self.frames - self.count)
        self._publish(current)
        chunks = iter(self.collector)
        while True:
            self._publish(following)  # Taking a chunk starts the worker on the next one.
            chunk = self._take(chunks)
            current, following = following, current
            rewards = chunk.pop("episode_reward")
            lengths = chunk.pop("episode_length")
            for step in range(self.setup.steps):
                for env in np.flatnonzero(lengths[:, step]):
                    self.episodes.append(
                        Episode(int(env), float(rewards[env, step]), int(lengths[env, step]))
                    )
                yield {key: value[:, step : step + 1] for key, value in chunk.items()}

    def _publish(self, copy: dict[str, torch.Tensor]) -> None:
        for name, value in self.state.items():
            copy[name].copy_(value)

    def _take(self, chunks: Iterator[Any]) -> TransitionArrays:
        try:
            chunk = next(chunks)
        except (RuntimeError, OSError, EOFError):
            if self.failures.poll():
                raise self.failures.recv() from None
            if self.processes[0].is_alive():
                raise
            raise died(self.processes[0].exitcode) from None
        return {key: value.numpy() for key, value in chunk.items(include_nested=True, leaves_only=True)}

    def close(self) -> None:
        if self.collector is not None:
            self.collector.shutdown(timeout=SECONDS_TO_CLOSE)
        for process in self.processes:
            kill_group(process.pid)
            process.kill()  # In case it had no group yet.
            process.join()
