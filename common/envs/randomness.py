"""Gives an env its own states of the global generators of Python, NumPy and torch.

An env that draws from them, or seeds them, then neither disturbs the agent nor depends on it.
torch's generators come with its gradient mode and its default dtype, which an env may also change.
"""

import collections
import contextlib
import random
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

SLOW_GENERATORS = ("python", "torch")
# Envs have their own states of those until both of these have passed, and later once in an interval of steps.
WATCHED_STEPS = 250
WATCHED_FRAMES = 2000
WATCH_INTERVAL = 128
_NUMPY: Any = np.random  # Its type stubs leave out two public functions.


def _torch_generators() -> tuple[Any, ...]:
    torch = sys.modules.get("torch")  # A worker whose env has no use for torch never imports it.
    if torch is None:
        return ()
    return (torch.default_generator, *torch.cuda.default_generators)


def torch_modes() -> tuple[Any, ...]:
    """The gradient mode and the default dtype."""
    torch = sys.modules.get("torch")
    return (torch.is_grad_enabled(), torch.get_default_dtype()) if torch else ()


class GeneratorStates:
    """One user's states of the global generators."""

    python: Any = None
    next_python_word: int | None = None
    torch: Sequence[tuple[Any, Any]] = ()
    torch_modes: tuple[Any, ...] = ()

    def capture(self, names: Collection[str] = SLOW_GENERATORS, compared: Collection[str] = ()) -> set[str]:
        """Takes the global states, and gives those of `compared` that have moved since the last time.

        States must be installed, or seeded, before the next draw.
        """
        python, torch, modes = self.python, self.torch, self.torch_modes
        self.numpy = _NUMPY.get_bit_generator()  # NumPy's is swapped, not copied.
        if "python" in names:
            self._capture_python()
        if "torch" in names:
            self.torch = [(generator, generator.get_state()) for generator in _torch_generators()]
            self.torch_modes = torch_modes()
        moved = {"python"} if "python" in compared and python is not self.python else set()
        if "torch" in compared:
            pairs = zip(torch, self.torch, strict=False)
            if modes != self.torch_modes or not all(old.equal(new) for (_, old), (_, new) in pairs):
                moved.add("torch")
        return moved

    def _capture_python(self) -> None:
        """`getstate` takes as long as a step of CartPole, so one draw first shows whether it is needed."""
        if self.python is None:
            self.python = random.getstate()
            self.next_python_word = random.getrandbits(32)
            return
        word = random.getrandbits(32)
        if word != self.next_python_word or self.python[2] is not None:
            version, (*words, position), gaussian = random.getstate()
            self.python = (version, (*words, position - 1), gaussian)  # As it was before that draw.
            self.next_python_word = word

    def install(self, names: Collection[str] = SLOW_GENERATORS) -> None:
        _NUMPY.set_bit_generator(self.numpy)
        if "python" in names:
            random.setstate(self.python)
        if "torch" in names:
            for generator, state in self.torch:
                generator.set_state(state)
            if self.torch_modes and self.torch_modes != torch_modes():
                sys.modules["torch"].set_grad_enabled(self.torch_modes[0])
                sys.modules["torch"].set_default_dtype(self.torch_modes[1])


class PrivateRandomness(GeneratorStates):
    """The first use must give a seed."""

    def __init__(self) -> None:
        self.own_numpy = np.random.MT19937(0)

    def seed(self, seed: int | None, names: Collection[str] = SLOW_GENERATORS) -> None:
        """Overwrites the global states. The caller keeps those that were there, and calls `capture` after."""
        _NUMPY.set_bit_generator(self.own_numpy)
        np.random.seed(seed)
        if "python" in names:
            random.seed(seed)
        for generator in _torch_generators() if "torch" in names else ():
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
        with PrivateRandomness().active(seed):
            expected = _next_draws()
        with self.active():
            return _next_draws() != expected


class EnvRandomness:
    """Calls the methods of several envs, each with its own states.

    Swapping Python's and torch's takes longer than a quick env's step. So after the first steps, they are
    swapped only if a watched step or reset has moved them. NumPy's is quick to swap, and always is.
    """

    def __init__(self) -> None:
        self.own: dict[int, PrivateRandomness] = collections.defaultdict(PrivateRandomness)
        self.callers = GeneratorStates()
        self.used: set[str] = set()
        # Those to swap until the next step.
        self.names: Collection[str] = SLOW_GENERATORS
        self.steps = 0
        self.frames = 0

    def step(self, call: Callable[[int], Any], rows: Sequence[int]) -> list:
        """`call(row)` for each row."""
        self.steps += 1
        self.frames += len(rows)
        is_early = self.steps <= WATCHED_STEPS or self.frames <= WATCHED_FRAMES
        self.names = SLOW_GENERATORS if is_early or self.steps % WATCH_INTERVAL == 0 else self.used
        if self.names:
            return self.run(call, dict.fromkeys(rows))
        results = []
        install = _NUMPY.set_bit_generator
        callers = _NUMPY.get_bit_generator()
        try:
            for row in rows:
                install(self.own[row].numpy)
                results.append(call(row))
        finally:
            install(callers)
        return results

    def run(self, call: Callable[[int], Any], seeds: Mapping[int, Any], swap_all: bool = False) -> list:
        """For what is not a step. A row whose seed is None goes on with the states that it has."""
        names = SLOW_GENERATORS if swap_all else tuple(self.names)
        results = []
        self.callers.capture(names)
        try:
            for row, seed in seeds.items():
                own = self.own[row]
                unused = [name for name in names if name not in self.used]
                if seed is not None:
                    own.seed(seed, names)
                if seed is not None and unused:
                    own.capture(unused)  # To compare with.
                if seed is None or unused:
                    own.install(names if seed is None else unused)
                results.append(call(row))
                self.used |= own.capture(names, unused)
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
