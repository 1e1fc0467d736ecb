"""Turns SIGINT and SIGTERM into a request that the run honours between two iterations."""

import signal
import threading
from typing import Any, Self


class StopRequest:
    """`signal` is the number of the one received. A second Ctrl-C stops at once, without saving."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {
                kind: signal.signal(kind, self._handle) for kind in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._previous.items():
            signal.signal(kind, handler)

    def _handle(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
