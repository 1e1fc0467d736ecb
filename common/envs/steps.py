"""What collection and evaluation see of envs: encoded steps, and whole episodes."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sotarl.common.envs.masks import check_legal
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import NonFiniteError
from sotarl.common.spec import Spec


class Episode(NamedTuple):
    """A whole episode, in the env's own rewards."""

    env: int
    reward: float
    length: int
    # The `info_keys` that its last info had, `success`, and the sum of its steps' `cost`.
    info: dict[str, float] = {}  # noqa: RUF012


class EnvStep(NamedTuple):
    """One step of every env. Observations are encoded; `reward` and the flags are [envs, 1]."""

    next_observation: np.ndarray  # Where the action led, even if the episode ended there.
    reward: np.ndarray
    terminated: np.ndarray
    done: np.ndarray  # Terminated or truncated.
    observation: np.ndarray  # What to act on next: a new episode's first, where one ended.
    episodes: list[Episode]
    extras: dict[str, np.ndarray] = {}  # Each is float32 [envs, *shape].  # noqa: RUF012


class TensorStep(NamedTuple):
    """The same for a backend with a device. All but the observation and the extras are tensors [envs]."""

    next_observation: Any
    reward: Any
    terminated: Any
    done: Any
    scored: Any  # Where a whole episode is done.
    # The episode's "reward" and "episode_length", and the numbers from its info. They are final where `done`.
    statistics: dict[str, Any]
    extras: dict[str, Any]


class Envs(ABC):
    """`count` envs that step together and reset themselves. Returned arrays are never written again."""

    spec: Spec
    count: int
    # The env's own time limit in agent steps, where that is known.
    step_limit: int | None = None
    # Whether a row's step may be no transition, as when the row spends it on a reset.
    may_skip = False
    # Whether a process may be unable to make a second set of them.
    exists_once = False
    # Marks the rows, if any, whose last step was none. They are `done`.
    skipped: np.ndarray | None = None
    # Marks the rows, if any, whose next action the env will ignore.
    idle: np.ndarray | None = None

    @abstractmethod
    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        """Starts new episodes, seeded by their number, and returns the observations.

        A given `seeding` replaces the envs' own from now on.
        """

    @abstractmethod
    def step(self, actions: np.ndarray) -> EnvStep:
        """`actions` is [count, size], in the agent's terms: see `ActionSpec`."""

    @abstractmethod
    def close(self) -> None: ...

    def checked_step(self, observation: np.ndarray, actions: np.ndarray, frames: int, where: str) -> EnvStep:
        """Refuses an illegal action and a non-finite result. In `where`, {} stands for the frames so far."""
        spec = self.spec
        if spec.observation.mask is not None:
            check_legal(spec, observation, actions, self.idle, where.format(frames))
        step = self.step(actions)
        if culprit := non_finite_part(spec, step.next_observation, step.reward):
            raise non_finite_env(culprit, where.format(frames + self.count))
        if step.episodes and non_finite_part(spec, step.observation):
            raise non_finite_env("observation", "on its reset " + where.format(frames + self.count))
        return step

    def judge_goals(self, method: str, achieved: np.ndarray, desired: np.ndarray, info: dict) -> Any:
        """A goal env's `compute_reward` or `compute_terminated`, as float32 [rows]. None if it has none."""
        raise NotImplementedError

    def check_resets(self, strict_algorithm: str | None = None) -> None:  # noqa: B027
        """Refuses envs whose resets would give false transitions. Call `reset` afterwards.

        `strict_algorithm` names the run's algorithm, if that needs each episode's true last observation.
        """

    def pop_logged(self) -> dict[str, float]:
        """The means of what the env has logged in training, since the last call."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values from which `restore` can continue the running episodes."""
        return {}

    def state_between_episodes(self) -> dict[str, Any]:
        """Only the envs' own state, such as a curriculum's. `restore` takes it, and replays nothing."""
        return {}

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        """The observations that the running episodes have reached, or None if they are lost."""
        return None


def all_finite(values: np.ndarray) -> bool:
    if values.size <= 64:  # Python is quicker on so few. A sum of float32 values cannot overflow a double.
        return math.isfinite(sum(values.ravel().tolist()))
    return bool(np.isfinite(values).all())


def non_finite_part(spec: Spec, observations: np.ndarray, rewards: np.ndarray | None = None) -> str | None:
    if rewards is not None and not all_finite(rewards):
        return "reward"
    if observations.itemsize > 1:  # It holds no image.
        return None if all_finite(observations) else "observation"
    if spec.observation.state_size and not all_finite(spec.observation.state(observations)):
        return "observation"
    return None


def non_finite_env(culprit: str, where: str) -> NonFiniteError:
    return NonFiniteError(
        f"The env gave a non-finite {culprit} {where}. Make it return finite values that fit in float32."
    )
