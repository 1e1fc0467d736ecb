"""Target networks: copies that follow a trained network slowly."""

import copy
import functools
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def frozen_copy(network: Module) -> Module:
    """A target network. It takes no gradients, and stays in eval mode whatever mode its agent is in."""
    target = copy.deepcopy(network)
    target.requires_grad_(False)
    target.eval()
    target.train = functools.partial(_keep_mode, target)  # type: ignore[method-assign]
    return target


def _keep_mode(target: Module, mode: bool = True) -> Module:
    return target


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, polyak: float, when: Tensor | None = None) -> None:
    """target <- polyak * target + (1 - polyak) * source, always or if the flag `when` is true.

    Buffers, such as batch norm's statistics, move too. A buffer of integers is copied.
    """
    weight = 1 - polyak if when is None else when * (1.0 - polyak)
    for old_parameter, new_parameter in zip(target.parameters(), source.parameters(), strict=True):
        old_parameter.lerp_(new_parameter, weight)
    for old, new in zip(target.buffers(), source.buffers(), strict=True):
        moved = new
        if old.is_floating_point():
            # An infinite value, such as a space's bound, would average to NaN.
            moved = torch.where(old.isfinite(), old.lerp(new, 1 - polyak), new)
        old.copy_(moved if when is None else torch.where(when, moved, old))
