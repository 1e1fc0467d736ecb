"""Builds the vector env that a config names."""

import functools

import gymnasium

from sotarl.common.config import EnvConfig
from sotarl.common.envs.base import EnvOptions, EnvSeeding
from sotarl.common.envs.gym import explaining_make, names_function
from sotarl.common.envs.instances import Instance
from sotarl.common.envs.vector.envs import VectorEnvs
from sotarl.common.envs.vector.pool import PoolEnvs, is_pool, make_pool
from sotarl.common.errors import UserError

# Each with the value that changes nothing, besides null.
PREPROCESSING_KEYS = {"wrappers": [], "frame_skip": 1, "frame_stack": 1, "from_pixels": False}


def names_vector_id(cfg: EnvConfig, count: int) -> bool:
    """Whether `make_vec` is needed. Otherwise it would only step plain envs in turn, as we do ourselves."""
    if cfg.library != "vector" or names_function(cfg):
        return False
    spec = _registered(cfg)
    if spec is None:
        return False
    if cfg.kwargs.keys() & {"num_envs", "vectorization_mode", "vector_kwargs"}:
        return True
    return spec.vector_entry_point is not None and (count > 1 or spec.entry_point is None)


def _registered(cfg: EnvConfig) -> gymnasium.envs.registration.EnvSpec | None:
    """A name without a version stands for the latest."""
    name = cfg.name.rpartition(":")[2]
    specs = [spec for spec in gymnasium.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    return max(specs, key=lambda spec: spec.version or 0, default=None)


def make_by_id(cfg: EnvConfig, count: int) -> gymnasium.vector.VectorEnv:
    if "num_envs" in cfg.kwargs:
        raise UserError("Set collector.env_per_collector instead of env.kwargs.num_envs.")
    spec = _registered(cfg)
    assert spec is not None
    kwargs = dict(cfg.kwargs)
    # If none is registered, the env may not take one, and `VectorEnvs` cuts the episodes.
    if cfg.simulator_step_limit and (spec.max_episode_steps or spec.vector_entry_point is None):
        kwargs["max_episode_steps"] = cfg.simulator_step_limit
    with explaining_make(cfg, spec.id):
        try:
            return gymnasium.make_vec(spec.id, count, **kwargs)
        except (ValueError, gymnasium.error.Error) as error:
            if "vectoriz" in str(error) or "vector_kwargs" in str(error):
                raise UserError(f"env.kwargs does not fit {cfg.name}. (Gymnasium: {error})") from None
            raise


def refuse_parallel(cfg: EnvConfig, options: EnvOptions) -> None:
    if options.given.is_vector if options.given is not None else cfg.library in ("vector", "envpool"):
        raise UserError(
            "A vector env steps all of its envs itself, so collector.mode=parallel cannot apply. Set "
            "collector.mode=inline, or use plain envs with env.library=gymnasium."
        )


def adapt(instance: Instance, cfg: EnvConfig, seeding: EnvSeeding, options: EnvOptions) -> VectorEnvs:
    for key, neutral in PREPROCESSING_KEYS.items():
        if getattr(cfg, key) not in (None, neutral):
            fix = "name a function that wraps the vector env, or set env.library=gymnasium"
            if is_pool(instance.env):
                fix = "use EnvPool's own arguments in env.kwargs"
            raise UserError(f"A natively batched env takes no env.{key}. Remove it, and {fix}.")
    if not is_pool(instance.env):
        return VectorEnvs(instance, cfg, seeding, options)
    by_name = options.given is None and cfg.library == "envpool"
    rebuild = functools.partial(make_pool, cfg, instance.env.num_envs) if by_name else None
    return PoolEnvs(instance, cfg, seeding, options, rebuild)
