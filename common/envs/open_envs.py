"""Keeps track of the envs that are open, so that no two users share one object."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from sotarl.common.errors import UserError

_open: "weakref.WeakValueDictionary[int, OpenEnv]" = weakref.WeakValueDictionary()


class OpenEnv:
    """The one use of `env`, which is the object under any wrappers. An env in a worker has only a name."""

    def __init__(self, name: str, env: Any = None, owned: bool = True) -> None:
        self.name = name
        self.env = env
        self.key = id(self if env is None else env)
        if _open.setdefault(self.key, self) is self:
            return
        if owned:
            raise UserError(
                f"{name} gave the same object twice, so its envs would share one state. Make a new env on "
                "each call, as in gymnasium.register(id, MyEnv). If only one can exist, set "
                "logger.num_test_envs=0 and collector.env_per_collector=1."
            )
        raise UserError(
            f"The env object {name} is already in use, and it is never shared or copied. Give a function "
            "that makes an env, or a second object as test_env=, or set logger.num_test_envs=0."
        )

    def release(self) -> None:
        if _open.get(self.key) is self:
            del _open[self.key]


@contextlib.contextmanager
def explaining_second_opening(name: str, several_to_train: bool) -> Iterator[None]:
    """An env that fails to open while another is open may be one that can exist only once."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or all(each.name != name for each in _open.values()):
            raise
        reason = getattr(error, "summary", None) or f"{type(error).__name__}: {error}"
        keys, also = "logger.num_test_envs=0", ""
        if several_to_train:
            keys = f"collector.env_per_collector=1 and {keys}"
            also = " For a process each, set collector.mode=parallel and collector.envs_per_worker=1."
        raise UserError(
            f"{name} opened once, but failed to open a second time ({reason}). If only one can exist at a "
            f"time, set {keys}, which evaluates on the training env. That needs collector.mode=inline or "
            f"parallel.{also}"
        ) from error
