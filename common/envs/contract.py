"""Checks that an env follows Gymnasium's API: as it is built, and on its first reset and step.

The checks only look at calls that the run makes anyway, so a robot moves no more than it would.
"""

import contextlib
import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.utils import passive_env_checker

from sotarl.common.envs.spaces import leaf_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec
from sotarl.common.spec.paths import path_name

# What `gymnasium.make` puts around every env.
STANDARD_WRAPPERS = (wrappers.PassiveEnvChecker, wrappers.OrderEnforcing, wrappers.TimeLimit)
STEP_RESULT = "(observation, reward, terminated, truncated, info)"


def layers(env: Any) -> list[Any]:
    """The wrappers, outermost first, and then the env itself."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        found.append(found[-1].env)
    return found


def is_envbase(env: Any) -> bool:
    torchrl_envs = sys.modules.get("torchrl.envs")  # If it is not imported, nothing is an instance.
    return torchrl_envs is not None and isinstance(env, torchrl_envs.EnvBase)


def is_vector(env: Any) -> bool:
    return isinstance(env, gymnasium.vector.VectorEnv)


def is_pettingzoo(env: Any) -> bool:
    return not isinstance(env, gymnasium.Env | type) and hasattr(env, "possible_agents")


def check_kind(env: Any, name: str, may_be_vector: bool = True) -> None:
    """`env` must be a Gymnasium env, or a TorchRL one."""
    if is_envbase(env):
        return
    if is_vector(env) and not may_be_vector:
        raise needs_vector_library(name)
    if is_pettingzoo(env):
        raise UserError(f"{name} is a PettingZoo env. Train it with mappo, and env.library=pettingzoo.")
    if not isinstance(env, gymnasium.Env) and not is_vector(env):
        raise wrong_kind_of_env(name, _describe_kind(env))
    if is_vector(env) and not (isinstance(getattr(env, "num_envs", None), Integral) and env.num_envs > 0):
        raise UserError(
            f"{name} has no num_envs. Set self.num_envs in its constructor to its number of envs."
        )
    prefix = "single_" if is_vector(env) else ""
    for attribute in (f"{prefix}observation_space", f"{prefix}action_space"):
        space = getattr(env, attribute, None)
        if not isinstance(space, gymnasium.Space):
            found = "missing" if space is None else f"a {type(space).__module__}.{type(space).__name__}"
            raise UserError(
                f"The {attribute} of {name} is {found}. Set self.{attribute} in its constructor to a space "
                "from gymnasium.spaces."
            )


def _describe_kind(env: Any) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    if hasattr(env, "num_envs"):
        return "a vector env of another API"
    if "gym" in packages:
        return "an env of the old gym package"
    return "None" if env is None else f"a {type(env).__name__}"


def wrong_kind_of_env(name: str, found: str) -> UserError:
    return UserError(
        f"{name} must be one gymnasium.Env, but it is {found}. Inherit from gymnasium.Env, or for a batch "
        "of envs from gymnasium.vector.VectorEnv, with env.library=vector. For an old gym env, use "
        "shimmy.GymV21CompatibilityV0."
    )


def needs_vector_library(name: str) -> UserError:
    return UserError(f"{name} must be one gymnasium.Env, but it is a vector env. Set env.library=vector.")


def check_same_spaces(first: Spec, other: Spec) -> None:
    if differences := first.differences(other):
        raise UserError(
            f"Two copies of the env have different spaces. {' '.join(differences)} Give every copy the same."
        )


def as_number(value: Any) -> float | None:
    """A number, or an array or tensor that holds one. None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError, RuntimeError):
        return None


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
            f"The env's step() returned {len(result)} values{old_api}. Make it return 5: {STEP_RESULT}."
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


def refuse_quiet_exit(stop: SystemExit) -> None:
    """For an env's `sys.exit()`, which would end the run as if it had finished."""
    if not stop.code:
        raise UserError(
            "The env called sys.exit(). To end an episode, return terminated or truncated from step()."
        ) from stop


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


def checked_call(env: gymnasium.Env, method: str, *arguments: Any, **keywords: Any) -> Any:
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
        check_step_result(result)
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
    standard = [layer for layer in layers(env) if isinstance(layer, STANDARD_WRAPPERS)]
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
