"""Picks the kind of envs that a config asks for."""

import contextlib
import dataclasses
from typing import Any

import gymnasium

from sotarl.common.config import EnvConfig
from sotarl.common.envs.arguments import missing_arguments, resolved
from sotarl.common.envs.atari import AtariEnvs, is_atari
from sotarl.common.envs.base import EnvOptions, Envs, EnvSeeding
from sotarl.common.envs.contract import check_kind, is_envbase, is_vector
from sotarl.common.envs.control import ControlEnv
from sotarl.common.envs.definitions import Definitions
from sotarl.common.envs.frames import SkipFrames
from sotarl.common.envs.functions import call_env_function, count_parameter
from sotarl.common.envs.gym import import_env_code, make_gym_env, names_function, wrap
from sotarl.common.envs.inline import InlineEnvs
from sotarl.common.envs.instances import CheckedEnv, Instance, explaining_second_opening
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.parallel import ParallelEnvs, shares_of
from sotarl.common.envs.pettingzoo import TeamEnv, as_gymnasium, check_team_keys
from sotarl.common.envs.pitfalls import inspect_constructor, inspect_default_dtype
from sotarl.common.envs.pixels import Pixels, rendering_itself
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.runner import EpisodeRunner
from sotarl.common.envs.tensor.make import make_tensor_envs, refuse_workers, uses_tensor_env
from sotarl.common.envs.vector.make import adapt, make_by_id, names_vector_id, refuse_parallel
from sotarl.common.envs.vector.pool import make_pool
from sotarl.common.errors import UserError, counted, require_extra
from sotarl.common.free_memory import build_within_memory
from sotarl.common.imports import resolve


def make_envs(cfg: EnvConfig, count: int, seeding: EnvSeeding, options: EnvOptions | None = None) -> Envs:
    """Envs in this process. For evaluation, a batch of a fixed size keeps its own count."""
    return _make_share(cfg, seeding, options or EnvOptions(), range(count))


def make_parallel_envs(
    cfg: EnvConfig,
    count: int,
    seeding: EnvSeeding,
    options: EnvOptions | None = None,
    envs_per_worker: int | None = None,
) -> Envs:
    """The same envs, shared among worker processes."""
    options = options or EnvOptions()
    refuse_parallel(cfg, options)
    recipe = EnvRecipe(cfg, seeding, options, "parallel")
    return ParallelEnvs(recipe.make_share, shares_of(count, envs_per_worker), recipe.name, options)


def make_single_env(cfg: EnvConfig, options: EnvOptions | None = None) -> gymnasium.Env:
    """One Gymnasium env whose observations and actions are those of a saved policy."""
    return make_single_runner(cfg, options).env


def make_single_runner(cfg: EnvConfig, options: EnvOptions | None = None) -> EpisodeRunner:
    envs = make_envs(cfg, 1, EnvSeeding(0), options)
    if not isinstance(envs, InlineEnvs):
        envs.close()
        raise UserError(f"{cfg.name} runs only as a batch of envs, and this needs a single Gymnasium env.")
    return envs.runners[0]


class EnvRecipe:
    """All that a worker process needs to build envs, in `collector.mode=mode`."""

    def __init__(self, cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions, mode: str) -> None:
        refuse_workers(cfg, options, mode)
        if options.given is not None:
            options.given.leave_to_workers(mode)
        self.cfg = resolved(cfg)
        self.seeding = seeding
        self.options = dataclasses.replace(options, notices=Notices())
        self.name = _name(cfg, options)
        env_name = cfg.name if options.given is None else options.given.registered_id
        self.definitions = Definitions(env_name, [name for name, _ in cfg.wrapper_calls])

    def make(self, indices: range, notices: Notices) -> Envs:
        self.definitions.install()
        options = dataclasses.replace(self.options, notices=notices)
        return _make_share(self.cfg, self.seeding, options, indices)

    def make_share(self, indices: range, notices: Notices) -> Envs:
        """Some of the envs, while other workers hold the rest."""
        envs = self.make(indices, notices)
        if not isinstance(envs, InlineEnvs | AtariEnvs):
            envs.close()
            raise UserError(
                f"{self.name} is a batch of {envs.count} envs. Set collector.mode=inline or async."
            )
        return envs


