"""Notices a rank that has died or cannot be reached, even while this one waits for it."""

import datetime
import os
import sys
import threading
from typing import Any, Self

import torch
from torch import distributed

SECONDS_BETWEEN_BEATS = 1
TIME_TO_ANSWER = datetime.timedelta(seconds=30)
# After a failure, the main thread has this long to raise its own error.
SECONDS_TO_END = 10
LOST_RANK = (
    "Another rank has ended or cannot be reached, so the run stops. Its own message says why. The same "
    "command, with the same run folder, resumes from the last checkpoint."
)


class Heartbeat:
    """A thread on each rank tells the others, once a second, whether its run has ended or failed."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.group = distributed.new_group(backend="gloo", timeout=TIME_TO_ANSWER)
        self.ended = threading.Event()
        # Set once another rank has failed, or does not answer.
        self.lost = threading.Event()
        self.failed = False
        self.thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        self.failed = error_type is not None
        self.ended.set()
        self.thread.join()
        distributed.destroy_process_group(self.group)

    def _beat(self) -> None:
        while True:
            self.ended.wait(SECONDS_BETWEEN_BEATS)
            counts = torch.tensor([int(not self.ended.is_set()), int(self.failed)])
            try:
                distributed.all_reduce(counts, group=self.group)
            except RuntimeError:
                break
            running, failed = counts.tolist()
            if failed:
                break
            if not running:
                return
        self.lost.set()
        if not self.ended.wait(SECONDS_TO_END):
            # The main thread is blocked in an exchange that nothing can interrupt.
            print(f"Error: {LOST_RANK}", file=sys.stderr, flush=True)
            os._exit(1)
