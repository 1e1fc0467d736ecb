"""Turns the signals that ask a run to stop into a request that it honours between two iterations."""

import os
import signal
import threading
from typing import Any, ClassVar, Self


def requeue_signal() -> signal.Signals | None:
    """In a job of submitit's, what Slurm sends before the time limit."""
    if "SUBMITIT_EXECUTOR" not in os.environ:
        return None
    return signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]


class StopRequest:
    """`signal` is the number of the one received. A second Ctrl-C stops at once, without saving.

    Nested requests share their signal.
    """

    _open: ClassVar[list["StopRequest"]] = []

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self.signal = self._open[-1].signal if self._open else None
            self._open.append(self)
            kinds = filter(None, {signal.SIGINT, signal.SIGTERM, requeue_signal()})
            self._previous = {kind: signal.signal(kind, self._handle) for kind in kinds}
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._previous.items():
            signal.signal(kind, handler)
        if self._previous:
            self._open.remove(self)

    def _handle(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal is None or self.signal != requeue_signal():  # Slurm follows that one with SIGTERM.
            for request in self._open:
                request.signal = number
