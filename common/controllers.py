"""A controller is whatever picks an env's actions: a user's code, a trained agent, or random play.

Teachers, baselines, evaluation and recording all act through `Controller`.
"""

import copy
import inspect
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.acting import AgentController, Controller
from sotarl.common.agent import Agent
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.steps import Envs
from sotarl.common.errors import UserError

RANDOM = "random"
# How far an action may pass its bound, as a share of that bound. It allows for float32's rounding.
ROUNDING = 1e-6
# The most bytes of observations that are kept to restore a controller's state on a resume.
LONGEST_HISTORY = 2**24


def make_controller(source: Any, envs: Envs, label: str, stack: int = 1, sample: bool = False) -> Controller:
    """`source` is an agent, `RANDOM` or a user's code. Messages call it `label`.

    `stack` is the number of frames that `env.frame_stack` has put in each of the envs' observations.
    """
    if isinstance(source, str):
        return RandomController(envs)
    if not isinstance(source, Agent):
        return CodeController(source, envs, label, stack, sample)
    depth = source.cfg.env.stacked_frames
    if depth not in (1, stack):
        raise UserError(f"{label} reads a stack of {depth} frames. Set env.frame_stack={depth}.")
    spec = source.spec.stacked(stack) if depth < stack else source.spec
    spec = spec.as_needed_in(envs.spec)
    if differences := spec.differences(envs.spec, action_bounds=not source.trained_without_env):
        raise UserError(f"{label} was trained on other spaces than this env's. {' '.join(differences)}")
    return AgentController(source, envs, sample, latest_frame=depth < stack)


class RandomController(Controller):
    def act(self, observation: np.ndarray) -> np.ndarray:
        return self.envs.spec.random_actions(torch.from_numpy(observation)).numpy()


