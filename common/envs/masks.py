"""Finds an env's mask of legal actions, and checks actions against it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sotarl.common.errors import UserError
from sotarl.common.spec import Spec
from sotarl.common.spec.masks import MASK_KEY


def find_mask(
    env: Any, info: Mapping[str, Any], spec: Spec, terminated: bool = False, done: bool = False
) -> Any:
    """The mask that goes with the env's latest observation. None if the observation itself holds it."""
    mask = spec.observation.mask
    if mask is None or mask.parts:
        return None
    if MASK_KEY in info:
        return info[MASK_KEY]
    if not terminated and env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    if terminated or done:  # No action follows this observation.
        return np.ones(mask.size, bool)
    if spec.action.agents:
        raise no_mask(f"info['{MASK_KEY}'], for every agent in env.agents")
    raise no_mask(f"a Gymnasium env's info['{MASK_KEY}'] from reset() and step(), or its action_masks()")


def with_mask_in_observation(spec: Spec, wanted: bool) -> Spec:
    """For envs that have no other place for a mask."""
    if not wanted:
        return spec
    spec = spec.masked()
    if spec.observation.mask is None or not spec.observation.mask.parts:
        raise no_mask()
    return spec


def no_mask(other_places: str | None = None) -> UserError:
    places = f", or in {other_places}" if other_places else ""
    return UserError(
        f"env.action_mask=true, but the env gave no mask. Give one in the observation's '{MASK_KEY}'{places}."
    )


def no_legal_action(where: str) -> UserError:
    return UserError(
        f"The action mask leaves no legal action {where}. Make the env end the episode there, or allow an "
        "action that does nothing."
    )


def illegal_action(where: str) -> UserError:
    return UserError(
        f"The agent chose an illegal action {where}. Its acting must keep to "
        "self.spec.observation.legal_actions(observation)."
    )


def check_legal(
    spec: Spec, observation: np.ndarray, actions: np.ndarray, ignored: np.ndarray | None, where: str
) -> None:
    """For encoded observations with a mask. The env takes no action in the `ignored` rows."""
    mask = spec.observation.mask
    assert mask is not None
    legal = spec.observation.legal_actions(observation)
    if ignored is not None:
        legal = legal | ignored[:, None]
    if np.take_along_axis(legal, mask.starts + actions, 1).all():
        return
    raise illegal_action(where) if mask.has_choice(legal).all() else no_legal_action(where)
