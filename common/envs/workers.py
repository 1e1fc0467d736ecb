"""What every worker process shares: how it takes signals, reports errors and ends."""

import contextlib
import os
import signal
import threading
import time
import traceback

from sotarl.common.errors import UserError

SECONDS_TO_CLOSE = 5
LONGEST_REPORT = 10_000  # Characters. A report must fit in a pipe that nobody is reading yet.


class WorkerError(RuntimeError):
    """An exception in a worker process. The message holds its traceback."""


def become_worker(parent: int) -> None:
    """Leaves Ctrl-C, SIGTERM and Slurm's warning to the parent, which saves first, and never outlives it."""
    os.setsid()  # A group of its own, which holds whatever the env starts.
    for kind in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(kind, lambda *_: None)  # The env's own processes would inherit SIG_IGN.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    kill_group(os.getpid())


def kill_group(worker: int) -> None:
    """Ends a worker, and the processes that its env left running."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a dead group.
        os.killpg(worker, signal.SIGKILL)


def portable(error: Exception) -> Exception:
    """What the parent should raise. An env's own exception may not survive pickling."""
    if isinstance(error, UserError):
        return error
    report = "".join(traceback.format_exception(error))
    if len(report) > LONGEST_REPORT:
        report = f"{report[: LONGEST_REPORT // 2]}\n...\n{report[-LONGEST_REPORT // 2 :]}"
    return WorkerError(f"A worker process failed.\n\n{report}")


def died(exit_code: int | None) -> UserError:
    how = f"signal {-exit_code}" if exit_code and exit_code < 0 else f"exit code {exit_code}"
    return UserError(
        f"A worker process died ({how}): its env crashed, or it was killed, as when memory runs out. "
        "Resume from the last checkpoint with resume=FOLDER, or debug the env with collector.mode=inline."
    )
