"""Runs each case in its own process, so that a crash or a hang ends only that one."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORKER = [sys.executable, "-u", "-m", "benchmarks.gpu_check.checks"]
SECONDS_BETWEEN_LOOKS = 0.2
SECONDS_FOR_A_TIMING = 25


class Job:
    def __init__(self, name: str, device: str, scratch: Path) -> None:
        self.name = name
        self.device = device
        self.folder = scratch / name
        self.process: subprocess.Popen | None = None
        # Why a cell is missing.
        self.ending = "not started"
        self.seconds = 0.0
        self.folder.mkdir()
        for file in ("log", "cells.jsonl"):
            (self.folder / file).touch()

    def start(self) -> None:
        # A cache of its own: after a compile is killed, the next one waits for all that share its cache.
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(self.folder / "cache"), "OMP_NUM_THREADS": "1"}
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*WORKER, self.name, self.device, self.folder],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=os.environ | variables,
                start_new_session=True,
            )
        self.started = time.monotonic()
        self.ending = "not finished"

    def give_its_turn(self) -> None:
        (self.folder / "waiting").unlink()
        self.started = time.monotonic()
        self.process.stdin.write(b"\n")
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()

    @property
    def is_waiting(self) -> bool:
        return self.process is not None and (self.folder / "waiting").exists()

    def is_busy(self, most_seconds: float, deadline: float) -> bool:
        """Ends the job if it is out of time."""
        now = time.monotonic()
        if (code := self.process.poll()) is not None:
            self.end(f"crashed ({signal.strsignal(-code)})" if code < 0 else f"ended with status {code}")
        elif not self.is_waiting and now > min(self.started + most_seconds, deadline):
            self.process.send_signal(signal.SIGUSR1)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
            self.end("out of time")
        elif not self.is_waiting:
            return True
        self.seconds += now - self.started
        return False

    def end(self, why: str) -> None:
        """With any compiler that it has started."""
        if self.process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # A driver may hold on to it.
                self.process.wait(1)
            self.process = None
            self.ending = why

    def cells(self) -> dict[str, tuple[bool | None, str]]:
        *whole_lines, _ = (self.folder / "cells.jsonl").read_text().split("\n")
        return {column: (passed, text) for column, passed, text in map(json.loads, whole_lines)}

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")


def run_together(
    jobs: list[Job], at_once: int, most_seconds: float, deadline: float, on_end: Callable[[Job], None]
) -> None:
    """Until each has ended, or waits to be timed."""
    queue = list(jobs)
    busy: list[Job] = []
    while busy or (queue and time.monotonic() < deadline):
        while queue and len(busy) < at_once and time.monotonic() < deadline:
            busy.append(queue.pop(0))
            busy[-1].start()
        time.sleep(SECONDS_BETWEEN_LOOKS)
        for job in [job for job in busy if not job.is_busy(most_seconds, deadline)]:
            busy.remove(job)
            on_end(job)


def time_in_turn(jobs: list[Job], deadline: float, on_end: Callable[[Job], None]) -> None:
    waiting = [job for job in jobs if job.is_waiting]
    for index, job in enumerate(waiting):
        job.give_its_turn()
        # It may take all the time that those after it do not need.
        while job.is_busy(float("inf"), deadline - SECONDS_FOR_A_TIMING * (len(waiting) - index - 1)):
            time.sleep(SECONDS_BETWEEN_LOOKS)
        on_end(job)
