"""Jobs side by side under joblib: their share of the machine, and what keeps one from ending the others."""

import contextlib
import importlib
import itertools
import multiprocessing
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import filelock
import joblib
import torch
from joblib.parallel import LokyBackend

from sotarl.common.process_state import collection_paused
from sotarl.common.run.signals import Interrupted, StopRequest

Result = TypeVar("Result")
# Packages that are slow to import, and safe to import before a fork if there is no GPU.
SHARED_PACKAGES = ("torch.", "gymnasium.", "mujoco.", "sotarl.common.compile.")


class Crash(RuntimeError):
    """A job's process ended with no word."""


class Relay(StopRequest):
    """Passes the request on, from the sweep to joblib's workers and from a worker to its job."""

    def _handle(self, number: int, frame: object) -> None:
        super()._handle(number, frame)
        for child in multiprocessing.active_children():
            child.terminate()


# A worker gets one Ctrl-C twice: from the terminal, and as SIGTERM from the sweep.
_worker_stop = Relay(patient=True)


def _start_worker(launch_id: str) -> None:
    """joblib kills every worker when one dies, as an idle one would at Ctrl-C.

    `launch_id` keeps it from reusing the workers of another sweep.
    """
    _worker_stop.__enter__()


def jobs_at_once(n_jobs: int, threads: int) -> int:
    """Jobs keep their `threads`, which affect rounding. So it is their number that fits the cores."""
    return max(1, joblib.effective_n_jobs(n_jobs) // threads) if n_jobs < 0 else n_jobs


@contextlib.contextmanager
def waiting_for_workers(launch_id: str) -> Iterator[None]:
    """At Ctrl-C or SIGTERM, lets the running jobs save, starts no others, and then exits.

    A second signal raises an exception inside joblib, which then kills its workers and their jobs.
    """

    def backend(**options: Any) -> LokyBackend:
        if stop.signal:  # A search asks for its next batch.
            raise SystemExit(128 + stop.signal)
        return LokyBackend(**options, initializer=_start_worker, initargs=(launch_id,))

    with Relay() as stop:
        joblib.register_parallel_backend("loky", backend)  # Hydra's launcher insists on this name.
        try:
            yield
        finally:
            joblib.register_parallel_backend("loky", LokyBackend)
            if stop.signal:
                print("Stopped. The same command, with this sweep's hydra.sweep.dir, continues it.")
                raise SystemExit(128 + stop.signal)


def is_stopping() -> bool:
    return _worker_stop.signal is not None


class OwnProcess(Generic[Result]):
    """Calls a function in a fork. A segfault or the out-of-memory killer then ends this job alone."""

    def __init__(self, function: Callable[[], Result]) -> None:
        context = multiprocessing.get_context("fork")
        self.receiver, sender = context.Pipe(duplex=False)
        known = set(sys.modules)

        def call() -> None:
            torch.set_num_threads(1)  # The threads that torch has started are not forked, and it would wait.
            with StopRequest(patient=True):
                try:
                    result = function()
                    new = [name for name in list(sys.modules) if name not in known]
                    sender.send((result, [name for name in new if name.startswith(SHARED_PACKAGES)]))
                except (SystemExit, KeyboardInterrupt) as stopped:
                    if getattr(stopped, "code", 130) not in (130, 143):
                        raise
                    sender.send((None, []))

        self.child = context.Process(target=call)
        self.child.start()

    def has_ended(self) -> bool:
        """It waits a moment. Not until the pipe closes: a process that the env forked may hold that open."""
        return not self.child.is_alive() or self.receiver.poll(0.05)

    def result(self, share_imports: bool) -> Result | None:
        """None if it was asked to stop.

        With `share_imports`, this process then imports what the job did, so that the next one need not.
        """
        while not self.has_ended():
            pass
        results = []
        with contextlib.suppress(EOFError):
            results = [self.receiver.recv()] if self.receiver.poll() else []
        self.child.join()
        if not results:
            code = self.child.exitcode or 0
            cause = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            hint = " If memory ran out, lower hydra.launcher.n_jobs." if code == -signal.SIGKILL else ""
            raise Crash(f"Its process {cause}.{hint}")
        result, imported = results[0]
        with collection_paused():
            for name in imported if share_imports else ():
                with contextlib.suppress(Exception):  # A job that needs it will say what is wrong.
                    importlib.import_module(name)
        return result


def in_own_process(function: Callable[[], Result], share_imports: bool = False) -> Result | None:
    """For a worker of joblib's, which has imported torch and never uses it."""
    process = OwnProcess(function)
    if is_stopping():
        process.child.terminate()
    return process.result(share_imports)


def side_by_side(
    functions: Sequence[Callable[[], Result]], at_once: int, seconds: float, tick: Callable[[], object] = bool
) -> Iterator[tuple[int, Result | Crash | None]]:
    """Each function's index and result, as they end. One at a time, they run in this process.

    Forks that still run after `seconds` are killed: an env's own threads or sockets may hang in one.
    """
    deadline = time.monotonic() + seconds
    waiting = list(enumerate(functions))
    if at_once == 1:
        yield from ((index, function()) for index, function in waiting)
        return
    running: dict[int, OwnProcess[Result]] = {}
    with StopRequest() as stop:
        try:
            while (waiting or running) and not stop.signal:
                if waiting and len(running) < at_once:
                    index, function = waiting.pop(0)
                    running[index] = OwnProcess(function)
                    continue
                tick()
                for process in running.values() if time.monotonic() > deadline else ():
                    process.child.kill()
                for index in [index for index, process in running.items() if process.has_ended()]:
                    try:
                        result: Any = running.pop(index).result(share_imports=not torch.cuda.device_count())
                    except Crash as crash:
                        result = crash
                    yield index, result
        finally:
            for process in running.values():
                process.child.terminate()  # It saves first.
            for process in running.values():
                with contextlib.suppress(Crash):
                    process.result(share_imports=False)
    if stop.signal:
        raise Interrupted(stop.signal)


@contextlib.contextmanager
def free_gpu(sweep_folder: Path, gpus: int) -> Iterator[str]:
    """Holds the first free seat. Seats go round the GPUs, and a job that ends or dies gives up its own."""
    for seat in itertools.count():
        lock = filelock.FileLock(sweep_folder / ".gpus" / str(seat), blocking=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
            break
    try:
        yield f"cuda:{seat % gpus}"
    finally:
        lock.release()
