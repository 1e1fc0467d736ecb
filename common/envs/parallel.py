"""Steps shares of the envs in worker processes, with the numbers that one process would give."""

import functools
import math
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from sotarl.common.envs.notices import Notices
from sotarl.common.envs.open_envs import OpenEnv, explaining_second_opening
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.spaces import check_same_spaces
from sotarl.common.envs.steps import Envs, EnvStep, Episode
from sotarl.common.envs.workers import Worker, WorkerError, close_workers, usable_cores
from sotarl.common.spec import Spec

MakeShare = Callable[[range, Notices], Envs]
ALWAYS_SENT = ("next_observation", "reward", "terminated", "done")


def shares_of(count: int, envs_per_worker: int | None) -> list[range]:
    """Each worker's env indices. By default, there is a worker for each core."""
    workers = math.ceil(count / envs_per_worker) if envs_per_worker else min(count, usable_cores())
    return [range(count * worker // workers, count * (worker + 1) // workers) for worker in range(workers)]


def step_dtype(spec: Spec, extras: dict[str, tuple]) -> np.dtype:
    """One env's record of a step. They are in a file that every process maps."""
    action, observation = spec.action.zeros(), spec.observation.zeros()
    fields = [
        ("action", action.dtype, action.shape),
        ("next_observation", observation.dtype, observation.shape),
        ("observation", observation.dtype, observation.shape),
        ("reward", np.float32, (1,)),
        ("terminated", bool, (1,)),
        ("done", bool, (1,)),
        ("extras", [(name, np.float32, shape) for name, shape in extras.items()]),
    ]
    return np.dtype(fields, align=True)


class Share:
    """A worker's envs. Only a step's episodes go through the pipe."""

    def __init__(self, make: MakeShare, rows: range, notices: Notices) -> None:
        self.envs = make(rows, notices)
        self.rows = rows

    def __getattr__(self, name: str) -> Any:
        return getattr(self.envs, name)

    def map(self, path: str, dtype: np.dtype) -> None:
        self.shared = np.asarray(np.memmap(path, dtype))[self.rows.start : self.rows.stop]

    def step(self) -> list[Episode]:
        shared = self.shared
        step = self.envs.step(shared["action"].copy())
        for name in (*ALWAYS_SENT, "observation") if step.episodes else ALWAYS_SENT:
            shared[name] = getattr(step, name)
        for name, value in step.extras.items():
            shared["extras"][name] = value
        return step.episodes


class ParallelEnvs(Envs):
    """`make(indices, notices)` builds the envs with those indices. `name` is for messages."""

    def __init__(self, make: MakeShare, shares: list[range], name: str, options: EnvOptions) -> None:
        self.count = shares[-1].stop
        self.workers: list[Worker] = []
        self.opened: OpenEnv | None = None
        try:
            for rows in shares:
                self.workers.append(Worker(functools.partial(Share, make, rows), options.notices))
            self._wait_until_built(name)
            self.spec, *others = self._call("spec")
            for other in others:
                check_same_spaces(self.spec, other)
            self.step_limit = self._call("step_limit")[0]
            self.extras = options.extras | self.spec.extras
            dtype = step_dtype(self.spec, self.extras)
            with tempfile.NamedTemporaryFile(prefix="sotarl-step-") as file:
                # Written, not sparse: on a full disk, a store to a hole is a crash.
                file.write(bytes(self.count * dtype.itemsize))
                file.flush()
                self.shared = np.asarray(np.memmap(file.name, dtype))
                self._call("map", file.name, dtype)
        except BaseException:
            self.close()
            raise

    def _wait_until_built(self, name: str) -> None:
        """The workers start together, so any of them may be the one that opens its env first."""
        failures = []
        for worker in self.workers:
            try:
                worker.receive()
                self.opened = self.opened or OpenEnv(name)
            except WorkerError as error:
                failures.append(error)
        if failures:
            with explaining_second_opening(name, several_to_train=self.count > 1):
                raise failures[0]

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        return np.concatenate(self._call("reset", first_episode, seeding))

    def step(self, actions: np.ndarray) -> EnvStep:
        shared = self.shared
        shared["action"] = actions
        episodes = [episode for ended in self._call("step") for episode in ended]
        next_observation, reward, terminated, done = (shared[name].copy() for name in ALWAYS_SENT)
        observation = next_observation
        if rows := [episode.env for episode in episodes]:
            observation = next_observation.copy()
            observation[rows] = shared["observation"][rows]
        extras = {name: shared["extras"][name].copy() for name in self.extras}
        return EnvStep(next_observation, reward, terminated, done, observation, episodes, extras)

    def judge_goals(self, method: str, achieved: np.ndarray, desired: np.ndarray, info: dict) -> Any:
        self.workers[0].call("judge_goals", method, achieved, desired, info)
        return self.workers[0].receive()

    def state_dict(self) -> dict[str, Any]:
        return self._merged("state_dict")

    def state_between_episodes(self) -> dict[str, Any]:
        return self._merged("state_between_episodes")

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        rows = self._call("restore", state)
        return None if any(row is None for row in rows) else np.concatenate(rows)

    def close(self) -> None:
        close_workers(self.workers)
        if self.opened:
            self.opened.release()

    def _merged(self, method: str) -> dict[str, Any]:
        """Each worker's dict has an entry under the index of each of its envs."""
        return {index: state for states in self._call(method) for index, state in states.items()}

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        for worker in self.workers:
            worker.call(name, *arguments)
        return [worker.receive() for worker in self.workers]
