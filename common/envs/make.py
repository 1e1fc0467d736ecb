"""Picks the kind of envs that a config asks for."""

import functools
from collections.abc import Callable

import gymnasium

from sotarl.common.config import EnvConfig
from sotarl.common.envs.atari import AtariEnvs, is_atari
from sotarl.common.envs.base import Envs, EnvSeeding
from sotarl.common.envs.control import ControlEnv
from sotarl.common.envs.frames import SkipFrames
from sotarl.common.envs.gym import make_gym_env, wrap
from sotarl.common.envs.inline import InlineEnvs
from sotarl.common.envs.parallel import ParallelEnvs
from sotarl.common.envs.pixels import Pixels
from sotarl.common.errors import UserError


def make_envs(cfg: EnvConfig, count: int, seeding: EnvSeeding) -> Envs:
    """Envs in this process. For evaluation, a batched TorchRL env keeps its own count."""
    return _make_share(cfg, seeding, range(count))


def make_parallel_envs(
    cfg: EnvConfig, count: int, seeding: EnvSeeding, prepare: Callable[[], object] | None
) -> Envs:
    """The same envs, each in a worker process that first calls `prepare`."""
    return ParallelEnvs(functools.partial(_make_share, cfg, seeding), count, prepare)


def _make_share(cfg: EnvConfig, seeding: EnvSeeding, indices: range) -> Envs:
    if cfg.library in ("gymnasium", "gym") and is_atari(cfg.name):
        return AtariEnvs(cfg, indices, seeding)
    if cfg.image_size and not cfg.from_pixels:
        raise UserError("env.image_size sizes rendered frames. Remove it, or set env.from_pixels=true.")
    if cfg.library == "torchrl":
        return _make_torchrl_envs(cfg, seeding, indices)
    if cfg.library == "dm_control":
        return _play([_limit(ControlEnv(cfg), cfg) for _ in indices], cfg, seeding, indices)
    return _play([make_gym_env(cfg) for _ in indices], cfg, seeding, indices)


def _make_torchrl_envs(cfg: EnvConfig, seeding: EnvSeeding, indices: range) -> Envs:
    from sotarl.common.envs.envbase import BatchedEnvBase, SingleEnvBase, make_envbase  # It imports torch.

    if cfg.from_pixels:
        raise UserError(
            "A TorchRL env renders for itself. Remove env.from_pixels, and give it a uint8 image "
            "observation, as env.kwargs.from_pixels=true does for TorchRL's own wrappers."
        )
    first = make_envbase(cfg)
    rows = first.batch_size.numel()
    if rows == 1:
        envs = [first, *(make_envbase(cfg) for _ in indices[1:])]
        return _play([_limit(SingleEnvBase(env), cfg) for env in envs], cfg, seeding, indices)
    try:
        _check_batched(cfg, rows, fits=seeding.evaluation or len(indices) == rows)
        return BatchedEnvBase(first, cfg, seeding)
    except UserError:
        first.close(raise_if_closed=False)  # It may have processes of its own.
        raise


def _check_batched(cfg: EnvConfig, rows: int, fits: bool) -> None:
    if not fits:
        raise UserError(
            f"{cfg.name} is a batch of {rows} envs. Set collector.env_per_collector={rows}, "
            "with collector.mode=inline or async."
        )
    for key in ("wrappers", "frame_skip", "frame_stack"):
        if getattr(cfg, key) not in (None, 1, []):
            raise UserError(
                f"A batched TorchRL env takes no env.{key}. Name a function that returns a TransformedEnv."
            )


def _limit(env: gymnasium.Env, cfg: EnvConfig) -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(env, cfg.simulator_step_limit) if cfg.simulator_step_limit else env


def _play(envs: list[gymnasium.Env], cfg: EnvConfig, seeding: EnvSeeding, indices: range) -> Envs:
    return InlineEnvs([_preprocess(env, cfg) for env in envs], indices, seeding, cfg.stacked_frames)


def _preprocess(env: gymnasium.Env, cfg: EnvConfig) -> gymnasium.Env:
    if cfg.frame_skip and cfg.frame_skip > 1:
        env = SkipFrames(env, cfg.frame_skip)
    return wrap(Pixels(env, cfg.pixel_size) if cfg.from_pixels else env, cfg)


def make_single_env(cfg: EnvConfig) -> gymnasium.Env:
    """One Gymnasium env whose observations and actions are those of a saved policy."""
    envs = make_envs(cfg, 1, EnvSeeding(0))
    if not isinstance(envs, InlineEnvs):
        envs.close()
        raise UserError(f"{cfg.name} runs only as a batch of envs, and this needs a single Gymnasium env.")
    return envs.runners[0].env
