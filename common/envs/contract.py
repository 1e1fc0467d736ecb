"""Checks that a single env follows Gymnasium's API: as it is built, and on its first reset and step.

The checks only look at calls that the run makes anyway, so a robot moves no more than it would.
"""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils import passive_env_checker
from gymnasium.vector import AutoresetMode

from sotarl.common.envs.base import Backend
from sotarl.common.envs.info import COST_KEY, as_number
from sotarl.common.envs.spaces import leaf_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec.paths import path_name

# What `gymnasium.make` puts around every env.
STANDARD_WRAPPERS = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit)
STEP_RESULT = "(observation, reward, terminated, truncated, info)"


class UnrecordedWrapper(gymnasium.Wrapper):
    @property
    def spec(self) -> Any:  # type: ignore[override]
        """This wrapper changes nothing about the task, so datasets do not record it."""
        return self.env.spec


class CostInInfo(UnrecordedWrapper):
    """Gives Safety-Gymnasium's six values of a step as Gymnasium's five."""

    is_needed = False

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        five = _as_five_values(result)
        self.is_needed = five is not result
        return five


class CheckedEnv(UnrecordedWrapper):
    """A Gymnasium env whose first reset and first step are checked."""

    def reset(self, **arguments: Any) -> Any:
        result = _checked_call(self.env, "reset", **arguments)
        self.reset = self.env.reset  # type: ignore[method-assign,assignment]  # Later calls skip this.
        return result

    def step(self, action: Any) -> Any:
        with _taking_six_values(self):
            result = _checked_call(self.env, "step", action)
        self.step = self.env.step  # type: ignore[method-assign]  # Later calls skip this wrapper.
        return result


def _as_five_values(result: Any) -> Any:
    if isinstance(result, tuple | list) and len(result) == 6 and isinstance(result[5], Mapping):
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, {**info, COST_KEY: cost}
    return result


@contextlib.contextmanager
def _taking_six_values(env: CheckedEnv) -> Iterator[None]:
    """Puts a `CostInInfo` under each layer that unpacks five values, and keeps those that a step needs."""
    # Safety-Gymnasium's subclasses of these unpack six.
    unpacking = (CheckedEnv, wrappers.TimeLimit, wrappers.PassiveEnvChecker)
    layers = [layer for layer in Backend.layers_of(env) if type(layer) in unpacking]
    for layer in layers:
        layer.env = CostInInfo(layer.env)
    try:
        yield
    finally:
        for layer in layers:
            if not layer.env.is_needed:
                layer.env = layer.env.env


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


def is_batch_with_device(env: Any) -> bool:
    """Whether it is a `gymnasium.Env` that steps a batch of tensors, or a wrapper of one."""
    inner = env.unwrapped if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) else None
    if not isinstance(inner, gymnasium.Env) or not hasattr(inner, "single_action_space"):
        return False
    other_modes = (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED, "NextStep", "Disabled")
    return hasattr(inner, "device") and inner.metadata.get("autoreset_mode") not in other_modes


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
    check_flags(reward, terminated, truncated)
    if not isinstance(info, Mapping):
        raise UserError(f"The env's step() gave info={info!r:.60}. Make it a dict, which may be empty.")


def check_flags(reward: Any, terminated: Any, truncated: Any) -> None:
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


def _check_entries(observation: Any, space: gymnasium.Space) -> None:
    """Shapes are checked later, after the wrappers, which may mend them."""
    for path, _ in leaf_spaces(space):
        value = observation
        try:
            for key in path:
                value = value[key]
        except (LookupError, TypeError):
            raise UserError(
                f"{path_name('observation', path)} is missing, but the env's observation_space has it. "
                "Return it from reset() and step(), or remove it from the space."
            ) from None


def _checked_call(env: gymnasium.Env, method: str, *arguments: Any, **keywords: Any) -> Any:
    """Calls `reset` or `step`."""
    try:
        with _checking_inside(env, method):
            return _call(env, method, getattr(env, method), *arguments, **keywords)
    except (AssertionError, TypeError, ValueError) as error:
        # An env that the user made with `gymnasium.make` has Gymnasium's checker too.
        if traceback.extract_tb(error.__traceback__)[-1].filename != passive_env_checker.__file__:
            raise
        raise UserError(
            f"The env's {method}() does not fit its spaces. Change one or the other. (Gymnasium: {error})"
        ) from None


def _call(env: gymnasium.Env, method: str, function: Callable, /, *arguments: Any, **keywords: Any) -> Any:
    if method == "reset":
        _check_reset_arguments(function, keywords)
        result = function(*arguments, **keywords)
        check_reset_result(result)
    else:
        result = function(*arguments, **keywords)
        check_step_result(_as_five_values(result))
    _check_entries(result[0], env.observation_space)
    return result


def _check_reset_arguments(reset: Callable, keywords: dict[str, Any]) -> None:
    try:
        inspect.signature(reset).bind(**keywords)
    except TypeError as error:
        raise UserError(
            f"The env's reset() has other arguments than Gymnasium's ({error}), as in the old Gym API. "
            "Define it as reset(self, *, seed=None, options=None)."
        ) from None


@contextlib.contextmanager
def _checking_inside(env: gymnasium.Env, method: str) -> Iterator[None]:
    """Also checks what lies under Gymnasium's own wrappers, which would fail on a wrong result first."""
    standard = [layer for layer in Backend.layers_of(env) if isinstance(layer, STANDARD_WRAPPERS)]
    if not standard or method in vars(standard[-1].env):
        yield
        return
    inner = standard[-1].env
    original = getattr(inner, method)
    checked = functools.partial(_call, inner, method, original)
    setattr(inner, method, functools.update_wrapper(checked, original))  # Gymnasium reads its signature.
    try:
        yield
    finally:
        delattr(inner, method)