def _name(cfg: EnvConfig, options: EnvOptions) -> str:
    return cfg.name if options.given is None else options.given.name


def _make_share(cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions, indices: range) -> Envs:
    cfg = resolved(cfg)
    if missing := missing_arguments(cfg):
        raise UserError(
            f"The run did not store {missing[0]}, as your source files do not hold its value. Give it again. "
            "On the command line, ${oc.env:NAME} in single quotes reads it from an environment variable."
        )
    if uses_tensor_env(cfg, options):
        return make_tensor_envs(cfg, len(indices), seeding, options)
    if options.given is None and cfg.library in ("gymnasium", "gym", "vector") and is_atari(cfg.name):
        if cfg.action_mask:
            raise UserError("An Atari game has no action mask. Remove env.action_mask.")
        return AtariEnvs(cfg, indices, seeding, options)
    _check_keys(cfg, seeding, options, len(indices))
    if options.given is None and cfg.name.startswith(("mpe2.", "pettingzoo.")):
        require_extra(cfg.name.partition(".")[0], "pettingzoo", cfg.name)
    randomness = PrivateRandomness()
    if options.given is None and cfg.library not in ("dm_control", "envpool"):
        with randomness.active(seed=0):  # A module may seed the global generators as it is imported.
            import_env_code(cfg)
        inspect_default_dtype(randomness, options.notices)
    several_to_train = len(indices) > 1 and not seeding.evaluation

    def build(row: int) -> Any:
        # What a TorchRL env's constructor draws is the same in every copy.
        seed = 0 if cfg.library == "torchrl" else seeding.constructor_seed(indices[row])
        with randomness.active(seed):
            with explaining_second_opening(_name(cfg, options), several_to_train):
                instance = _open(cfg, options, seed, len(indices), seeding)
            on_failure.callback(instance.close)
            if is_vector(instance.env):
                return _make_vector(instance, cfg, seeding, options, len(indices), on_failure)
            if is_envbase(instance.env) and instance.env.batch_size.numel() > 1:
                return _make_batched(instance, cfg, seeding, options, len(indices))
            env = _preprocess(instance, cfg, options)
        if row == 0:
            inspect_default_dtype(randomness, options.notices)
            if seeding.evaluation and not is_envbase(instance.env):
                inspect_constructor(randomness, seed, options.notices)
        return env

    with contextlib.ExitStack() as on_failure:
        built = build_within_memory(build, len(indices), f"Lower {_count_key(seeding)}.")
        first = next(built)
        envs = (
            first if isinstance(first, Envs) else InlineEnvs([first, *built], indices, cfg, seeding, options)
        )
        on_failure.pop_all()
    return envs


def _count_key(seeding: EnvSeeding) -> str:
    return "logger.num_test_envs" if seeding.evaluation else "collector.env_per_collector"


def _check_keys(cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions, count: int) -> None:
    if cfg.image_size and not cfg.from_pixels:
        raise UserError("env.image_size sizes rendered frames. Remove it, or set env.from_pixels=true.")
    given = options.given
    if given is None and cfg.library == "python":
        raise UserError(
            f"The env {cfg.name} was given from Python, and cannot be rebuilt from its name. Pass env= "
            "again, or name one, as in env.name=my_envs:make_env."
        )
    if given is not None and given.count == 1 and count > 1:
        raise UserError(
            f"The run needs {counted(count, 'env')}, but the env object {given.name} is one, and is never "
            f"copied. Set {_count_key(seeding)}=1, or give a function that makes an env."
        )


def _open(cfg: EnvConfig, options: EnvOptions, seed: int, count: int, seeding: EnvSeeding) -> Instance:
    if options.given is not None:
        return options.given.open(cfg.kwargs, seed, count)
    env: Any
    if cfg.library == "dm_control":
        env = ControlEnv(cfg)
    elif cfg.library == "envpool":
        env = make_pool(cfg, count, seeding.episode_seed(0, 0))
    elif names_vector_id(cfg, count):
        env = make_by_id(cfg, count)
    elif _comes_from_function(cfg, options):
        function = resolve(cfg.name, "env.name")
        size = {"num_envs": count} if cfg.library == "vector" and count_parameter(function) else {}
        env = call_env_function(function, size | cfg.kwargs, cfg.name)
    else:
        env = make_gym_env(cfg)
    if cfg.library == "pettingzoo":
        env = as_gymnasium(env, cfg.name)
    if cfg.library == "torchrl" and not is_envbase(env):
        raise UserError(
            f"env.name={cfg.name} gave a {type(env).__name__}, but env.library=torchrl needs an EnvBase."
        )
    check_kind(env, cfg.name, may_be_vector=cfg.library in ("vector", "envpool"))
    return Instance(env, cfg.name)


