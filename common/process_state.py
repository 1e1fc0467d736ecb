"""Keeps the libraries that we import from changing the user's whole process."""

import contextlib
import multiprocessing
import os
import warnings
from collections.abc import Iterator

from torch.distributions import Distribution


@contextlib.contextmanager
def process_state_kept() -> Iterator[None]:
    """Puts back the start method, environment variables, warning filters and distributions' checks.

    Importing TorchRL changes all four, so every import of it that may be the first goes in this block.
    """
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
