"""The interface that every kind of env is brought to."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sotarl.common.envs.notices import Notices
from sotarl.common.errors import NonFiniteError, UserError
from sotarl.common.spec import Spec

if TYPE_CHECKING:
    from sotarl.common.envs.given import GivenEnv


@dataclass(frozen=True)
class EnvSeeding:
    """What a set of envs is for. Envs that differ in seed or purpose share no random stream."""

    seed: int
    evaluation: bool = False
    # Episodes are truncated here, if nothing ends them sooner.
    step_limit: int | None = None

    def episode_seed(self, env: int, episode: int) -> int:
        entropy = np.random.SeedSequence([self.seed, int(self.evaluation), env, episode])
        return int(entropy.generate_state(1)[0] >> 1)  # Some simulators take only 31 bits.

    def constructor_seed(self, env: int) -> int:
        """For what an env draws from the global generators as it is built."""
        return self.episode_seed(env, 2**63)  # No episode has this number.


@dataclass(frozen=True)
class EnvOptions:
    """What a run asks of its envs, beyond the `env` section."""

    # If set, the envs come from it, and `env.name` and `env.library` are ignored.
    given: "GivenEnv | None" = None
    # Numbers to take from each episode's last `info`.
    info_keys: tuple[str, ...] = ()
    # Entries to take from every step's `info`, with their shapes.
    extras: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # A stored run's reading of the spaces. It is used if the env still has the same ones.
    spec: Spec | None = None
    # Share one among all of a run's envs, so that each notice is printed once.
    notices: Notices = field(default_factory=Notices, compare=False)


class Episode(NamedTuple):
    """A whole episode, in the env's own rewards."""

    env: int
    reward: float
    length: int
    # The `info_keys` that its last info had, and `success`.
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


class Envs(ABC):
    """`count` envs that step together and reset themselves. Returned arrays are never written again."""

    spec: Spec
    count: int
    # Whether a row may spend a step on something other than an episode, such as its reset.
    may_skip = False
    # Marks the rows, if any, that did so in the last step. They are `done`, but made no transition.
    skipped: np.ndarray | None = None

    @property
    def step_limit(self) -> int | None:
        """The env's own time limit in agent steps, where that is known."""
        return None

    @property
    def next_skipped(self) -> np.ndarray | None:
        """The rows whose next action the env will ignore."""
        return None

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

    def compute_rewards(
        self, achieved: np.ndarray, desired: np.ndarray, info: dict[str, np.ndarray]
    ) -> np.ndarray:
        """A goal env's `compute_reward` for each row of the arrays, as float32 [rows]."""
        raise UserError(
            "replay_buffer.her=true needs a single Gymnasium env with compute_reward, not a batch of envs. "
            "Give one such env, and set collector.env_per_collector."
        )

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


def check_finite(spec: Spec, observations: np.ndarray, rewards: np.ndarray | None, where: str) -> None:
    if rewards is not None and not all_finite(rewards):
        culprit = "reward"
    elif spec.observation.state_size and not all_finite(spec.observation.state(observations)):
        culprit = "observation"
    else:
        return
    raise NonFiniteError(
        f"The env gave a non-finite {culprit} {where}. Make it return finite values that fit in float32."
    )
