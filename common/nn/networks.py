"""The network that actors and critics are made of, and the names that an algorithm builds with."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.config import NetworkConfig
from sotarl.common.nn.encoders import make_encoder
from sotarl.common.nn.initialization import add_layer_norm, glorot_init, reinitialize
from sotarl.common.nn.layers import MLP, Head, Linear, Members
from sotarl.common.nn.targets import frozen_copy, polyak_update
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