def _comes_from_function(cfg: EnvConfig, options: EnvOptions) -> bool:
    """Or from an object. Either way, it was built with no knowledge of the `env` section."""
    return options.given is not None or cfg.library == "torchrl" or names_function(cfg)


def _check_torchrl_env(env: Any, cfg: EnvConfig) -> None:
    from sotarl.common.envs.envbase_specs import check_single_agent  # It imports torch.

    check_single_agent(env)
    if cfg.from_pixels:
        raise UserError(
            "A TorchRL env renders for itself. Remove env.from_pixels, and give it a uint8 image "
            "observation, as env.kwargs.from_pixels=true does for TorchRL's own wrappers."
        )


def _make_batched(
    instance: Instance, cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions, count: int
) -> Envs:
    from sotarl.common.envs.envbase import BatchedEnvBase  # It imports torch.

    _check_torchrl_env(instance.env, cfg)
    rows = instance.env.batch_size.numel()
    if count != rows and not seeding.evaluation:
        raise UserError(
            f"{_name(cfg, options)} is a batch of {rows} envs. Set collector.env_per_collector={rows}, "
            "with collector.mode=inline or async."
        )
    for key in ("wrappers", "frame_skip", "frame_stack"):
        if getattr(cfg, key) not in (None, 1, []):
            raise UserError(
                f"A batched TorchRL env takes no env.{key}. Name a function that returns a TransformedEnv."
            )
    return BatchedEnvBase(instance, cfg, seeding, options)


def _make_vector(
    instance: Instance,
    cfg: EnvConfig,
    seeding: EnvSeeding,
    options: EnvOptions,
    count: int,
    on_failure: contextlib.ExitStack,
) -> Envs:
    env = instance.env
    name = _name(cfg, options)
    if count != env.num_envs and not seeding.evaluation:
        raise UserError(
            f"{name} is a batch of {counted(env.num_envs, 'env')}, but the run needs {count}. Set "
            f"collector.env_per_collector={env.num_envs}, or make it with a function that takes num_envs."
        )
    if type(env) is not gymnasium.vector.SyncVectorEnv:
        return adapt(instance, cfg, seeding, options)
    # It only steps its envs in turn. Stepped by us, each episode has a seed, and so resumes exactly.
    singles = []
    for single in env.envs:
        part = Instance(single, name, instance.owned)
        on_failure.callback(part.close)
        singles.append(_preprocess(part, cfg, options))
    instance.owned = False  # Its envs are closed one by one.
    instance.close()
    return InlineEnvs(singles, range(env.num_envs), cfg, seeding, options)


def _preprocess(instance: Instance, cfg: EnvConfig, options: EnvOptions) -> gymnasium.Env:
    env = instance.env
    if is_envbase(env):
        from sotarl.common.envs.envbase import SingleEnvBase  # It imports torch.

        _check_torchrl_env(env, cfg)
        env = SingleEnvBase(env, options)
    if isinstance(env, TeamEnv):
        check_team_keys(cfg)
    env = CheckedEnv(env, instance)
    from_function = _comes_from_function(cfg, options)
    if cfg.simulator_step_limit and (from_function or cfg.library == "dm_control"):
        env = gymnasium.wrappers.TimeLimit(env, cfg.simulator_step_limit)
    if cfg.from_pixels and from_function:
        env = rendering_itself(env, _name(cfg, options))
    if cfg.frame_skip and cfg.frame_skip > 1:
        env = SkipFrames(env, cfg.frame_skip)
    if cfg.from_pixels:
        env = Pixels(env, cfg.pixel_size)
    return wrap(env, cfg)
