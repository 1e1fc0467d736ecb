"""How the agents that learn action values choose actions."""

from typing import Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from sotarl.common.config import Fraction, Section
from sotarl.common.spec import Spec


class EpsilonConfig(Section):
    eps_start: Fraction = Field(description="The first chance of a random action.")
    eps_end: Fraction = Field(
        description="The last chance of a random action. A sampled policy uses this one."
    )
    annealing_frames: PositiveInt = Field(
        description="The frames over which that chance falls linearly from loss.eps_start to loss.eps_end."
    )


def scheduled_epsilon(cfg: EpsilonConfig, frames: Tensor) -> Tensor:
    progress = (frames / cfg.annealing_frames).clamp(max=1)
    return cfg.eps_start + (cfg.eps_end - cfg.eps_start) * progress


def epsilon_after_pretraining(config: dict[str, Any]) -> dict[str, Any]:
    """A policy that has learnt already needs few random actions."""
    if "eps_end" not in config["loss"]:  # An offline script has no epsilon.
        return {}
    return {"loss.eps_start": config["loss"]["eps_end"]}


def best_legal_action(spec: Spec, observation: Tensor, q: Tensor) -> Tensor:
    """[B, 1], given the value `q` [B, actions] of each action."""
    legal = spec.observation.legal_actions(observation)
    return (q if legal is None else torch.where(legal, q, -torch.inf)).argmax(-1, keepdim=True)


def sometimes_random(spec: Spec, observation: Tensor, action: Tensor, epsilon: Tensor | float) -> Tensor:
    """Replaces each row of `action` by a random legal one, with the chance `epsilon`."""
    coin, choice = torch.rand(2, len(observation), 1, device=observation.device)
    if spec.observation.mask is None:
        random_action = (choice * spec.action.counts[0]).long()
    else:
        random_action = spec.random_actions(observation)
    return torch.where(coin < epsilon, random_action, action)
