"""Builds one Gymnasium env from the `env` section."""

import inspect
import warnings
from typing import Any

import gymnasium

from sotarl.common.config import EnvConfig
from sotarl.common.envs.pixels import MujocoRendering
from sotarl.common.errors import UserError, did_you_mean, require_extra
from sotarl.common.imports import import_user_module, resolve


def make_gym_env(cfg: EnvConfig) -> gymnasium.Env:
    module, _, name = cfg.name.rpartition(":")
    if module:
        import_user_module(module, f"env.name={cfg.name}")
    entry_point = str(getattr(gymnasium.registry.get(name), "entry_point", ""))
    if "mujoco" in entry_point:
        import mujoco

        mujoco.set_mju_user_warning(_mujoco_warning)
    if not cfg.from_pixels:
        return _make(cfg, name, cfg.kwargs)
    if cfg.kwargs.get("render_mode", "rgb_array") != "rgb_array":
        raise UserError("env.from_pixels renders with render_mode=rgb_array. Remove env.kwargs.render_mode.")
    view: dict[str, Any] = {}
    if entry_point.startswith("gymnasium.envs.mujoco"):
        camera = {} if "camera_id" in cfg.kwargs else {"camera_name": "track"}  # It follows the robot.
        view = {"width": cfg.pixel_size, "height": cfg.pixel_size} | camera
    env = _make(cfg, name, view | cfg.kwargs | {"render_mode": "rgb_array"})
    return MujocoRendering(env) if hasattr(env.unwrapped, "mujoco_renderer") else env


def _make(cfg: EnvConfig, name: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(name, max_episode_steps=cfg.simulator_step_limit, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        if "box2d" in str(error).lower():
            require_extra("Box2D", "box2d", cfg.name)
        raise UserError(f"{cfg.name} needs a package that is missing. {error}") from None
    except gymnasium.error.Error as error:
        if name in gymnasium.registry:
            raise
        raise UserError(
            f"env.name={cfg.name} is not a registered env.{did_you_mean(name, gymnasium.registry)} For your "
            f"own, give the module that registers it, as in env.name=my_envs:Foo-v0. (Gymnasium: {error})"
        ) from None
    except TypeError as error:
        for key in cfg.kwargs:
            if f"unexpected keyword argument '{key}'" in str(error):
                raise UserError(f"{cfg.name} takes no argument '{key}'. Remove env.kwargs.{key}.") from None
        if cfg.from_pixels and "unexpected keyword argument 'render_mode'" in str(error):
            raise UserError(
                f"{cfg.name} cannot render, which env.from_pixels needs. Give it render_mode='rgb_array'."
            ) from None
        raise


def _mujoco_warning(message: str) -> None:
    """MuJoCo's own handler writes MUJOCO_LOG.TXT into the launch folder."""
    if "deprecated" not in message:  # About Gymnasium's model files, which a user cannot fix.
        warnings.warn(message, stacklevel=2)


def wrap(env: gymnasium.Env, cfg: EnvConfig) -> gymnasium.Env:
    for name, kwargs in cfg.wrapper_calls:
        wrapper = resolve(name, "env.wrappers")
        try:
            inspect.signature(wrapper).bind(env, **kwargs)
        except TypeError as error:
            raise UserError(f"env.wrappers: {name} has other arguments: {error}.") from None
        env = wrapper(env, **kwargs)
    return env
