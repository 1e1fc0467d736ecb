"""Value estimators, with the names, arguments and results of `torchrl.objectives.value.functional`.

All tensors share one shape, by default [*batch, time, columns]. `terminated` cuts the bootstrap from the
next value, and `done` cuts the trace. Gamma and lambda are floats, or tensors that broadcast to that shape.
"""

import torch
from torch import Tensor

from sotarl.common.errors import UserError
from sotarl.common.scan import Rate, fixed_rate_return, lambda_trace

__all__ = [
    "generalized_advantage_estimate",
    "td0_advantage_estimate",
    "td0_return_estimate",
    "td1_advantage_estimate",
    "td1_return_estimate",
    "td_lambda_advantage_estimate",
    "td_lambda_return_estimate",
]


def generalized_advantage_estimate(
    gamma: Rate,
    lmbda: Rate,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    *,
    time_dim: int = -2,
) -> tuple[Tensor, Tensor]:
    """The advantage of Schulman et al. (2016) and the value target, which is advantage + state_value."""
    terminated = done if terminated is None else terminated
    _check_shapes(reward, state_value=state_value, next_state_value=next_state_value)
    _check_flags(reward, done=done, terminated=terminated)
    dim = _time_axis(reward, time_dim)
    precise_reward = _in_summing_dtype(reward, next_state_value)
    advantage = lambda_trace(
        _prepared_rate("gamma", gamma, precise_reward),
        _prepared_rate("lmbda", lmbda, precise_reward),
        _cast(state_value, precise_reward.dtype),
        _cast(next_state_value, precise_reward.dtype),
        precise_reward,
        done,
        terminated,
        dim,
    )
    advantage = _cast(advantage, next_state_value.dtype)
    return advantage, advantage + state_value


def td0_return_estimate(
    gamma: Rate,
    next_state_value: Tensor,
    reward: Tensor,
    terminated: Tensor | None = None,
    *,
    done: Tensor | None = None,
) -> Tensor:
    """The one-step return. `done` is used only if `terminated` is not given."""
    terminated = done if terminated is None else terminated
    if terminated is None:
        raise UserError("td0_return_estimate cannot tell where episodes end. Pass terminated.")
    _check_shapes(reward, next_state_value=next_state_value)
    _check_flags(reward, terminated=terminated)
    _check_rate("gamma", gamma, reward)
    return reward + gamma * torch.where(terminated, 0, next_state_value)


def td0_advantage_estimate(
    gamma: Rate,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
) -> Tensor:
    """The one-step return minus `state_value`."""
    _check_shapes(reward, state_value=state_value)
    return td0_return_estimate(gamma, next_state_value, reward, terminated, done=done) - state_value


def td1_return_estimate(
    gamma: Rate,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    *,
    time_dim: int = -2,
) -> Tensor:
    """The discounted sum of rewards, bootstrapped where an episode is truncated or the batch ends."""
    if terminated is not None:
        _check_flags(reward, done=done, terminated=terminated)
        done = done | terminated
    return td_lambda_return_estimate(
        gamma, 1.0, next_state_value, reward, done, terminated, rolling_gamma, time_dim=time_dim
    )


def td1_advantage_estimate(
    gamma: Rate,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    time_dim: int = -2,
) -> Tensor:
    """The TD(1) return minus `state_value`."""
    _check_shapes(reward, state_value=state_value)
    returns = td1_return_estimate(
        gamma, next_state_value, reward, done, terminated, rolling_gamma, time_dim=time_dim
    )
    return returns - state_value


