"""Calls a goal env's `compute_reward` or `compute_terminated` on many goals."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from sotarl.common.envs.info import as_number
from sotarl.common.errors import UserError

# A call on a whole batch is trusted once it has agreed this often with one call for each row.
TRIAL_BATCHES = 4


class StoredInfo(dict):
    """What the replay buffer keeps of a step's `info`."""

    def __missing__(self, key: str) -> NoReturn:
        raise UserError(
            f"The env's compute_reward or compute_terminated reads info[{key!r}], which is not stored. If it "
            "does not depend on the goal, add it to replay_buffer.her_info, as in "
            f"replay_buffer.her_info=[{key}]. Otherwise compute it from the two goals."
        )


class GoalFunction:
    def __init__(self, function: Callable) -> None:
        self.function = function
        self.takes_batches = True
        self.trials_left = TRIAL_BATCHES

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, info: dict[str, np.ndarray]) -> np.ndarray:
        """Float32 [rows]. Every array has the rows on its first axis."""
        infos = [StoredInfo()] * len(achieved)
        if info:
            infos = [StoredInfo(zip(info, row, strict=True)) for row in zip(*info.values(), strict=True)]
        if not self.takes_batches or len(achieved) < 2:
            return self._row_by_row(achieved, desired, infos)
        if not self.trials_left:
            return self._at_once(achieved, desired, infos)

        # Copies, as the env may write to its arguments.
        expected = self._row_by_row(achieved.copy(), desired.copy(), infos)
        try:
            rewards = self._at_once(achieved, desired, infos)
        except Exception:  # Code for one goal may fail on a batch in any way.
            self.takes_batches = False
            return expected
        self.takes_batches = np.allclose(rewards, expected, atol=1e-6)
        self.trials_left -= 1
        return rewards if self.takes_batches else expected

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray, infos: list[StoredInfo]) -> np.ndarray:
        return np.asarray(self.function(achieved, desired, infos), np.float32).reshape(len(achieved))

    def _row_by_row(self, achieved: np.ndarray, desired: np.ndarray, infos: list[StoredInfo]) -> np.ndarray:
        results = list(map(self.function, achieved, desired, infos))
        if not set(map(type, results)) <= {bool, float}:
            given, results = results, [as_number(result) for result in results]
            if None in results:
                raise UserError(
                    f"The env's compute_reward gave {given[results.index(None)]!r:.60} for one step. Make it "
                    "return one number, and remove any wrapper that changes the shape of the goals."
                )
        return np.array(results, np.float32)
