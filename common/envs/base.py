"""The interface between an env library and sotarl: see "Adding a backend" in docs/envs.md."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.envs.functions import call_named_function


class Backend(ABC):
    """Steps `count` envs. It knows nothing of scores, our time limits or episode numbers.

    Observations are a batch (arrays with a first axis for the rows, in the structure of the space), or a list
    with one for each row. An info is likewise a dict of such arrays, or a list of dicts.
    """

    # Both describe one env.
    observation_space: gymnasium.Space
    action_space: gymnasium.Space

    def __init__(self, env: Any, cfg: EnvConfig, count: int) -> None:
        """`env` is one that it `accepts`, and `count` is how many envs the run wants."""
        self.env = env
        self.count = self.count_of(env) or count
        self.layers = self.layers_of(env)
        # Episodes are cut here for it. None if the env has been given this limit, and ends them itself.
        self.max_episode_steps = cfg.max_episode_steps

    @classmethod
    @abstractmethod
    def accepts(cls, env: Any) -> bool:
        """Whether this object is one of its library's envs."""

    @abstractmethod
    def reset(self, rows: Any, seeds: list[int] | None) -> tuple[Any, Any]:
        """Starts new episodes where `rows` is true. Gives the observations and info of those rows, or of all.

        A reset of all the envs comes with a seed for each. Later, `seeds` is None unless `replays` is "seed".
        """

    @abstractmethod
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        """(observations, reward, terminated, truncated, info), for a batch of actions in the env's own units.

        Where an episode ends, the observation is its last. A library that resets inside its step keeps the
        next episode's first observation for the `reset` that follows.
        """

    # The rest is optional. First, how an env is built and described.

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        """The env that `cfg.name` names. By default, that is `module:function`."""
        return call_named_function(cfg, count)

    @classmethod
    def count_of(cls, env: Any) -> int | None:
        """How many envs the object holds. None if it serves any number."""
        return getattr(env, "num_envs", 1)

    @classmethod
    def layers_of(cls, env: Any) -> list[Any]:
        """The wrappers, outermost first, and the env. Each may have a `state_dict`, which is saved."""
        found = [env]
        while isinstance(found[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
            found.append(found[-1].env)
        return found

    @classmethod
    def is_shareable(cls, env: Any) -> bool:
        """Whether the object holds only constants, so that training and evaluation may both use it."""
        return False

    @classmethod
    def close_env(cls, env: Any) -> None:
        if hasattr(env, "close"):
            env.close()

    def close(self) -> None:
        """It is not called for an env object that the user gave."""
        self.close_env(self.env)

    # What a message says that `env.library` needs, if `build` gives something else. None takes any env.
    needs: ClassVar[str | None] = "an env that its backend accepts"
    # The env classes that `env.name` may name by an id.
    ids: ClassVar[dict[str, Any]] = {}
    # The preprocessing keys that it applies, such as "frame_skip". The others are refused, with this advice.
    env_keys: ClassVar[tuple[str, ...]] = ()
    key_advice: ClassVar[str] = "name a function that wraps the env"
    # The env's own time limit, where it is known.
    step_limit: int | None = None
    # Each observation holds this many of the latest ones of `observation_space`.
    frame_stack: int | None = None
    # What the user should be told about this env.
    notices: tuple[str, ...] = ()
    # Whether two players take turns. Each of its `envs` is then a `GameEnv`, from backends/pettingzoo.py.
    turn_based: ClassVar[bool] = False
    # The entries of an info that the run reads. The others may be left out.
    info_keys: tuple[str, ...] = ()
    # How many steps make a second of video, where that is known.
    fps: float | None = None

    def view(self, cleanup: contextlib.ExitStack) -> Callable[[], np.ndarray] | None:
        """For videos: a function that draws the first env, if the backend has a renderer of its own."""
        return None

    # Next, a resume. With neither `state_dict` nor `replays`, the running episodes restart.

    # An episode follows from its actions, and from its "seed" or the "count" of its row's resets.
    # A resume then plays it again, with `step(actions, rows)`, which moves only the chosen rows.
    replays: str | None = None

    def state_dict(self) -> dict[str, Any] | None:
        """All that the running episodes depend on, as numbers and arrays."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Takes what `state_dict` gave."""

    # Last, for unusual libraries.

    # If set, actions and `rows` are tensors there, and `reset` follows every step, so the host reads nothing.
    device: Any = None
    # Whether a graph may hold `step` and `reset`. All of its state is then in `state_tensors()`.
    traceable = False
    # Whether each row is an env of its own, with its own seed. Worker processes can then share them out.
    separate_envs: ClassVar[bool] = False
    # If each row has an object of its own: their layers.
    copies: Sequence[list[Any]] = ()
    # Whether it may use the global random generators. It then gets its own states of them.
    draws_globally = True
    # Whether `reset` is known to leave the other rows alone. If not, that is tried before training.
    trusted_resets = False
    # Whether a process may be unable to make a second one. Evaluation then borrows the training envs.
    exists_once = False
    # A `LoggedValues`, if the env has values of its own for the metrics.
    logged: Any = None
    # Set for it before a reset of all the envs.
    is_training = True
    # Whether it ever sets `idle`: the rows, or None, that will spend their next step on a reset, and ignore
    # its action. Such steps are left out of what the agent learns from.
    may_idle = False
    idle: np.ndarray | None = None
    # Whether it ever sets `lost`: the rows, or None, whose episode ended in the last step, but whose last
    # observation the library lost. The step's own observation then stands in for it, as in rsl_rl.
    may_lose = False
    lost: Any = None
    # With a `device`: the rows, or None, whose running episode did not start at a reset. It gets no score.
    partial: Any = None

    def to(self, device: Any) -> None:  # noqa: B027
        """Tells a backend with a `device` where training runs, before its first reset."""

    def state_tensors(self) -> list[Any]:
        return []

    def add(self, env: Any) -> None:
        """For a backend with `copies`: takes the env of one more row."""
        raise NotImplementedError

    def offers(self, attribute: str) -> bool:
        """Whether an env or a wrapper has it."""
        return any(hasattr(layer, attribute) for layer in self.layers)

    def action_masks(self, rows: list[int]) -> list[Any] | None:
        """What each of these rows' `action_masks()` gives, if the envs have that method."""
        return None

    def for_learning(self, reward: np.ndarray, terminated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The last step as the agent is to see it. Scores and resets follow the step itself."""
        return reward, terminated