def td_lambda_return_estimate(
    gamma: Rate,
    lmbda: Rate,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    *,
    time_dim: int = -2,
) -> Tensor:
    """The lambda-return. With `rolling_gamma=False`, a step's own rates apply to its whole future."""
    terminated = done if terminated is None else terminated
    _check_shapes(reward, next_state_value=next_state_value)
    _check_flags(reward, done=done, terminated=terminated)
    dim = _time_axis(reward, time_dim)
    precise_reward = _in_summing_dtype(reward, next_state_value)
    gamma = _prepared_rate("gamma", gamma, precise_reward)
    lmbda = _prepared_rate("lmbda", lmbda, precise_reward)
    next_value = _cast(next_state_value, precise_reward.dtype)
    rates_vary = any(isinstance(rate, Tensor) and rate.numel() > 1 for rate in (gamma, lmbda))
    if rolling_gamma is None or rolling_gamma or not rates_vary:
        returns = lambda_trace(gamma, lmbda, None, next_value, precise_reward, done, terminated, dim)
    else:
        returns = fixed_rate_return(gamma, lmbda, next_value, precise_reward, done, terminated, dim)
    return _cast(returns, next_state_value.dtype)


def td_lambda_advantage_estimate(
    gamma: Rate,
    lmbda: Rate,
    state_value: Tensor,
    next_state_value: Tensor,
    reward: Tensor,
    done: Tensor,
    terminated: Tensor | None = None,
    rolling_gamma: bool | None = None,
    time_dim: int = -2,
) -> Tensor:
    """The lambda-return minus `state_value`."""
    _check_shapes(reward, state_value=state_value)
    returns = td_lambda_return_estimate(
        gamma, lmbda, next_state_value, reward, done, terminated, rolling_gamma, time_dim=time_dim
    )
    return returns - state_value


def _check_shapes(reward: Tensor, **others: Tensor) -> None:
    for name, other in others.items():
        if other.shape != reward.shape:
            raise UserError(
                f"{name} has shape {list(other.shape)} but reward has shape {list(reward.shape)}. "
                "Give values, rewards and flags one shape, such as [batch, time, 1]."
            )


def _check_flags(reward: Tensor, **flags: Tensor) -> None:
    _check_shapes(reward, **flags)
    for name, flag in flags.items():
        if flag.dtype != torch.bool:
            raise UserError(f"{name} has dtype {flag.dtype} but must be boolean. Pass {name}.bool().")


def _check_rate(name: str, rate: Rate, reward: Tensor) -> None:
    if not isinstance(rate, Tensor) or rate.ndim == 0:
        return
    sizes = zip(rate.shape[::-1], reward.shape[::-1], strict=False)
    if rate.ndim > reward.ndim or any(own != 1 and own != wanted for own, wanted in sizes):
        raise UserError(
            f"{name} has shape {list(rate.shape)}, which does not broadcast to reward's "
            f"{list(reward.shape)}. Pass a float, or a tensor shaped like reward."
        )


def _time_axis(reward: Tensor, time_dim: int) -> int:
    if not -reward.ndim <= time_dim < reward.ndim:
        raise UserError(
            f"time_dim={time_dim} is not a dimension of shape {list(reward.shape)}. "
            "Pass [*batch, time, 1] tensors, or set time_dim."
        )
    return time_dim % reward.ndim


def _in_summing_dtype(reward: Tensor, next_value: Tensor) -> Tensor:
    """The reward as float32 or float64. Half precision would lose a long episode's small terms."""
    if not next_value.is_floating_point():
        raise UserError(f"next_state_value has dtype {next_value.dtype}. Pass next_state_value.float().")
    needs_double = torch.float64 in (reward.dtype, next_value.dtype)
    return _cast(reward, torch.float64 if needs_double else torch.float32)


def _prepared_rate(name: str, rate: Rate, reward: Tensor) -> Rate:
    """Checked, and with the reward's dtype and device."""
    _check_rate(name, rate, reward)
    if not isinstance(rate, Tensor):
        return rate
    # A 0-d tensor on the CPU combines with GPU tensors as it is; copying it over would wait for the GPU.
    return rate.to(reward.dtype) if rate.ndim == 0 and rate.is_cpu else rate.to(reward)


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)
