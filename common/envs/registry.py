"""Builds the env of a Gymnasium id, and puts `env.wrappers` around it."""

import contextlib
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from sotarl.common.config import EnvConfig
from sotarl.common.envs.minatar import register_games
from sotarl.common.errors import UserError, did_you_mean, require_extra
from sotarl.common.imports import import_user_module, resolve


def is_atari(name: str) -> bool:
    entry_point = str(getattr(gymnasium.registry.get(name), "entry_point", ""))
    return entry_point.startswith("ale_py") or bool(
        re.fullmatch(r"ale_py:.*|ALE/.*|\w+NoFrameskip-v\d", name)
    )


def needs_vector_library(name: str) -> UserError:
    return UserError(f"{name} must be one gymnasium.Env, but it is a vector env. Set env.library=vector.")


def import_env_code(cfg: EnvConfig) -> None:
    """Imports the module that `env.name` gives, and the one that its id was registered with."""
    module, _, name = cfg.name.rpartition(":")
    if module.startswith(("mpe2.", "pettingzoo.")):
        require_extra(module.partition(".")[0], "pettingzoo", cfg.name)
    if module:
        import_user_module(module, f"env.name={cfg.name}")
    elif cfg.library == "torchrl" and "." in name:
        import_user_module(name.rpartition(".")[0], f"env.name={cfg.name}")
    if name.startswith("MinAtar/"):
        register_games()
    import_entry_point(gymnasium.registry.get(name))


def import_entry_point(spec: EnvSpec | None) -> None:
    # Gymnasium's own envs are left to `make`, where a missing package is explained.
    entry_point = spec and spec.entry_point
    if spec and isinstance(entry_point, str) and not entry_point.startswith("gymnasium."):
        import_user_module(entry_point.partition(":")[0], f"The env {spec.id}")


def names_function(cfg: EnvConfig) -> bool:
    """Whether `env.name` is `module:function` or `module:Class`, and not a registered id."""
    module, _, name = cfg.name.rpartition(":")
    if not module or not all(word.isidentifier() for word in name.split(".")):
        return False
    own = getattr(sys.modules.get(module), name, None)
    # Another module's env may be registered under the name of this one's class.
    makers = [spec.entry_point for spec in gymnasium.registry.values() if name in (spec.id, spec.name)]
    return all(
        callable(own) and isinstance(maker, type) and maker.__module__ not in (module, own.__module__)
        for maker in makers
    )


def make_gym_env(cfg: EnvConfig) -> gymnasium.Env:
    name = cfg.name.rpartition(":")[2]
    entry_point = str(getattr(gymnasium.registry.get(name), "entry_point", ""))
    if entry_point == "None":
        raise needs_vector_library(cfg.name)
    if "mujoco" in entry_point:
        import mujoco

        mujoco.set_mju_user_warning(_mujoco_warning)
    # Gymnasium's checker would raise before ours, with no word on the fix.
    kwargs: dict[str, Any] = cfg.kwargs | {"disable_env_checker": True}
    kwargs["max_episode_steps"] = cfg.simulator_step_limit
    if cfg.from_pixels and kwargs.setdefault("render_mode", "rgb_array") != "rgb_array":
        raise UserError("env.from_pixels renders with render_mode=rgb_array. Remove env.kwargs.render_mode.")
    if cfg.from_pixels and entry_point.startswith("gymnasium.envs.mujoco"):
        camera = {} if "camera_id" in kwargs else {"camera_name": "track"}  # It follows the robot.
        kwargs = {"width": cfg.pixel_size, "height": cfg.pixel_size} | camera | kwargs
    with explaining_make(cfg, name):
        return gymnasium.make(name, **kwargs)


@contextlib.contextmanager
def explaining_make(cfg: EnvConfig, name: str) -> Iterator[None]:
    """Gives the errors of `gymnasium.make` and `make_vec` their fix. `name` is the id."""
    if "max_episode_steps" in cfg.kwargs:
        raise UserError("Set env.max_episode_steps instead of env.kwargs.max_episode_steps.")
    try:
        yield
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
        if "gymnasium.Env" in str(error) and error.__cause__ is None:
            raise UserError(f"{cfg.name} must be one gymnasium.Env. (Gymnasium: {error})") from None
        for key in cfg.kwargs:
            if f"unexpected keyword argument '{key}'" in str(error):
                raise UserError(f"{cfg.name} takes no argument '{key}'. Remove env.kwargs.{key}.") from None
        missing = re.search(r"missing \d+ required [\w-]+ arguments?: '(\w+)'", str(error))
        frames = (error.__context__ or error).__traceback__
        if missing and frames and not frames.tb_next:  # In the constructor's call, and not in one inside it.
            key = missing[1]
            raise UserError(f"{cfg.name} needs the argument '{key}'. Set env.kwargs.{key}.") from None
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
        if isinstance(wrapper, type) and issubclass(wrapper, gymnasium.vector.VectorWrapper):
            raise UserError(f"env.wrappers: {name} wraps a vector env. Give the wrapper for one env.")
        try:
            env = wrapper(env, **kwargs)
        except UserError:
            raise
        except Exception as error:
            reason = "".join(traceback.format_exception_only(error)).strip()
            raise UserError(
                f"env.wrappers: {name} failed ({reason}) on an env with the observations "
                f"{env.observation_space!s:.100} and the actions {env.action_space!s:.100}. Check that it "
                "suits those, and its arguments."
            ) from error
    return env
