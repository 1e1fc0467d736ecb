"""A step that replays its graph while that is safe, and runs its own Python code otherwise."""

import contextlib
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from sotarl.common.compile.python_state import AttributesRead, FrozenStateError
from sotarl.common.compile.recurrence import TimeLoop
from sotarl.common.compile.trace import StepFunction, Trace, written_inputs


class GraphStep:
    """`finish` must set `replay`, or call `go_eager`. `on_failure` must call `go_eager`, or raise."""

    def __init__(
        self,
        eager: StepFunction,
        traced: Trace,
        loops: list[TimeLoop],
        attributes: AttributesRead,
        *,
        device: torch.device,
        finish: Callable[[], None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.eager = eager
        self.traced = traced
        self.loops = loops
        self.attributes = attributes
        self.device = device
        self.finish = finish
        self.on_failure = on_failure
        self.written = written_inputs(traced)
        self.replay: StepFunction | None = None
        self.is_eager = False
        # A graph may load, tune or capture its kernels on its first calls, so those can still fail.
        self.trial_calls = 1

    def go_eager(self) -> None:
        self.is_eager = True
        self.replay = None

    def __call__(self) -> Tensor:
        if self.is_eager:
            return self.eager()
        if self.replay is None:
            self.finish()
            return self()
        problem = self.attributes.problem()
        if problem is not None:
            self.on_failure(FrozenStateError(problem))
            return self.eager()
        if self.trial_calls:
            return self._try_replay(self.replay)
        return self.replay()

    def _try_replay(self, replay: StepFunction) -> Tensor:
        """A call that fails halfway is undone, and then made again without the graph."""
        try:
            with self._undo_on_error():
                result = replay()
        except Exception as error:
            result = self.eager()  # If this fails too, the fault is the step's and not the graph's.
            self.on_failure(error)
            return result
        self.trial_calls -= 1
        return result

    @contextlib.contextmanager
    def _undo_on_error(self) -> Iterator[None]:
        values = [tensor.clone() for tensor in self.written]
        restore_generators = save_generators(self.device)
        try:
            yield
        except Exception:
            for tensor, value in zip(self.written, values, strict=True):
                tensor.copy_(value)
            restore_generators()
            raise


def save_generators(device: torch.device) -> Callable[[], None]:
    """A function that puts the global generators of Python, NumPy and torch back as they are now."""
    restore = contextlib.ExitStack()
    restore.callback(random.setstate, random.getstate())
    restore.callback(np.random.set_state, np.random.get_state())
    restore.callback(torch.set_rng_state, torch.get_rng_state())
    if device.type == "cuda":
        restore.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
    return restore.close