class CodeController(Controller):
    """A function, a class, an object or a model with `predict`, called on one env's observation at a time."""

    def __init__(self, source: Any, envs: Envs, label: str, stack: int, sample: bool) -> None:
        super().__init__(envs)
        if envs.spec.action.agents:
            raise UserError(f"{label} acts for one agent, but this env has several. Give a trained policy.")
        self.label = label
        self.sample = sample
        # A model that was trained on these stacks gets them whole.
        own_shape = getattr(getattr(source, "observation_space", None), "shape", None)
        self.latest_frame = stack > 1 and own_shape != envs.spec.observation.parts[0].shape
        self.source = source
        # An object with `reset` has a state, so each env needs its own.
        self.needs_copies = _reset_of(source) is not None and not inspect.isclass(source)
        self.copies = [self._copy() for _ in range(envs.count)] if self.needs_copies else []
        self.has_state = self.needs_copies or inspect.isclass(source)
        self.may_hide_state = envs.count > 1 and not (self.has_state or _predict_of(source))
        # A relay repeats its answer to one observation, so only its attributes show that it has a state.
        self.attributes = _small_attributes(source) if self.may_hide_state else {}
        # For each env: what acts in its running episode, and the observations that have shaped its state.
        self.players: list[Callable | None] = [None] * envs.count
        self.histories: list[list[np.ndarray]] = [[] for _ in range(envs.count)]

    def act(self, observation: np.ndarray) -> np.ndarray:
        idle = self.envs.idle
        rows = list(range(self.envs.count)) if idle is None else np.flatnonzero(~idle).tolist()
        if self.may_hide_state and rows:
            self._ask_twice(observation[rows[:1]], rows[0])
        actions = self.envs.spec.action.zeros(self.envs.count)
        if rows:
            actions[rows] = self._act_in(rows, observation[rows])
        if self.attributes and self.attributes != _small_attributes(self.source):
            self._warn_of_shared_state("changes its own attributes as it acts")
        return actions

    def observe(self, reward: np.ndarray, done: np.ndarray) -> None:
        for row in np.flatnonzero(done):
            self.players[row] = None
            self.histories[row] = []

    def state_dict(self) -> dict[str, Any]:
        return {"histories": [torch.from_numpy(np.array(history)) for history in self.histories]}

    def restore(self, state: dict[str, Any]) -> None:
        """A user's object is never stored. It sees its episode again instead."""
        self.restart()
        with PrivateRandomness().active(seed=0):
            for row, history in enumerate(state["histories"]):
                for observation in history:
                    self._act_in([row], observation.numpy(force=True)[None])
                if len(history) and not self._has_room(row, self.histories[row][0]):
                    tqdm.write(f"This resume is not exact: {self.label} has lost a part of its episode.")

    def _act_in(self, rows: list[int], encoded: np.ndarray) -> np.ndarray:
        spec = self.envs.spec
        legal = spec.observation.legal_actions(encoded)
        observations = spec.observation.decode(encoded, self.latest_frame)
        values = np.empty((len(rows), spec.action.size))
        for place, row in enumerate(rows):
            try:
                player = self.players[row] = self.players[row] or self._new_player(row)
                action = player(observations[place], None if legal is None else legal[place].copy())
            except Exception as error:
                raise self._failure(error) from error
            values[place] = self._values_of(action)  # At once, as it may reuse the array.
            if self.has_state and self._has_room(row, encoded[place]):
                self.histories[row].append(encoded[place].copy())
        return self._checked(values, legal)

    def _has_room(self, row: int, observation: np.ndarray) -> bool:
        return len(self.histories[row]) * observation.nbytes * self.envs.count < LONGEST_HISTORY

    def _new_player(self, row: int) -> Callable:
        """A function of the observation and the mask, for one episode."""
        player = self.source
        if inspect.isclass(player):
            player = player()
        elif self.needs_copies:
            player = self.copies[row]
        if reset := _reset_of(player):
            reset()
        if predict := _predict_of(player):
            return self._predictor(predict)
        if self.envs.spec.observation.mask is not None and "action_mask" in _parameters(player):
            return lambda observation, mask: player(observation, action_mask=mask)
        return lambda observation, mask: player(observation)

    def _predictor(self, predict: Callable) -> Callable:
        """Stable-Baselines3's `predict`, with the arguments that its recurrent and masked models add."""
        names = _parameters(predict)
        given = {"deterministic": not self.sample, "state": None, "episode_start": np.ones(1, bool)}

        def player(observation: Any, mask: np.ndarray | None) -> Any:
            given["action_masks"] = mask
            result = predict(observation, **{name: given[name] for name in given.keys() & names})
            if not (isinstance(result, tuple) and len(result) == 2):
                raise TypeError(f"predict must return (action, state), but it returned {result!r:.60}")
            given.update(state=result[1], episode_start=np.zeros(1, bool))
            self.has_state |= result[1] is not None
            return result[0]

        return player

    def _copy(self) -> Any:
        try:
            return copy.deepcopy(self.source)
        except Exception as error:
            if self.envs.count == 1:
                return self.source
            raise UserError(
                f"{self.label} has reset(), so each env needs its own copy, but copying it raised {error!r}. "
                "Give its class, which is built anew for each episode."
            ) from error

    def _ask_twice(self, observation: np.ndarray, row: int) -> None:
        self.may_hide_state = False
        answers = []
        for _ in range(2):
            with PrivateRandomness().active(seed=0):
                answers.append(self._act_in([row], observation))
        if not np.array_equal(answers[0], answers[1]):
            self._warn_of_shared_state("gave two actions for one observation")

    def _warn_of_shared_state(self, sign: str) -> None:
        self.attributes = {}
        tqdm.write(
            f"{self.label} {sign}. If it keeps a state, the envs now share that. Give a class, or an object "
            "with reset(), and each env gets its own."
        )

    def _failure(self, error: Exception) -> UserError:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if frame.filename == __file__ else f" at {frame.filename}:{frame.lineno}"
        left_out = "".join(f" {entry.describe()}." for entry in self.envs.spec.observation.left_out)
        return UserError(
            f"{self.label} raised {error!r}{where}. It must take one env's observation, and return that "
            f"env's action.{left_out}"
        )

    def _checked(self, values: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
        """The env's actions in an agent's terms."""
        spec = self.envs.spec.action
        _, _, low, high = spec.affine
        whole = np.where(spec.is_continuous, values, values.round()) if spec.counts else values
        nearest = np.minimum(np.maximum(whole, low), high)
        fits = np.isfinite(values) & (abs(values - nearest) <= ROUNDING * abs(nearest))
        if not fits.all():
            raise self._outside_space(values[fits.all(1).argmin()].tolist())
        encoded = spec.encode_values(nearest)
        if (mask := self.envs.spec.observation.mask) is not None and legal is not None:
            choices = mask.starts + encoded[:, spec.discrete_columns].astype(int)
            # Where no action is legal, the env is at fault, and its step says so.
            allowed = np.take_along_axis(legal, choices, 1).all(1) | ~mask.has_choice(legal)
            if not allowed.all():
                raise UserError(
                    f"{self.label} gave the action {spec.decode(encoded[allowed.argmin()])}, which the env's "
                    "action mask forbids. A function with a parameter named action_mask gets the legal ones."
                )
        return encoded

    def _values_of(self, action: Any) -> np.ndarray:
        if action is None:  # NumPy would read it as NaN.
            raise self._outside_space(action)
        try:
            return self.envs.spec.action.flatten(action, float)
        except (LookupError, TypeError, ValueError, RuntimeError):
            raise self._outside_space(action) from None

    def _outside_space(self, action: Any) -> UserError:
        return UserError(
            f"{self.label} gave the action {action!r:.120}, which is outside the env's action space: "
            f"{self.envs.spec.action.reading()}. Make it return that, and clip continuous values."
        )


def _owner_of(source: Any) -> Any:
    return source.__self__ if inspect.ismethod(source) else source


def _reset_of(source: Any) -> Callable | None:
    return getattr(_owner_of(source), "reset", None)


def _small_attributes(source: Any) -> dict[str, bytes]:
    """Those that are cheap to compare at every step."""
    attributes = getattr(_owner_of(source), "__dict__", {})
    kinds = int | float | str | np.generic | np.ndarray | None
    arrays = {name: np.asarray(value) for name, value in attributes.items() if isinstance(value, kinds)}
    return {name: array.tobytes() for name, array in arrays.items() if array.size <= 100}


def _predict_of(source: Any) -> Callable | None:
    """A model's. A controller that can be called may have a `predict` for other things, as MPC does."""
    if inspect.ismethod(source):
        return source if source.__name__ == "predict" else None
    predict = getattr(source, "predict", None)
    return predict if predict and (not callable(source) or "deterministic" in _parameters(predict)) else None


def _parameters(function: Callable) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return set()
