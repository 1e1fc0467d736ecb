"""`timeit`: named wall-clock timers that are right on a GPU and leave the progress bar whole."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
import torchrl
from tqdm import tqdm


class timeit(torchrl.timeit):
    """A context manager and decorator. `todict(percall=True, prefix=None)` gives the seconds.

    With CUDA in use, it waits for the GPU at both ends, so that it times work rather than launches.
    """

    # Apart from TorchRL's own timers, which its collectors write to.
    _REG: ClassVar[dict[str, list]] = {}
    _printevery_count = 0

    def __init__(self, name: str) -> None:
        super().__init__(name, sync=torch.cuda.is_initialized())

    def __call__(self, function: Callable) -> Callable:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            with timeit(self.name):  # A new timer for each call, as calls may nest.
                return function(*args, **kwargs)

        return timed

    @classmethod
    def print(cls, prefix: str | None = None) -> str:
        lead = f"{prefix} -- " if prefix else ""
        text = "\n".join(
            f"{lead}{name} took {1000 * mean:.3f} ms a call ({calls} calls, {total:.2f} s)"
            for name, (mean, total, calls) in sorted(cls._REG.items())
        )
        if text:
            tqdm.write(text)
        return text

    @classmethod
    def printevery(
        cls, num_prints: int, total_count: int, *, prefix: str | None = None, erase: bool = False
    ) -> None:
        """Call this `total_count` times, and it prints on `num_prints` of them, evenly spaced."""
        before = cls._printevery_count * num_prints // total_count
        cls._printevery_count += 1
        if cls._printevery_count * num_prints // total_count > before:
            cls.print(prefix)
            if erase:
                cls.erase()

    @classmethod
    def erase(cls) -> None:
        """Forgets the timers, so that one which does not run again is not reported as zero."""
        cls._REG.clear()

    @classmethod
    @contextlib.contextmanager
    def apart(cls) -> Iterator[None]:
        """Timers in this block neither see nor change those outside it. Each run has its own."""
        outer_timers = dict(cls._REG)
        outer_count = cls._printevery_count
        cls.reset()
        try:
            yield
        finally:
            cls.erase()
            cls._REG.update(outer_timers)
            cls._printevery_count = outer_count

    @classmethod
    def reset(cls) -> None:
        """Forgets the timers and the count of `printevery`."""
        cls.erase()
        cls._printevery_count = 0
