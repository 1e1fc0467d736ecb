"""Random streams of their own for envs that draw from the global generators."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


class PrivateRandomness:
    """Inside `active()`, the global generators of Python, NumPy and torch are this object's."""

    def __init__(self) -> None:
        self.state = _global_state()

    @contextlib.contextmanager
    def active(self, seed: int | None = None) -> Iterator[None]:
        outer = _global_state()
        if seed is None:
            _set_global_state(*self.state)
        else:
            seed_everything(seed)
        try:
            yield
        finally:
            self.state = _global_state()
            _set_global_state(*outer)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def _global_state() -> tuple[Any, ...]:
    cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return random.getstate(), np.random.get_state(), torch.get_rng_state(), cuda


def _set_global_state(python: Any, numpy: Any, cpu: torch.Tensor, cuda: list[torch.Tensor]) -> None:
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(cpu)
    torch.cuda.set_rng_state_all(cuda)
