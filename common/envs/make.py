"""Builds the envs that a config names, or that a run was given: each env, its backend, and the layer."""

import contextlib
import dataclasses
import functools
from typing import Any

import gymnasium

from sotarl.common.config import EnvConfig
from sotarl.common.envs.arguments import missing_arguments, resolved
from sotarl.common.envs.backends import backend_for, backends_of, library_of
from sotarl.common.envs.base import Backend
from sotarl.common.envs.definitions import Definitions
from sotarl.common.envs.episodes import Episodes
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.open_envs import OpenEnv, explaining_second_opening
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.parallel import ParallelEnvs, shares_of
from sotarl.common.envs.pitfalls import inspect_constructor, inspect_default_dtype
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.registry import import_env_code, is_atari
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Envs
from sotarl.common.errors import UserError, counted
from sotarl.common.free_memory import build_within_memory

# Each with the value that changes nothing, besides null.
PREPROCESSING_KEYS = {"wrappers": [], "frame_skip": 1, "frame_stack": 1, "from_pixels": False}


def make_envs(cfg: EnvConfig, count: int, seeding: EnvSeeding, options: EnvOptions | None = None) -> Episodes:
    """Envs in this process. For evaluation, a batch of a fixed size keeps its own count."""
    return _make_share(cfg, range(count), seeding, options or EnvOptions())


def make_parallel_envs(
    cfg: EnvConfig,
    count: int,
    seeding: EnvSeeding,
    options: EnvOptions | None = None,
    envs_per_worker: int | None = None,
) -> Envs:
    """The same envs, shared among worker processes."""
    options = options or EnvOptions()
    candidates = _candidates(resolved(cfg), options)
    recipe = EnvRecipe(cfg, seeding, options, "parallel")
    if not any(kind.separate_envs for kind in candidates) or cfg.library == "vector":
        raise _not_for_workers(recipe.name)
    make_share = functools.partial(recipe.make, is_share=True)
    return ParallelEnvs(make_share, shares_of(count, envs_per_worker), recipe.name, options)


def make_single_env(cfg: EnvConfig, options: EnvOptions | None = None) -> gymnasium.Env:
    """One Gymnasium env whose observations and actions are those of a saved policy. The caller closes it."""
    with contextlib.ExitStack() as closing:
        backend = _build(resolved(cfg), range(1), EnvSeeding(0), options or EnvOptions(), closing)
        env = single_env_of(backend)
        closing.pop_all()
    return env


def single_env_of(backend: Any) -> gymnasium.Env:
    if not backend.copies:
        raise UserError("This env runs only as a batch of envs, and a single Gymnasium env is needed here.")
    return backend.envs[0]


class EnvRecipe:
    """All that a worker process needs to build envs, in `collector.mode=mode`."""

    def __init__(self, cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions, mode: str) -> None:
        if options.given is not None:
            options.given.leave_to_workers(mode)
        self.cfg = resolved(cfg)
        self.seeding = seeding
        self.options = dataclasses.replace(options, notices=Notices())
        self.name = cfg.name if options.given is None else options.given.name
        env_name = cfg.name if options.given is None else options.given.registered_id
        self.definitions = Definitions(env_name, [cfg.library, *(name for name, _ in cfg.wrapper_calls)])

    def make(self, indices: range, notices: Notices, is_share: bool = False) -> Episodes:
        """With `is_share`, other workers hold the rest of the envs."""
        self.definitions.install()
        options = dataclasses.replace(self.options, notices=notices)
        return _make_share(self.cfg, indices, self.seeding, options, is_share)


def _not_for_workers(name: str) -> UserError:
    return UserError(
        f"{name} steps all of its envs as one batch, so collector.mode=parallel cannot apply. Set "
        "collector.mode=inline, or use plain envs with env.library=gymnasium."
    )


def _candidates(cfg: EnvConfig, options: EnvOptions) -> list[type[Backend]]:
    """The backends that are asked first. The first of them builds an env that has a name."""
    if options.given is not None:
        return [options.given.find_backend(cfg.kwargs)]
    if cfg.library == "python":
        raise UserError(
            f"The env {cfg.name} was given from Python, and cannot be rebuilt from its name. Pass env= "
            "again, or name one, as in env.name=my_envs:make_env."
        )
    if cfg.library == "gymnasium" and cfg.name.startswith("classic/"):  # PettingZoo's board and card games.
        return backends_of("pettingzoo")
    is_game = cfg.library in ("gymnasium", "gym", "vector") and is_atari(cfg.name)
    return backends_of("atari" if is_game else cfg.library)


