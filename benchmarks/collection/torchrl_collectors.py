"""TorchRL's collector for each of our modes, on the same Gymnasium env and the same policy network."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.collectors import AsyncCollector, Collector, MultiSyncCollector
from torchrl.envs import GymWrapper, SerialEnv

from sotarl.common.config import EnvConfig
from sotarl.common.envs.make import make_single_env
from sotarl.common.envs.parallel import shares_of
from sotarl.common.nn.distributions import TanhGaussian

COLLECTORS = {"inline": Collector, "parallel": MultiSyncCollector, "async": AsyncCollector}


class Explorer(nn.Module):
    """SAC's acting step on an image or states. It is less work than TorchRL's ProbabilisticActor."""

    def __init__(self, actor: nn.Module) -> None:
        super().__init__()
        self.actor = actor

    def forward(self, observation: Tensor) -> Tensor:
        if observation.dim() == 2:
            return TanhGaussian(self.actor(observation.float())).sample()[0]
        observation = observation.permute(2, 0, 1) if observation.dim() == 3 else observation.float()
        return TanhGaussian(self.actor(observation[None])).sample()[0][0]


def make_env(cfg: EnvConfig) -> GymWrapper:
    return GymWrapper(make_single_env(cfg))


def torchrl_batches(agent: Any, compiled: bool, cleanup: contextlib.ExitStack) -> Callable[[], object]:
    cfg = agent.cfg
    key = "pixels" if cfg.env.from_pixels else "observation"
    mode = cfg.collector.mode
    env = functools.partial(make_env, cfg.env)
    # Its workers hold as many envs as ours.
    sizes = map(len, shares_of(cfg.env_count, cfg.collector.envs_per_worker))
    workers = [env if size == 1 else functools.partial(SerialEnv, size, env) for size in sizes]
    collector = COLLECTORS[mode](
        workers if mode == "parallel" else env,
        TensorDictModule(Explorer(copy.deepcopy(agent.actor)), [key], ["action"]),
        frames_per_batch=cfg.collector.frames_per_batch,
        total_frames=-1,
        compile_policy=compiled,
        **({} if mode == "inline" else {"num_threads": 1}),
    )
    cleanup.callback(collector.shutdown)
    return functools.partial(next, iter(collector))
