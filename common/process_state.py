"""Blocks that put back what belongs to the user's whole process, as around an import."""

import contextlib
import gc
import multiprocessing
import os
import warnings
from collections.abc import Iterator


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
