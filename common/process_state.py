"""Changes to the user's whole process that last for one block or one call, as around an import."""

import contextlib
import functools
import gc
import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable)


@contextlib.contextmanager
def process_state_kept() -> Iterator[None]:
    """Puts back the start method, environment variables, warning filters and distributions' checks.

    Importing TorchRL changes all four, so every import of it that may be the first goes in this block.
    """
    from torch.distributions import Distribution  # Not at the top: `sotarl --help` does without torch.

    start_method = multiprocessing.get_start_method(allow_none=True)
    variables = dict(os.environ)
    validates = Distribution._validate_args  # torch has no getter.
    try:
        with warnings.catch_warnings():
            yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        Distribution.set_default_validate_args(validates)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Importing and tracing make many objects that stay, and each full collection would visit them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves them to the oldest generation without visiting them.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def with_deep_stack(function: Function) -> Function:
    """For a function whose calls go deep, as those of imports and of Inductor do.

    CPython keeps frames in blocks of 16 kB. It maps a block for each call that crosses the end of one, and
    unmaps it on the return, which took a quarter of a compile. A huge frame gets a block with room to spare.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_stacksize=2**16)  # type: ignore[attr-defined]
    return cast(Function, call)
