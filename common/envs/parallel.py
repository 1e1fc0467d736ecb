"""Steps each env in a process of its own, with the numbers that one process would give."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from sotarl.common.envs.base import Envs, EnvStep
from sotarl.common.envs.workers import SECONDS_TO_CLOSE, become_worker, died, kill_group, portable

# Not multiprocessing's spawn, which would import the main script, and so torch, in every worker.
WORKER = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"
)


class ParallelEnvs(Envs):
    """`make` builds the envs with the given indices. Each worker calls `prepare` before it."""

    def __init__(
        self, make: Callable[[range], Envs], count: int, prepare: Callable[[], object] | None
    ) -> None:
        self.count = count
        self.workers: list[Worker] = []
        try:
            for index in range(count):
                self.workers.append(Worker())
                self.workers[-1].send(prepare)
                self.workers[-1].send((make, range(index, index + 1)))
            self.spec, *_ = [worker.receive() for worker in self.workers]
        except BaseException:
            self.close()
            raise

    def reset(self, first_episode: int = 0) -> np.ndarray:
        return np.concatenate(self._call("reset", first_episode))

    def step(self, actions: np.ndarray) -> EnvStep:
        for worker, action in zip(self.workers, actions, strict=True):
            worker.send(("step", action[None]))
        *columns, episodes = zip(*(worker.receive() for worker in self.workers), strict=True)
        arrays: list[Any] = [np.concatenate(column) for column in columns]
        return EnvStep._make([*arrays, [episode for ended in episodes for episode in ended]])

    def state_dict(self) -> dict[str, Any]:
        return {index: state for states in self._call("state_dict") for index, state in states.items()}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        rows = self._call("restore", state)
        return None if any(row is None for row in rows) else np.concatenate(rows)

    def close(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        workers = self.workers
        self.workers = []
        for worker in workers:
            worker.connection.close()
        for worker in workers:
            worker.end(deadline)

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        for worker in self.workers:
            worker.send((method, *arguments))
        return [worker.receive() for worker in self.workers]


class Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", WORKER, str(theirs.fileno()), str(os.getpid()), *sys.path]
            # The workers already fill the cores.
            environment = {"OMP_NUM_THREADS": "1", **os.environ}
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment)

    def send(self, message: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why the worker has gone.
            self.connection.send(message)

    def receive(self) -> Any:
        try:
            # A process that the env forked may hold the pipe open after the worker has died.
            while not self.connection.poll(1):
                if self.process.poll() is not None:
                    raise EOFError
            reply = self.connection.recv()
        except (EOFError, OSError):
            self.end(time.monotonic() + SECONDS_TO_CLOSE)
            raise died(self.process.returncode) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(deadline - time.monotonic())
        kill_group(self.process.pid)
        self.process.kill()  # In case it had no group yet.
        self.process.wait()


def serve(descriptor: int, parent: int) -> None:
    """A worker's life: it answers calls until the parent hangs up."""
    become_worker(parent)
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    with contextlib.ExitStack() as cleanup:
        try:
            if prepare := _next_message(connection):
                prepare()
            make, indices = _next_message(connection)
            envs = cleanup.enter_context(contextlib.closing(make(indices)))
            reply = envs.spec
            while True:
                _reply(connection, reply)
                method, *arguments = _next_message(connection)
                reply = getattr(envs, method)(*arguments)
        except Exception as error:
            _reply(connection, portable(error))


def _next_message(connection: Connection) -> Any:
    try:
        return connection.recv()
    except (EOFError, ConnectionError):
        raise SystemExit from None


def _reply(connection: Connection, reply: Any) -> None:
    with contextlib.suppress(ConnectionError):  # The parent has hung up.
        connection.send(reply)
