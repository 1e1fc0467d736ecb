"""Collection that overlaps learning, in a worker process.

The worker fills one chunk of steps while the learner works through the chunk before. The learner
still takes one step at a time, so its updates follow the same schedule as inline.
"""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Iterator
from typing import Any

from tensordict import TensorDict

from sotarl.common.agent import Agent
from sotarl.common.envs.definitions import Definitions
from sotarl.common.envs.make import EnvRecipe
from sotarl.common.envs.open_envs import OpenEnv, explaining_second_opening
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.workers import Worker, close_workers
from sotarl.common.loops.async_worker import Chunk, ChunkCollector, acting_state
from sotarl.common.loops.collector import BaseCollector
from sotarl.common.spec import TransitionArrays

# Handing a chunk over copies the weights twice. At least this many frames share that cost.
FEWEST_CHUNK_FRAMES = 32


class OverlappedCollector(BaseCollector):
    """Call `start` before the first step, and `close` even if that fails."""

    what_restarts = "collector.mode=async restarts the running episodes and the exploration noise"

    def __init__(self, cfg: Any, agent: Agent, options: EnvOptions) -> None:
        super().__init__(agent.device)
        self.count = cfg.collector.env_per_collector
        chunk_frames = max(getattr(cfg.collector, "frames_per_batch", 0), FEWEST_CHUNK_FRAMES)
        self.chunk_steps = math.ceil(chunk_frames / self.count)
        self.notices = options.notices
        options = dataclasses.replace(options, spec=agent.spec)  # The worker reads the spaces as we did.
        self.recipe = EnvRecipe(cfg.env, EnvSeeding(cfg.seed), options, "async")
        config = cfg.model_dump()
        encoder = Definitions(None, [str(config.get("network", {}).get("encoder"))])
        self.build = functools.partial(ChunkCollector, type(agent), config, self.recipe, encoder)
        self.state = acting_state(agent)
        self.env_state: dict[str, Any] = {}
        self.worker: Worker | None = None
        self.opened: OpenEnv | None = None
        self.steps = self._steps()

    def start(self) -> None:
        self.worker = Worker(self.build, self.notices)
        with explaining_second_opening(self.recipe.name, several_to_train=self.count > 1):
            self.worker.receive()
        self.opened = OpenEnv(self.recipe.name)
        with tempfile.TemporaryDirectory(prefix="sotarl-weights-") as folder:  # The maps outlive the files.
            on_host = TensorDict({name: value.cpu() for name, value in self.state.items()})
            self.shared = dict(on_host.memmap(folder))
            self.worker.call("make_agent", folder)
            self.worker.receive()

    def step(self) -> TransitionArrays:
        columns = next(self.steps)
        self.frames += self.count
        return columns

    def _steps(self) -> Iterator[TransitionArrays]:
        assert self.worker is not None
        self.worker.call("start", self.frames, self.env_state)
        self.worker.receive()
        self._order_chunk(self.worker)
        while True:
            chunk: Chunk = self.worker.receive()
            self._order_chunk(self.worker)
            self.env_state = chunk.env_state
            for step, episodes in enumerate(chunk.episodes):
                self.episodes += episodes
                yield {key: value[:, step : step + 1] for key, value in chunk.columns.items()}

    def _order_chunk(self, worker: Worker) -> None:
        """The worker is idle here, so no lock is needed on the shared weights."""
        for name, value in self.state.items():
            self.shared[name].copy_(value)
        worker.call("fill", self.chunk_steps)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"envs": self.env_state}

    def restore(self, state: dict[str, Any]) -> bool:
        super().restore(state)
        self.env_state = state["envs"]
        return False

    def close(self) -> None:
        if self.worker is not None:
            close_workers([self.worker])
        if self.opened:
            self.opened.release()
