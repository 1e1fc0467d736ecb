"""Steps each env in a process of its own, with the numbers that one process would give."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sotarl.common.envs.base import Envs, EnvSeeding, EnvStep
from sotarl.common.envs.contract import check_same_spaces
from sotarl.common.envs.instances import explaining_second_opening, mark_closed, mark_open
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.workers import Worker, WorkerError, close_workers


class ParallelEnvs(Envs):
    """`make(indices, notices)` builds the envs with those indices. `name` is for messages."""

    def __init__(
        self, make: Callable[[range, Notices], Envs], count: int, name: str, notices: Notices
    ) -> None:
        self.count = count
        self.workers: list[Worker] = []
        try:
            for index in range(count):
                self.workers.append(Worker(functools.partial(make, range(index, index + 1)), notices))
            self._wait_until_built(name)
            self.spec, *others = self._call("spec")
            for other in others:
                check_same_spaces(self.spec, other)
            self._step_limit = self._call("step_limit")[0]
        except BaseException:
            self.close()
            raise

    def _wait_until_built(self, name: str) -> None:
        """The workers start together, so any of them may be the one that opens its env first."""
        failures = []
        for worker in self.workers:
            try:
                worker.receive()
                mark_open(self, name)
            except WorkerError as error:
                failures.append(error)
        if failures:
            with explaining_second_opening(name, several_to_train=self.count > 1):
                raise failures[0]

    @property
    def step_limit(self) -> int | None:
        return self._step_limit

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        return np.concatenate(self._call("reset", first_episode, seeding))

    def step(self, actions: np.ndarray) -> EnvStep:
        for worker, action in zip(self.workers, actions, strict=True):
            worker.call("step", action[None])
        steps: list[EnvStep] = [worker.receive() for worker in self.workers]
        return EnvStep(
            next_observation=np.concatenate([step.next_observation for step in steps]),
            reward=np.concatenate([step.reward for step in steps]),
            terminated=np.concatenate([step.terminated for step in steps]),
            done=np.concatenate([step.done for step in steps]),
            observation=np.concatenate([step.observation for step in steps]),
            episodes=[episode for step in steps for episode in step.episodes],
            extras={name: np.concatenate([step.extras[name] for step in steps]) for name in steps[0].extras},
        )

    def state_dict(self) -> dict[str, Any]:
        return self._merged("state_dict")

    def state_between_episodes(self) -> dict[str, Any]:
        return self._merged("state_between_episodes")

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        rows = self._call("restore", state)
        return None if any(row is None for row in rows) else np.concatenate(rows)

    def close(self) -> None:
        close_workers(self.workers)
        mark_closed(self)

    def _merged(self, method: str) -> dict[str, Any]:
        """Each worker's dict has one entry, under the index of its env."""
        return {index: state for states in self._call(method) for index, state in states.items()}

    def _call(self, name: str, *arguments: Any) -> list[Any]:
        for worker in self.workers:
            worker.call(name, *arguments)
        return [worker.receive() for worker in self.workers]
