"""A worker process: it builds one object, and answers calls of its methods."""

import contextlib
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from sotarl.common.envs.definitions import pickle_with_code
from sotarl.common.envs.notices import Notices
from sotarl.common.errors import UserError

SECONDS_TO_CLOSE = 5
# Waking a sleeping core takes longer than a quick env's step, so a wait begins awake.
SECONDS_AWAKE = 0.0005
LONGEST_REPORT = 10_000  # Characters. A report must fit in a pipe that nobody is reading yet.
# Not multiprocessing's spawn, which would import the main script, and so torch, in every worker.
WORKER_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"
)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class WorkerError(RuntimeError):
    """An exception in a worker process. The message holds its traceback."""

    # The exception's type and message alone.
    summary = ""


class Worker:
    """`build(notices)` makes the object, which must have `close`. The first reply says that it is built."""

    def __init__(self, build: Callable[[Notices], Any], notices: Notices) -> None:
        self.notices = notices
        pickled = pickle_with_code(build)
        self.connection, theirs = Pipe()
        with theirs:
            arguments = [str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)]
            # The workers already fill the cores.
            environment = {"OMP_NUM_THREADS": "1", **os.environ}
            self.process = subprocess.Popen(
                [sys.executable, "-c", WORKER_PROGRAM, *arguments],
                pass_fds=[theirs.fileno()],
                env=environment,
            )
        self.replies = _watch(self.connection)
        self._send_bytes(pickled)

    def call(self, name: str, *arguments: Any) -> None:
        """Starts a call of a method, or reads an attribute. `receive` gives the result."""
        self._send_bytes(pickle.dumps((name, arguments)))

    def _send_bytes(self, message: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why the worker has gone.
            self.connection.send_bytes(message)

    def receive(self) -> Any:
        _wait_awake(self.replies)
        try:
            # A process that the env forked may hold the pipe open after the worker has died.
            while not self.replies.poll(1000):
                if self.process.poll() is not None:
                    raise EOFError
            reply, notices = pickle.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            close_workers([self])
            raise _died(self.process.returncode) from None
        for text in notices:
            self.notices.show(text)
        if isinstance(reply, Exception):
            raise reply
        return reply


def _watch(connection: Connection) -> Any:
    """`Connection.poll` builds a selector at each call, which takes longer than a quick env's step."""
    watcher = select.poll()
    watcher.register(connection.fileno(), select.POLLIN)
    return watcher


def _wait_awake(watcher: Any) -> None:
    """Returns once there is a message, or after a moment. Any other process may have the core meanwhile."""
    deadline = time.perf_counter() + SECONDS_AWAKE
    while not watcher.poll(0) and time.perf_counter() < deadline:
        os.sched_yield()


def close_workers(workers: Iterable[Worker]) -> None:
    """Hangs up, which tells each to close its object. One that takes too long is killed."""
    running = [worker for worker in workers if not worker.connection.closed]
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    for worker in running:
        worker.connection.close()
    for worker in running:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(deadline - time.monotonic())
        _kill_group(worker.process.pid)
        worker.process.kill()  # In case it had no group yet.
        worker.process.wait()


def serve(descriptor: int, parent: int) -> None:
    """A worker's life: it answers calls until the parent hangs up."""
    _become_worker(parent)
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    notices: list[str] = []

    def reply(value: Any) -> None:
        # Plain pickle, because `Connection.send` would move tensors to shared memory.
        with contextlib.suppress(ConnectionError):  # The parent has hung up.
            connection.send_bytes(pickle.dumps((value, notices)))
        notices.clear()

    with contextlib.ExitStack() as cleanup:
        try:
            build = _next_message(connection)
            served = cleanup.enter_context(contextlib.closing(build(Notices(notices.append))))
            reply(None)
            calls = _watch(connection)
            while True:
                _wait_awake(calls)
                name, arguments = _next_message(connection)
                found = getattr(served, name)
                reply(found(*arguments) if callable(found) else found)
        except Exception as error:
            reply(_portable(error))


def _next_message(connection: Connection) -> Any:
    try:
        message = connection.recv_bytes()
    except (EOFError, ConnectionError):
        raise SystemExit from None
    return pickle.loads(message)


def _become_worker(parent: int) -> None:
    """Leaves Ctrl-C, SIGTERM and Slurm's warning to the parent, which saves first, and never outlives it."""
    os.setsid()  # A group of its own, which holds whatever the env starts.
    for kind in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(kind, lambda *_: None)  # The env's own processes would inherit SIG_IGN.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    _kill_group(os.getpid())


def _kill_group(worker: int) -> None:
    """Ends a worker, and the processes that its env left running."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a dead group.
        os.killpg(worker, signal.SIGKILL)


def _portable(error: Exception) -> Exception:
    """What the parent should raise. An env's own exception may not survive pickling."""
    if isinstance(error, UserError):
        return error
    report = "".join(traceback.format_exception(error))
    if len(report) > LONGEST_REPORT:
        report = f"{report[: LONGEST_REPORT // 2]}\n...\n{report[-LONGEST_REPORT // 2 :]}"
    failure = WorkerError(f"A worker process failed.\n\n{report}")
    failure.summary = f"{type(error).__name__}: {error}"[:LONGEST_REPORT]
    return failure


def _died(exit_code: int | None) -> UserError:
    how = f"signal {-exit_code}" if exit_code and exit_code < 0 else f"exit code {exit_code}"
    return UserError(
        f"A worker process died ({how}): its env crashed, or it was killed, as when memory runs out. "
        "Resume from the last checkpoint with resume=FOLDER, or debug the env with collector.mode=inline."
    )
