"""What makes the ranks of a run start alike, and stop at the same step."""

import contextlib
import os
import socket
import time
from typing import Any

import torch

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError, counted
from sotarl.common.nn.optim import torch_optimizers
from sotarl.common.ranks import Ranks

SECONDS_BETWEEN_VOTES = 0.25
MOST_CALLS_FOR_A_VOTE = 64
# No env has this index, so no env shares a rank's seed.
NO_ENV = 2**32


def config_of_rank(cfg: Config, ranks: Ranks) -> Config:
    """`cfg` with this rank's own seed and GPU, and its share of the random frames."""
    if ranks.count == 1:
        return cfg
    _check_can_be_shared(cfg)
    config = cfg.model_dump()
    if not ranks.is_first:
        config["seed"] = EnvSeeding(cfg.seed).episode_seed(NO_ENV, ranks.index)
    if "init_random_frames" in config.get("collector", {}):
        config["collector"]["init_random_frames"] //= ranks.count
    gpu = _gpu_index(cfg.device, ranks.local_index)
    _check_each_has_its_own(gpu, ranks)
    if gpu:  # For the first GPU, device=null may still choose the CPU.
        config["device"] = f"cuda:{gpu}"
    config["compile"]["cudagraphs"] = False
    try:
        return validate(type(cfg), config)
    except UserError as error:
        raise UserError(
            f"{ranks.count} ranks share collector.init_random_frames. For each of them, {error}"
        ) from None


def _gpu_index(device: str | None, local_index: int) -> int | None:
    count = torch.cuda.device_count()
    if count and device in (None, "cuda", "cuda:0"):
        return local_index % count  # A launcher may show each rank only its own GPU.
    return next((index for index in range(count) if device == f"cuda:{index}"), None)


def _check_each_has_its_own(gpu: int | None, ranks: Ranks) -> None:
    """NCCL cannot join two ranks on one GPU."""
    own = None if gpu is None else (socket.gethostname(), _gpu_identity(gpu))
    taken = [each for each in ranks.gather(own) if each]
    for host in dict.fromkeys(host for host, _ in taken):
        gpus = [identity for other, identity in taken if other == host]
        if len(set(gpus)) < len(gpus):
            raise UserError(
                f"{len(gpus)} ranks on {host} would share {counted(len(set(gpus)), 'GPU')}, but each needs "
                "its own. Start no more ranks on a machine than it has GPUs (torchrun's --nproc-per-node, or "
                "srun's --ntasks-per-node), with device=cuda. Or set device=cpu."
            )


def _gpu_identity(index: int) -> str:
    # Under Slurm, or in containers, two ranks may each know their own GPU as number 0.
    with contextlib.suppress(AssertionError, RuntimeError):  # `choose_device` reports a GPU that is broken.
        return str(torch.cuda.get_device_properties(index).uuid)
    return f"{index} of {os.environ.get('CUDA_VISIBLE_DEVICES')}"


def _check_can_be_shared(cfg: Any) -> None:
    if cfg.collects and cfg.collector.mode == "async":
        raise UserError("collector.mode=async does not work with several ranks. Use inline or parallel.")
    if cfg.compile.cudagraphs is True:
        raise UserError("compile.cudagraphs=true does not work with several ranks. Set it to auto.")
    if cfg.evaluates_on_training_envs:
        raise UserError(
            "Several ranks cannot evaluate on their training envs. Raise logger.num_test_envs above 0. From "
            "Python, give env= a function, or give a test_env."
        )


def connect_agent(agent: Agent, ranks: Ranks) -> None:
    """Gives every rank the first one's weights, and from then on their mean gradients and statistics."""
    if ranks.count == 1:
        return
    ranks.order = ranks.order.to(agent.device)
    agent.load_state_dict(ranks.from_first({key: value.cpu() for key, value in agent.state_dict().items()}))
    for module in agent.modules():
        if isinstance(getattr(module, "ranks", None), Ranks):
            module.ranks = ranks  # type: ignore[assignment]

    def take_mean_gradients(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        grads = [x.grad for group in optimizer.param_groups for x in group["params"] if x.grad is not None]
        for grad, mean in zip(grads, ranks.mean_of_each(grads), strict=True):
            grad.copy_(mean)

    for optimizer in torch_optimizers(agent).values():
        if isinstance(optimizer, torch.optim.Optimizer):
            optimizer.register_step_pre_hook(take_mean_gradients)
    seed_everything(agent.cfg.seed)


class StopVote:
    """A signal or a deadline reaches each rank at another time. This lets them all see it at one step."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        # A vote at every step would slow the short ones, so this many calls share one.
        self.interval = 1
        self.calls_left = 1
        self.voted_at = time.perf_counter()

    def __call__(self, signal: int | None, out_of_time: bool) -> tuple[int | None, bool]:
        if self.ranks.count == 1:
            return signal, out_of_time
        self.calls_left -= 1
        if self.calls_left:
            return None, False
        seconds = time.perf_counter() - self.voted_at
        signals, deadlines, durations = zip(*self.ranks.gather((signal, out_of_time, seconds)), strict=True)
        fitting = int(self.interval * SECONDS_BETWEEN_VOTES / max(durations))
        self.interval = max(1, min(fitting, MOST_CALLS_FOR_A_VOTE))
        self.calls_left = self.interval
        self.voted_at = time.perf_counter()
        return next(filter(None, signals), None), any(deadlines)
