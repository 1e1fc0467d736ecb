"""Steps shares of the envs in worker processes, with the numbers that one process would give."""

import functools
import math
import mmap
import tempfile
from collections.abc import Callable
from pathlib import Path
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
CACHE_LINE = 64  # Bytes.


def shares_of(count: int, envs_per_worker: int | None) -> list[range]:
    """Each worker's env indices. By default, there is a worker for each core."""
    workers = math.ceil(count / envs_per_worker) if envs_per_worker else min(count, usable_cores())
    return [range(count * worker // workers, count * (worker + 1) // workers) for worker in range(workers)]


class SharedStep:
    """One step of all the envs, in a file that every process maps. `rows` is this process's part."""

    def __init__(self, path: str, spec: Spec, extras: dict[str, tuple], count: int, rows: range) -> None:
        examples = [
            spec.action.zeros(count),
            spec.observation.zeros(count),
            spec.observation.zeros(count),
            np.zeros((count, 1), np.float32),
            np.zeros((count, 1), bool),
            np.zeros((count, 1), bool),
            *(np.zeros((count, *shape), np.float32) for shape in extras.values()),
        ]
        offsets = np.cumsum([0, *(math.ceil(array.nbytes / CACHE_LINE) * CACHE_LINE for array in examples)])
        with Path(path).open("r+b") as file:
            if not file.seek(0, 2):  # Written, not sparse: on a full disk, a store to a hole is a crash.
                file.write(bytes(int(offsets[-1])))
                file.flush()
            memory = mmap.mmap(file.fileno(), int(offsets[-1]))
        arrays = [
            np.ndarray(array.shape, array.dtype, memory, offset)[rows.start : rows.stop]
            for array, offset in zip(examples, offsets, strict=False)
        ]
        self.actions, self.next_observation, self.first_observation = arrays[:3]
        self.reward, self.terminated, self.done = arrays[3:6]
        self.extras = dict(zip(extras, arrays[6:], strict=True))


class Share:
    """A worker's envs. Only a step's episodes go through the pipe."""

    def __init__(self, make: MakeShare, rows: range, notices: Notices) -> None:
        self.envs = make(rows, notices)
        self.rows = rows

    def __getattr__(self, name: str) -> Any:
        return getattr(self.envs, name)

    def map(self, path: str, extras: dict[str, tuple], count: int) -> None:
        self.shared = SharedStep(path, self.envs.spec, extras, count, self.rows)

    def step(self) -> list[Episode]:
        shared = self.shared
        step = self.envs.step(shared.actions.copy())
        shared.next_observation[...] = step.next_observation
        shared.reward[...] = step.reward
        shared.terminated[...] = step.terminated
        shared.done[...] = step.done
        for name, value in step.extras.items():
            shared.extras[name][...] = value
        if step.episodes:
            shared.first_observation[...] = step.observation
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
            extras = options.extras | self.spec.extras
            with tempfile.NamedTemporaryFile(prefix="sotarl-step-") as file:
                self.shared = SharedStep(file.name, self.spec, extras, self.count, range(self.count))
                self._call("map", file.name, extras, self.count)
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
        shared.actions[...] = actions
        episodes = [episode for ended in self._call("step") for episode in ended]
        next_observation = shared.next_observation.copy()
        observation = next_observation
        if episodes:
            rows = [episode.env for episode in episodes]
            observation = next_observation.copy()
            observation[rows] = shared.first_observation[rows]
        return EnvStep(
            next_observation=next_observation,
            reward=shared.reward.copy(),
            terminated=shared.terminated.copy(),
            done=shared.done.copy(),
            observation=observation,
            episodes=episodes,
            extras={name: value.copy() for name, value in shared.extras.items()},
        )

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
