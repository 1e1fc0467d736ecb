"""Builds one Gymnasium env from the `env` section."""

import importlib
import inspect
import pkgutil
import sys
import warnings
from pathlib import Path
from typing import Any

import gymnasium

from sotarl.common.config import EnvConfig
from sotarl.common.envs.pixels import MujocoRendering
from sotarl.common.errors import UserError, did_you_mean, require_extra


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


def resolve(name: str, key: str) -> Any:
    """The object called `package.module.name` or `package.module:name` in the config's `key`."""
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    if not module:
        raise UserError(f"{key}: give '{name}' with its module, as in my_module:{name}.")
    known = dir(import_user_module(module, key))
    try:
        return pkgutil.resolve_name(f"{module}:{attribute}")
    except AttributeError:
        raise UserError(f"{key}: {module} has no '{attribute}'.{did_you_mean(attribute, known)}") from None


def import_user_module(module: str, wanted_by: str) -> Any:
    """Looks in the launch folder too, which Python does not do for a script or an installed command."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # One of that module's own imports failed.
        raise UserError(
            f"{wanted_by} needs the module '{module}', which is neither installed nor in {Path.cwd()}. "
            "Check its name, or launch from the folder that holds it."
        ) from None
