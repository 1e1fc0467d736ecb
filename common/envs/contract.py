"""Checks that a single env follows Gymnasium's API: as it is built, and on its first reset and step.

The checks only look at calls that the run makes anyway, so a robot moves no more than it would.
"""

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils import passive_env_checker

from sotarl.common.envs.base import Backend
from sotarl.common.envs.info import COST_KEY, as_number
from sotarl.common.envs.spaces import leaf_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec.paths import path_name, value_at

# What `gymnasium.make` puts around every env.
STANDARD_WRAPPERS = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit)
STEP_RESULT = "(observation, reward, terminated, truncated, info)"


class Check(gymnasium.Wrapper):
    """Checks each reset and step, and gives Safety-Gymnasium's six values of a step as Gymnasium's five."""

    gave_six_values = False

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """This wrapper changes nothing about the task, so datasets do not record it."""
        return self.env.spec

    def reset(self, **kwargs: Any) -> Any:
        try:
            inspect.signature(self.env.reset).bind(**kwargs)
        except TypeError as error:
            raise UserError(
                f"The env's reset() has other arguments than Gymnasium's ({error}), as in the old Gym API. "
                "Define it as reset(self, *, seed=None, options=None)."
            ) from None
        result = self.env.reset(**kwargs)
        check_reset_result(result)
        self._check_entries(result[0])
        return result

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if isinstance(result, tuple | list) and len(result) == 6 and isinstance(result[5], Mapping):
            observation, reward, cost, terminated, truncated, info = result
            result = observation, reward, terminated, truncated, {**info, COST_KEY: cost}
            self.gave_six_values = True
        check_step_result(result)
        self._check_entries(result[0])
        return result

    def _check_entries(self, observation: Any) -> None:
        """Shapes are checked later, after the wrappers, which may mend them."""
        for path, _ in leaf_spaces(self.observation_space):
            try:
                value_at(observation, path)
            except (LookupError, TypeError):
                raise UserError(
                    f"{path_name('observation', path)} is missing, but the env's observation_space has it. "
                    "Return it from reset() and step(), or remove it from the space."
                ) from None


class CheckedEnv(Check):
    """Only its first reset and step are checked: also under Gymnasium's wrappers, which would fail first."""

    def reset(self, **kwargs: Any) -> Any:
        with self._checks_under(STANDARD_WRAPPERS, "reset"):
            return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        # These unpack five values. Safety-Gymnasium's subclasses of them unpack six.
        with self._checks_under((wrappers.TimeLimit, wrappers.PassiveEnvChecker), "step"):
            return self.env.step(action)

    @contextlib.contextmanager
    def _checks_under(self, kinds: tuple[type, ...], method: str) -> Iterator[None]:
        layers = [layer for layer in Backend.layers_of(self) if layer is self or type(layer) in kinds]
        for layer in layers:
            layer.env = Check(layer.env)
        try:
            yield
        except (AssertionError, TypeError, ValueError) as error:
            # An env that the user made with `gymnasium.make` has Gymnasium's checker too.
            if traceback.extract_tb(error.__traceback__)[-1].filename != passive_env_checker.__file__:
                raise
            raise UserError(
                f"The env's {method}() does not fit its spaces. Change one or the other. (Gymnasium: {error})"
            ) from None
        finally:
            for layer in layers:
                if not layer.env.gave_six_values:
                    layer.env = layer.env.env
        setattr(self, method, getattr(self.env, method))  # Later calls skip this wrapper.


def is_standard(layers: list[Any]) -> bool:
    """Whether all of it is Gymnasium's code or ours, which neither draws globally nor remembers episodes."""
    for layer in layers:
        module = type(layer).__module__
        if module.startswith("sotarl.common.envs."):
            continue
        from_gymnasium = type(layer) in STANDARD_WRAPPERS or module.startswith("gymnasium.envs.")
        if not from_gymnasium or vars(layer).keys() & {"reset", "step"}:
            return False
    return True


def check_has_spaces(env: Any, name: str, prefix: str = "") -> None:
    for attribute in (f"{prefix}observation_space", f"{prefix}action_space"):
        space = getattr(env, attribute, None)
        if not isinstance(space, gymnasium.Space):
            found = "missing" if space is None else f"a {type(space).__module__}.{type(space).__name__}"
            raise UserError(
                f"The {attribute} of {name} is {found}. Set self.{attribute} in its constructor to a space "
                "from gymnasium.spaces."
            )


def read_reward(reward: Any) -> float:
    number = as_number(reward)
    if number is None:
        raise UserError(
            f"The env's reward is {reward!r:.60}, which is not one number. Make step() return a float: "
            "0.0 where there is no reward, and the sum where there are several."
        )
    return number


def check_reset_result(result: Any) -> None:
    if not isinstance(result, tuple | list) or len(result) != 2 or not isinstance(result[1], Mapping):
        raise UserError(
            f"The env's reset() returned {result!r:.60}, but it must return (observation, info), where info "
            "is a dict. The old Gym API had no info: return observation, {}."
        )


def check_step_result(result: Any) -> None:
    if not isinstance(result, tuple | list):
        raise UserError(f"The env's step() returned {result!r:.60}. Make it return {STEP_RESULT}.")
    if len(result) != 5:
        old_api = ", as in the old Gym API" if len(result) == 4 else ""
        raise UserError(
            f"The env's step() returned {len(result)} values{old_api}. Make it return 5: {STEP_RESULT}. "
            "A cost goes in info['cost'], or after the reward."
        )
    _, reward, terminated, truncated, info = result
    read_reward(reward)
    if not isinstance(info, Mapping):
        raise UserError(f"The env's step() gave info={info!r:.60}. Make it a dict, which may be empty.")
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        if flag is not None and as_number(flag) not in (0, 1):
            raise UserError(
                f"The env's step() gave {name}={flag!r:.60}. Make it one bool, in the order {STEP_RESULT}."
            )
    if isinstance(reward, bool | np.bool_) and isinstance(terminated, float | np.floating):
        raise UserError(
            f"The env's step() gave reward={reward} and terminated={terminated}, which look swapped. Return "
            f"a float and then a bool, in the order {STEP_RESULT}."
        )
