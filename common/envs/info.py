"""Takes numbers out of an env's `info`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sotarl.common.envs.base import EnvOptions
from sotarl.common.envs.contract import as_number
from sotarl.common.errors import UserError, did_you_mean

SUCCESS_KEYS = ("is_success", "success")


def wanted_info(options: EnvOptions) -> tuple[str, ...]:
    return (*SUCCESS_KEYS, *options.info_keys, *options.extras)


def read_episode_info(info: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, float]:
    """Those of `keys` that an episode's last info has, and `success`."""
    numbers = {}
    for key in keys:
        if key not in info:
            continue
        number = as_number(info[key])
        if number is None:
            raise UserError(
                f"logger.info_keys names '{key}', but info['{key}'] is {info[key]!r:.60}, which is not one "
                "number. Make it a number, or remove it from logger.info_keys."
            )
        numbers[key] = number
    for key in SUCCESS_KEYS:
        success = as_number(info.get(key))  # Nobody asked for it, so another kind of value is no error.
        if success is not None:
            numbers.setdefault("success", success)
    return numbers


def read_extras(
    infos: Sequence[Mapping[str, Any]], shapes: dict[str, tuple[int, ...]]
) -> dict[str, np.ndarray]:
    """Each named entry of one step's infos, as float32 [envs, *shape]."""
    return {
        name: np.array([_read_extra(info, name, shape) for info in infos], np.float32)
        for name, shape in shapes.items()
    }


def _read_extra(info: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in info:
        raise UserError(
            f"The algorithm needs info['{name}'] at every step, but the env's info lacks it."
            f"{did_you_mean(name, map(str, info))} Make step() return it, or remove it from env_extras or "
            "replay_buffer.her_info."
        )
    value = info[name]
    if type(value) is np.ndarray and value.shape == shape and value.dtype.kind in "biuf":
        return value
    value = np.asarray(info[name], object if isinstance(info[name], list | tuple) else None)
    # Axes of length 1 may be added or left out.
    fits = value.squeeze().shape == tuple(length for length in shape if length != 1)
    try:
        if fits and info[name] is not None and value.dtype.kind not in "US":
            return value.astype(np.float32).reshape(shape)
    except (TypeError, ValueError):
        pass
    raise UserError(
        f"The algorithm needs info['{name}'] as numbers of shape {tuple(shape)}, but it is "
        f"{info[name]!r:.60}. Change the env, or the shape in env_extras or replay_buffer.her_info."
    )
