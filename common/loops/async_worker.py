"""The worker's side of `collector.mode=async`: a CPU copy of the agent that fills chunks of steps."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.machine import keep_freed_memory
from sotarl.common.envs.definitions import Definitions
from sotarl.common.envs.make import EnvRecipe
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Episode
from sotarl.common.loops.collector import Collector
from sotarl.common.nn.optim import Optimizer
from sotarl.common.spec import TransitionArrays

# Most CPUs are slow at bf16, and compiling would take longer than it saves.
EAGER_ON_CPU = {
    "device": "cpu",
    "precision": "fp32",
    "compile": {"compile": False, "compile_mode": None, "cudagraphs": False},
}


def acting_state(agent: Agent) -> dict[str, Tensor]:
    """Every tensor that `explore` could read: all of the agent's but its optimisers'."""
    optimizers = tuple(f"{name}." for name, module in agent.named_modules() if isinstance(module, Optimizer))
    tensors = itertools.chain(agent.named_parameters(remove_duplicate=False), agent.named_buffers())
    return {
        name: value.detach() for name, value in tensors if value.numel() and not name.startswith(optimizers)
    }


class Chunk(NamedTuple):
    columns: TransitionArrays  # Each is [envs, steps, ...].
    episodes: list[list[Episode]]  # Those that ended at each step.
    env_state: dict[str, Any]  # What the envs remember from one episode to the next.


class ChunkCollector:
    def __init__(
        self,
        agent_type: type[Agent],
        config: dict[str, Any],
        recipe: EnvRecipe,
        encoder: Definitions,
        notices: Notices,
    ) -> None:
        encoder.install()
        self.cfg = agent_type.config_type.model_validate(config | EAGER_ON_CPU)
        self.agent_type = agent_type
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # As in `torch_settings`.
        keep_freed_memory()
        self.envs = recipe.make(range(self.cfg.env_count), notices)

    def make_agent(self, weights_folder: str) -> None:
        seed_everything(self.cfg.seed)
        self.agent = self.agent_type(self.cfg, self.envs.spec).eval()
        self.state = acting_state(self.agent)
        self.shared = dict(TensorDict.load_memmap(weights_folder))

    def start(self, frames: int, env_state: dict[str, Any]) -> None:
        """`frames` and `env_state` come from a checkpoint, if the run resumes."""
        compiler = Compiler(self.cfg, self.agent)
        self.collector = Collector(self.agent, self.envs, compiler, self.cfg.random_frames)
        self.collector.frames = frames
        if frames:
            self.envs.restore(env_state)
            self.collector.restart()
        # No env has this index, so neither the envs nor the learner share the stream.
        seed_everything(EnvSeeding(self.cfg.seed).episode_seed(self.envs.count, frames))

    def fill(self, steps: int) -> Chunk:
        """Acts with the weights that the learner last shared."""
        for name, value in self.state.items():
            value.copy_(self.shared[name])
        versions = {name: value._version for name, value in self.state.items()}
        rows = []
        episodes = []
        for _ in range(steps):
            self.agent.frames.fill_(self.collector.frames)
            # The collector may write to the same arrays again.
            rows.append({key: array.copy() for key, array in self.collector.step().items()})
            episodes.append(self.collector.episodes.copy())
            self.collector.episodes.clear()
        # What acting wrote to, such as correlated noise, is this process's own from now on.
        self.state = {name: value for name, value in self.state.items() if value._version == versions[name]}
        columns = {key: np.concatenate([row[key] for row in rows], axis=1) for key in rows[0]}
        return Chunk(columns, episodes, self.envs.state_between_episodes())

    def close(self) -> None:
        self.envs.close()
