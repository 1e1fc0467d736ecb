"""The network that actors and critics are made of, its target copy, and the names to build with."""

import copy
import functools
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.config import NetworkConfig
from sotarl.common.nn.encoders import make_encoder
from sotarl.common.nn.initialization import add_layer_norm, glorot_init, reinitialize
from sotarl.common.nn.layers import MLP, Head, Linear, Members
from sotarl.common.spec import ObservationSpec

__all__ = [
    "MLP",
    "Head",
    "Linear",
    "Network",
    "add_layer_norm",
    "frozen_copy",
    "glorot_init",
    "make_encoder",
    "polyak_update",
    "reinitialize",
]

Module = TypeVar("Module", bound=nn.Module)


class Network(nn.Module):
    """An encoder, a body and a head: observations [B, ...] to [B, outputs], or [ensemble, B, outputs].

    A critic takes `action_size` more inputs, which join at layer `action_layer`. The members of an
    ensemble share the encoder and nothing else.

    A subclass replaces a part by overriding `build_encoder`, `build_body_layer` or `build_head`.
    `layers` holds the body's layers and then the head. Each is called as `layer(x, members)`.
    """

    def __init__(
        self,
        spec: ObservationSpec,
        outputs: int,
        cfg: NetworkConfig,
        *,
        action_size: int = 0,
        action_layer: int = 0,
        ensemble: int | None = None,
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.ensemble = ensemble
        self.action_layer = action_layer
        # Follows each layer of the body.
        self.activation = getattr(functional, cfg.activation)
        self.encoder = self.build_encoder(spec)
        input_sizes = [self.encoder.size, *cfg.hidden_sizes]
        input_sizes[action_layer] += action_size
        self.layers: Any = nn.ModuleList()
        for inputs, width in zip(input_sizes[:-1], cfg.hidden_sizes, strict=True):
            self.layers.append(self.build_body_layer(inputs, width))
        self.layers.append(self.build_head(input_sizes[-1], outputs))

    def build_encoder(self, spec: ObservationSpec) -> Any:
        """A module from observations to [B, features], whose attribute `size` is the number of features."""
        return make_encoder(spec, self.cfg)

    def build_body_layer(self, inputs: int, outputs: int) -> nn.Module:
        layer = Linear(inputs, outputs, self.ensemble)
        if self.cfg.layer_norm:
            layer.add_layer_norm()
        return layer

    def build_head(self, inputs: int, outputs: int) -> nn.Module:
        return Head(inputs, outputs, self.ensemble)

    def forward(self, observation: Tensor, action: Tensor | None = None, members: Members = None) -> Tensor:
        """`members` holds the indices of the ensemble members to run. All run by default."""
        return self.from_features(self.encoder(observation), action, members)

    def from_features(self, x: Tensor, action: Tensor | None = None, members: Members = None) -> Tensor:
        for index, layer in enumerate(self.layers):
            if index > 0:
                x = self.activation(x)
            if action is not None and index == self.action_layer:
                x = torch.cat([x, action.expand(*x.shape[:-1], -1)], -1)
            x = layer(x, members)
        return x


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
