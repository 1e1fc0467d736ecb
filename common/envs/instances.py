"""Keeps track of the env objects that are open, so that no two users share one."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import gymnasium

from sotarl.common.envs.contract import checked_call, is_envbase, is_vector
from sotarl.common.envs.pettingzoo import TeamEnv
from sotarl.common.errors import UserError

# Each open `Instance`, by the id of its innermost env.
_instances: "weakref.WeakValueDictionary[int, Instance]" = weakref.WeakValueDictionary()
# Whatever holds an env open, here or in a worker, with that env's name.
_holders: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


class Instance:
    """The one use of an env object. If we built the env, `close` closes it too."""

    def __init__(self, env: Any, name: str, owned: bool = True) -> None:
        self.env = env
        self.owned = owned
        self.key = id(innermost(env))
        if self.key in _instances:
            raise _shared(name, owned)
        _instances[self.key] = self
        mark_open(self, name)

    def replace(self, env: Any) -> None:
        """Closes the env, and holds a newly built one in its place."""
        del _instances[self.key]
        close_env(self.env)
        self.env = env
        self.key = id(innermost(env))
        _instances[self.key] = self

    def close(self) -> None:
        if _instances.get(self.key) is not self:
            return
        del _instances[self.key]
        mark_closed(self)
        if self.owned:
            close_env(self.env)


def innermost(env: Any) -> Any:
    """The env under any Gymnasium wrappers or TorchRL transforms."""
    if isinstance(env, TeamEnv):
        return env.layers[-1]
    if isinstance(env, gymnasium.Env) or is_vector(env):
        return env.unwrapped
    return env.base_env if isinstance(env, sys.modules["torchrl.envs"].TransformedEnv) else env


def envbase_layers(env: Any) -> list[Any]:
    """A TorchRL env and, if it has transforms, the env under them."""
    return [env] if innermost(env) is env else [env, innermost(env)]


def close_env(env: Any) -> None:
    if is_envbase(env):
        env.close(raise_if_closed=False)
    else:
        env.close()


def _shared(name: str, owned: bool) -> UserError:
    if owned:
        return UserError(
            f"{name} gave the same object twice, so its envs would share one state. Make a new env on each "
            "call, as in gymnasium.register(id, MyEnv). If only one can exist, set logger.num_test_envs=0 "
            "and collector.env_per_collector=1."
        )
    return UserError(
        f"The env object {name} is already in use, and it is never copied or shared. Give a function that "
        "makes an env, or a second object as test_env=, or set logger.num_test_envs=0."
    )


def mark_open(holder: Any, name: str) -> None:
    _holders[holder] = name


def mark_closed(holder: Any) -> None:
    _holders.pop(holder, None)


@contextlib.contextmanager
def explaining_second_opening(name: str, several_to_train: bool) -> Iterator[None]:
    """An env that fails to open while another is open may be one that can exist only once."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if name not in _holders.values():
            raise
        raise opens_only_once(name, error, several_to_train) from error


def opens_only_once(name: str, error: Exception, several_to_train: bool) -> UserError:
    reason = getattr(error, "summary", None) or f"{type(error).__name__}: {error}"
    keys = "logger.num_test_envs=0"
    also = ""
    if several_to_train:
        keys = f"collector.env_per_collector=1 and {keys}"
        also = " For a process each, set collector.mode=parallel and collector.envs_per_worker=1."
    return UserError(
        f"{name} opened once, but failed to open a second time ({reason}). If only one can exist at a "
        f"time, set {keys}, which evaluates on the training env. That needs collector.mode=inline or "
        f"parallel.{also}"
    )


class CheckedEnv(gymnasium.Wrapper):
    """A Gymnasium env whose first reset and first step are checked. Closing it closes the `Instance`."""

    def __init__(self, env: gymnasium.Env, instance: Instance) -> None:
        super().__init__(env)
        self.instance = instance

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """This wrapper changes nothing about the env, so datasets do not record it."""
        return self.env.spec

    def reset(self, **arguments: Any) -> Any:
        result = checked_call(self.env, "reset", **arguments)
        self.reset = self.env.reset  # type: ignore[method-assign,assignment]  # Later calls skip this.
        return result

    def step(self, action: Any) -> Any:
        result = checked_call(self.env, "step", action)
        self.step = self.env.step  # type: ignore[method-assign]  # Later calls skip this wrapper.
        return result

    def close(self) -> None:
        self.instance.close()
