"""Gives an env its own states of the global generators of Python, NumPy and torch.

An env that draws from them, or seeds them, then neither disturbs the agent nor depends on it.
torch's generators come with its gradient mode and its default dtype, which an env may also change.
"""

import contextlib
import ctypes
import random
import struct
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

ALL_GENERATORS = frozenset({"python", "numpy", "torch"})
_NUMPY: Any = np.random  # Its type stubs leave out two public functions.

_PYTHON: Any = random.random.__self__  # type: ignore[attr-defined]  # The object behind `random.random()`.


def _view_of_pythons_state() -> memoryview | None:
    """The C fields that hold it, if they are laid out as expected.

    Copying them takes 0.2 µs. `random.getstate` and `random.setstate` take 24 µs, or two steps of CartPole.
    """
    if sys.implementation.name != "cpython":
        return None
    *words, position = random.getstate()[1]
    expected = struct.pack(f"i{len(words)}I", position, *words)
    size = random.Random.__mro__[1].__basicsize__ - object.__basicsize__
    if not 0 <= size - len(expected) < 8:  # The rest is padding.
        return None
    fields = (ctypes.c_ubyte * len(expected)).from_address(id(_PYTHON) + object.__basicsize__)
    return memoryview(fields).cast("B") if bytes(fields) == expected else None


_PYTHON_STATE = _view_of_pythons_state()


def _torch_generators() -> tuple[Any, ...]:
    torch = sys.modules.get("torch")  # A worker whose env has no use for torch never imports it.
    if torch is None:
        return ()
    return (torch.default_generator, *torch.cuda.default_generators)


class TorchModes(NamedTuple):
    gradients: bool
    default_dtype: Any

    def install(self) -> None:
        sys.modules["torch"].set_grad_enabled(self.gradients)
        sys.modules["torch"].set_default_dtype(self.default_dtype)


def torch_modes() -> TorchModes | None:
    torch = sys.modules.get("torch")
    return TorchModes(torch.is_grad_enabled(), torch.get_default_dtype()) if torch else None


class GeneratorStates:
    """The states of the named global generators, as they were when this was made or last captured."""

    def __init__(self, names: frozenset[str] = ALL_GENERATORS) -> None:
        self.has_python = "python" in names
        self.has_numpy = "numpy" in names
        self.has_torch = "torch" in names
        self.capture()

    def capture(self) -> None:
        if self.has_python:
            self.python: Any = random.getstate() if _PYTHON_STATE is None else _PYTHON_STATE.tobytes()
            self.python_gaussian = _PYTHON.gauss_next
        if self.has_numpy:
            self.numpy = _NUMPY.get_bit_generator()  # NumPy's is swapped, not copied.
        if self.has_torch:
            self.torch = [(generator, generator.get_state()) for generator in _torch_generators()]
            self.torch_modes = torch_modes()

    def install(self) -> None:
        if self.has_python:
            if _PYTHON_STATE is None:
                random.setstate(self.python)
            else:
                _PYTHON_STATE[:] = self.python
            _PYTHON.gauss_next = self.python_gaussian
        if self.has_numpy:
            _NUMPY.set_bit_generator(self.numpy)
        if self.has_torch:
            for generator, state in self.torch:
                generator.set_state(state)
            if self.torch_modes and self.torch_modes != torch_modes():
                self.torch_modes.install()


class PrivateRandomness(GeneratorStates):
    """One user's states of the named global generators. The first use must give a seed."""

    def __init__(self, names: frozenset[str] = ALL_GENERATORS) -> None:
        super().__init__(names)
        self.names = names
        self.own_numpy = np.random.MT19937(0)
        self.is_seeded = False

    def enter(self, seed: int | None = None) -> None:
        """Overwrites the global states. The caller keeps those that were there, and calls `capture` after."""
        if seed is None and self.is_seeded:
            self.install()
            return
        self.is_seeded = True
        if self.has_python:
            random.seed(seed)
        if self.has_numpy:
            _NUMPY.set_bit_generator(self.own_numpy)
            np.random.seed(seed)
        if self.has_torch:
            for generator in _torch_generators():
                generator.manual_seed(seed or 0)

    @contextlib.contextmanager
    def active(self, seed: int | None = None) -> Iterator[None]:
        """Inside, the global generators are this object's. Afterwards they are as they were."""
        outer = GeneratorStates(self.names)
        self.enter(seed)
        try:
            yield
        finally:
            self.capture()
            outer.install()

    def has_drawn_since(self, seed: int) -> bool:
        """Whether anything drew from these generators, or seeded them, after `active(seed)` began."""
        untouched = PrivateRandomness()
        with untouched.active(seed):
            expected = _next_draws()
        with self.active():
            return _next_draws() != expected


def _next_draws() -> list[Any]:
    states = [generator.get_state().tolist() for generator in _torch_generators()]
    return [random.random(), np.random.random(), *states]


def seed_everything(seed: int) -> None:
    import torch

    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
