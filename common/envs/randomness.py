"""Gives an env its own states of the global generators of Python, NumPy and torch.

An env that draws from them, or seeds them, then neither disturbs the agent nor depends on it.
torch's generators come with its gradient mode and its default dtype, which an env may also change.
"""

import collections
import contextlib
import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

ALL_GENERATORS = frozenset({"python", "numpy", "torch"})
# An env has its own states of all three in this many first steps, and later once in every `WATCH_INTERVAL`.
WATCHED_STEPS = 2000
WATCH_INTERVAL = 64
_NUMPY: Any = np.random  # Its type stubs leave out two public functions.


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
    """One user's states of the global generators."""

    def __init__(self) -> None:
        self.python: Any = None
        self.next_python_word: int | None = None
        self.torch: list[tuple[Any, Any]] = []
        self.torch_modes: TorchModes | None = None
        # Those that `capture` has found changed.
        self.moved: set[str] = set()

    def capture(self, names: Collection[str] = ALL_GENERATORS, compare: bool = False) -> None:
        """Takes the global states. Other states must be installed, or seeded, before the next draw."""
        self.numpy = _NUMPY.get_bit_generator()  # NumPy's is swapped, not copied.
        if "python" in names:
            self._capture_python()
        if "torch" in names:
            before, modes = self.torch, self.torch_modes
            self.torch = [(generator, generator.get_state()) for generator in _torch_generators()]
            self.torch_modes = torch_modes()
            if compare and (
                modes != self.torch_modes
                or not all(old.equal(new) for (_, old), (_, new) in zip(before, self.torch, strict=False))
            ):
                self.moved.add("torch")

    def _capture_python(self) -> None:
        """`getstate` takes as long as a step of CartPole, so one draw first shows whether it is needed."""
        if self.python is None:
            self.python = random.getstate()
            self.next_python_word = random.getrandbits(32)
            return
        word = random.getrandbits(32)
        if word == self.next_python_word and self.python[2] is None:
            return
        version, (*words, position), gaussian = random.getstate()
        state = (version, (*words, position - 1), gaussian)  # As it was before that draw.
        if state != self.python:
            self.moved.add("python")
        self.python = state
        self.next_python_word = word

    def install(self, names: Collection[str] = ALL_GENERATORS) -> None:
        _NUMPY.set_bit_generator(self.numpy)
        if "python" in names:
            random.setstate(self.python)
        if "torch" in names:
            for generator, state in self.torch:
                generator.set_state(state)
            if self.torch_modes and self.torch_modes != torch_modes():
                self.torch_modes.install()


class PrivateRandomness(GeneratorStates):
    """The first use must give a seed."""

    def __init__(self) -> None:
        super().__init__()
        self.own_numpy = np.random.MT19937(0)

    def seed(self, seed: int | None) -> None:
        """Overwrites the global states. The caller keeps those that were there, and calls `capture` after."""
        random.seed(seed)
        _NUMPY.set_bit_generator(self.own_numpy)
        np.random.seed(seed)
        for generator in _torch_generators():
            generator.manual_seed(seed or 0)

    @contextlib.contextmanager
    def active(self, seed: int | None = None) -> Iterator[None]:
        """Inside, the global generators are this object's. Afterwards they are as they were."""
        outer = GeneratorStates()
        outer.capture()
        if seed is None and self.python is not None:
            self.install()
        else:
            self.seed(seed)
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


class EnvRandomness:
    """Calls the methods of several envs, each with its own states.

    Swapping Python's and torch's takes longer than a quick env's step. So after the first steps, they are
    swapped only if a watched step has moved them. NumPy's is quick to swap, and always is.
    """

    def __init__(self) -> None:
        self.own: dict[int, PrivateRandomness] = collections.defaultdict(PrivateRandomness)
        self.callers = GeneratorStates()
        self.used: set[str] = set()
        self.steps = 0

    def reset(self, call: Callable[[int], Any], rows: Iterable[int], seeds: Iterable[int | None]) -> list:
        """`call(row)` for each row. A row without a seed goes on with the states that it has."""
        results = []
        self.callers.capture()
        try:
            for row, seed in zip(rows, seeds, strict=True):
                own = self.own[row]
                if seed is None:
                    own.install()
                else:
                    own.seed(seed)
                results.append(call(row))
                own.capture()
        finally:
            self.callers.install()
        return results

    def step(self, call: Callable[[int], Any], rows: Iterable[int]) -> list:
        self.steps += 1
        is_watched = self.steps <= WATCHED_STEPS or self.steps % WATCH_INTERVAL == 0
        names = ALL_GENERATORS if is_watched else frozenset(self.used)
        results = []
        self.callers.capture(names)
        try:
            for row in rows:
                own = self.own[row]
                own.install(names)
                results.append(call(row))
                if names:
                    own.moved.clear()
                    own.capture(names, compare="torch" not in self.used)
                    self.used |= own.moved
        finally:
            self.callers.install(names)
        return results


def _next_draws() -> list[Any]:
    states = [generator.get_state().tolist() for generator in _torch_generators()]
    return [random.random(), np.random.random(), *states]


def seed_everything(seed: int) -> None:
    import torch

    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
