"""The worker's side of `collector.mode=async`: a CPU copy of the agent that fills chunks of steps."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.machine import tune_process
from sotarl.common.envs.base import EnvSeeding
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.envs.workers import become_worker, portable
from sotarl.common.loops.collector import Collector
from sotarl.common.nn.optim import Optimizer
from sotarl.common.spec import empty_transitions

EAGER_ON_CPU = {"device": "cpu", "compile": {"compile": False, "compile_mode": None, "cudagraphs": False}}


@dataclasses.dataclass
class WorkerSetup:
    """What the worker is told. The tensors are in shared memory."""

    load_agent: Callable[[], type[Agent]]
    config: dict[str, Any]
    steps: int
    # Of the learner's `acting_state`. Chunk k acts with copy k % 2.
    copies: list[dict[str, Tensor]]
    first_frame: Tensor
    report: Connection
    parent: int


def acting_state(agent: Agent) -> dict[str, Tensor]:
    """Every tensor that `explore` could read: all of the agent's but its optimisers'."""
    optimizers = tuple(f"{name}." for name, module in agent.named_modules() if isinstance(module, Optimizer))
    tensors = itertools.chain(agent.named_parameters(remove_duplicate=False), agent.named_buffers())
    return {name: value.detach() for name, value in tensors if not name.startswith(optimizers)}


class ChunkCollector:
    """TorchRL's `collector_class`. The default would build TensorDicts at every step, which is slow."""

    _use_buffers = True  # Every chunk is written into the same shared TensorDict.

    def __init__(self, _: object, create_env_kwargs: dict[str, WorkerSetup], **__: object) -> None:
        self.setup = setup = create_env_kwargs["setup"]
        become_worker(setup.parent)
        with self._reporting_errors():
            agent_type = setup.load_agent()
            self.cfg = cfg = agent_type.config_type.model_validate(setup.config | EAGER_ON_CPU)
            tune_process(1, torch.device("cpu"))
            seed_everything(cfg.seed)
            self.envs = make_envs(cfg.env, cfg.env_count, EnvSeeding(cfg.seed))
            self.agent = agent_type(cfg, self.envs.spec)
        self.state = acting_state(self.agent)

    def __iter__(self) -> Iterator[TensorDict]:
        with self._reporting_errors():
            collector = self._start()
            size = [self.envs.count, self.setup.steps]
            chunk = TensorDict(empty_transitions(self.envs.spec, *size), size)
            chunk["episode_reward"] = torch.zeros(size, dtype=torch.float64)
            chunk["episode_length"] = torch.zeros(size, dtype=torch.long)
            leaves = chunk.share_memory_().items(include_nested=True, leaves_only=True)
            arrays = {key: value.numpy() for key, value in leaves}
            for copy in itertools.cycle(self.setup.copies):
                self._fill(arrays, collector, copy)
                yield chunk

    def _start(self) -> Collector:
        cfg: Any = self.cfg
        collector = Collector(self.agent, self.envs, Compiler(cfg, self.agent), cfg.random_frames)
        collector.frames = int(self.setup.first_frame)
        if collector.frames:
            collector.restart()
        # No env has this index, so neither the envs nor the learner share the stream.
        seed_everything(EnvSeeding(cfg.seed).episode_seed(self.envs.count, collector.frames))
        return collector

    def _fill(self, arrays: dict[Any, Any], collector: Collector, copy: dict[str, Tensor]) -> None:
        for name, value in self.state.items():
            value.copy_(copy[name])
        versions = {name: value._version for name, value in self.state.items()}
        arrays["episode_length"][:] = 0
        for step in range(self.setup.steps):
            self.agent.frames.fill_(collector.frames)
            for key, array in collector.step().items():
                arrays[key][:, step : step + 1] = array
            while collector.episodes:
                env, reward, length = collector.episodes.pop()
                arrays["episode_reward"][env, step] = reward
                arrays["episode_length"][env, step] = length
        # What acting wrote to, such as correlated noise, is this process's own from now on.
        self.state = {name: value for name, value in self.state.items() if value._version == versions[name]}

    def shutdown(self) -> None:
        self.envs.close()

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """TorchRL would print the traceback here, and tell the learner only that a process failed."""
        try:
            yield
        except Exception as error:
            self.setup.report.send(portable(error))
            raise SystemExit(1) from None