def _make_share(
    cfg: EnvConfig, indices: range, seeding: EnvSeeding, options: EnvOptions, is_share: bool = False
) -> Episodes:
    cfg = resolved(cfg)
    if missing := missing_arguments(cfg):
        raise UserError(
            f"The run did not store {missing[0]}, as your source files do not hold its value. Give it again. "
            "On the command line, ${oc.env:NAME} in single quotes reads it from an environment variable."
        )
    with contextlib.ExitStack() as closing:
        backend = _build(cfg, indices, seeding, options, closing, is_share)
        kind = Episodes
        if backend.device is not None:
            from sotarl.common.envs.on_device import DeviceEpisodes  # It imports torch, unlike most workers.

            kind = DeviceEpisodes
        envs = kind(backend, cfg, range(indices.start, indices.start + backend.count), seeding, options)
        envs.closing = closing.pop_all()
    return envs


def _build(
    cfg: EnvConfig,
    indices: range,
    seeding: EnvSeeding,
    options: EnvOptions,
    closing: contextlib.ExitStack,
    is_share: bool = False,
) -> Backend:
    """`closing` frees what it builds."""
    given, count = options.given, len(indices)
    name = given.name if given else cfg.name
    owned = given is None or given.function is not None
    count_key = "logger.num_test_envs" if seeding.evaluation else "collector.env_per_collector"
    if given and given.count == 1 and count > 1:
        raise UserError(
            f"The run needs {counted(count, 'env')}, but the env object {name} is one, and is never copied. "
            f"Set {count_key}=1, or give a function that makes an env."
        )
    randomness = PrivateRandomness()
    with randomness.active(seed=0):  # A module may seed the global generators as it is imported.
        candidates = _candidates(cfg, options)
        if given is None and library_of(candidates[0]) != "atari":
            import_env_code(cfg)
    inspect_default_dtype(randomness, options.notices)
    # What the constructor of a TorchRL or tensor env draws, such as a maze, is the same in every copy.
    is_fixed = cfg.library == "torchrl" or library_of(candidates[0]) == "tensor"

    for row in build_within_memory(lambda row: row, count, f"Lower {count_key}."):
        seed = 0 if is_fixed else seeding.constructor_seed(indices[row])
        with randomness.active(seed), contextlib.ExitStack() as on_failure:
            with explaining_second_opening(name, count > 1 and not seeding.evaluation):
                env = given.build(cfg.kwargs, count, seed) if given else candidates[0].build(cfg, count, seed)
            kind = _backend_type(env, candidates, cfg, name)
            innermost = None if kind.is_shareable(env) else kind.layers_of(env)[-1]
            closing.callback(OpenEnv(name, innermost, owned).release)
            if owned:
                on_failure.callback(kind.close_env, env)
            if row == 0:
                _check_keys(cfg, kind, name)
                backend = kind(env, cfg, count)
            else:
                backend.add(env)
            on_failure.pop_all()
        if row > 0:
            continue
        if owned:
            closing.callback(backend.close)
        inspect_default_dtype(randomness, options.notices)
        if seeding.evaluation and not is_fixed:
            inspect_constructor(randomness, seed, options.notices)
        if not (backend.copies and backend.separate_envs):  # The first one holds all the rows.
            break

    if is_share and not backend.separate_envs:
        raise _not_for_workers(name)
    if backend.count != count and not seeding.evaluation:
        raise UserError(
            f"{name} is a batch of {counted(backend.count, 'env')}, but the run needs {count}. Set "
            f"collector.env_per_collector={backend.count}, or make it with a function that takes num_envs."
        )
    return backend


def _backend_type(env: Any, candidates: list[type[Backend]], cfg: EnvConfig, name: str) -> type[Backend]:
    for kind in candidates:
        if kind.accepts(env):
            return kind
    if needed := candidates[0].needs:
        raise UserError(
            f"env.name={name} gave a {type(env).__name__}, but env.library={cfg.library} needs {needed}. "
            "Change one of the two."
        )
    return backend_for(env, name)


def _check_keys(cfg: EnvConfig, kind: type[Backend], name: str) -> None:
    for key, neutral in PREPROCESSING_KEYS.items():
        if key not in kind.env_keys and getattr(cfg, key) not in (None, neutral):
            raise UserError(f"{name} takes no env.{key}. Remove it, and {kind.key_advice}.")
    if cfg.image_size and not cfg.from_pixels and library_of(kind) != "atari":
        raise UserError("env.image_size sizes rendered frames. Remove it, or set env.from_pixels=true.")
