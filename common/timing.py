"""`timeit`: named wall-clock timers that are right on a GPU and leave the progress bar whole."""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import torch
from tqdm import tqdm

from sotarl.common.process_state import process_state_kept

with process_state_kept():
    tqdm.get_lock()  # tqdm makes it once, on its first line of output, and that also fixes the start method.
    import torchrl


class timeit(torchrl.timeit):
    """A context manager and decorator. `todict(percall=True, prefix=None)` gives the seconds.

    With CUDA in use, a block is timed on the GPU's own clock, and only reading the timers waits for it.
    """

    # Apart from TorchRL's own timers, which its collectors write to.
    _REG: ClassVar[dict[str, list]] = {}
    _printevery_count = 0
    # The name and the two CUDA events of each block that the GPU may still be working on.
    _on_gpu: ClassVar[collections.deque[tuple[str, Any, Any]]] = collections.deque()

    def __init__(self, name: str) -> None:
        super().__init__(name, sync=torch.cuda.is_initialized())

    def __enter__(self) -> Self:
        on_gpu = torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing()
        self._first_event = _event_now() if on_gpu else None
        self.t0 = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        if self._first_event is None:
            self._record(self.name, time.perf_counter() - self.t0)
        else:
            self._on_gpu.append((self.name, self._first_event, _event_now()))
            self._read_events(wait=False)

    @classmethod
    def _read_events(cls, wait: bool) -> None:
        while cls._on_gpu and (wait or cls._on_gpu[0][2].query()):
            name, first, last = cls._on_gpu.popleft()
            if wait:
                last.synchronize()
            cls._record(name, first.elapsed_time(last) / 1000)

    @classmethod
    def todict(cls, percall: bool = True, prefix: str | None = None) -> dict[str, float]:
        cls._read_events(wait=True)
        return super().todict(percall, prefix)

    def __call__(self, function: Callable) -> Callable:
        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            with timeit(self.name):  # A new timer for each call, as calls may nest.
                return function(*args, **kwargs)

        return timed

    @classmethod
    def print(cls, prefix: str | None = None) -> str:
        cls._read_events(wait=True)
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
        cls._on_gpu.clear()

    @classmethod
    @contextlib.contextmanager
    def apart(cls) -> Iterator[None]:
        """Timers in this block neither see nor change those outside it. Each run has its own."""
        cls._read_events(wait=True)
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


def _event_now() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event
