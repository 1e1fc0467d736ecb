"""The networks that actors and critics are made of."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.config import NetworkConfig
from sotarl.common.spec import ObservationSpec

Module = TypeVar("Module", bound=nn.Module)

# (kernel, stride, padding) of each convolution. DQN's stack needs an image of at least 36 x 36.
DQN_CONVOLUTIONS = ((8, 4, 0), (4, 2, 0), (3, 1, 0))
SMALL_CONVOLUTIONS = ((3, 1, 1), (3, 2, 1), (3, 2, 1))


class Linear(nn.Module):
    """A linear layer, or `ensemble` independent ones that run as one batched product."""

    def __init__(self, inputs: int, outputs: int, ensemble: int | None = None) -> None:
        super().__init__()
        members = () if ensemble is None else (ensemble,)
        self.weight = nn.Parameter(torch.empty(*members, inputs, outputs))
        self.bias = nn.Parameter(torch.empty(*members, 1, outputs))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight.shape[-2] ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor, members: Tensor | slice | None = None) -> Tensor:
        weight: Tensor = self.weight if members is None else self.weight[members]
        bias: Tensor = self.bias if members is None else self.bias[members]
        if weight.dim() == 2 and x.dim() > 2:
            return torch.addmm(bias, x.flatten(0, -2), weight).unflatten(0, x.shape[:-1])
        if weight.dim() == 2:
            return torch.addmm(bias, x, weight)
        if weight.shape[-1] == 1:  # A CPU's batched product is several times slower for one column.
            return (x * weight.mT).sum(-1, keepdim=True) + bias
        return torch.baddbmm(bias, x.expand(len(weight), -1, -1), weight)


class Head(Linear):
    """A last layer. It stays in float32 under precision=bf16, where a value near 100 has steps of 0.5."""

    def forward(self, x: Tensor, members: Tensor | slice | None = None) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return super().forward(x, members)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float(), members)


class PixelConvolution(nn.Conv2d):
    """Takes pixels in [0, 255] as if they were in [0, 1]. Scaling the weights is far less work."""

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight / 255, self.bias)


class Encoder(nn.Module):
    """Observations to feature vectors: a state as it is, an image through three convolutions."""

    def __init__(self, spec: ObservationSpec, channels: Sequence[int]) -> None:
        super().__init__()
        self.state_size = spec.state_size
        self.image_shape = spec.image_shape
        self.size = spec.state_size
        self.convolutions = nn.Sequential()
        if spec.image_shape is None:
            return
        shapes = DQN_CONVOLUTIONS if min(spec.image_shape[1:]) >= 36 else SMALL_CONVOLUTIONS
        widths = itertools.pairwise([spec.image_shape[0], *channels])
        for (inputs, outputs), shape in zip(widths, shapes, strict=True):
            kind = nn.Conv2d if self.convolutions else PixelConvolution
            self.convolutions.extend([kind(inputs, outputs, *shape), nn.ReLU()])
        self.size += self.convolutions(torch.zeros(1, *spec.image_shape)).numel()

    def forward(self, observation: Tensor) -> Tensor:
        if self.image_shape is None:
            return observation
        if not self.state_size:
            return self._image_features(observation)
        state, pixels = observation.tensor_split([self.state_size], 1)
        return torch.cat([state, self._image_features(pixels.unflatten(1, self.image_shape))], 1)

    def _image_features(self, images: Tensor) -> Tensor:
        images = images.to(torch.float32, memory_format=torch.channels_last)
        return self.convolutions(images).permute(0, 2, 3, 1).flatten(1)


class Network(nn.Module):
    """An encoder and an MLP: observations [B, ...] to [B, outputs], or [ensemble, B, outputs].

    A critic takes `action_size` more inputs, which join at layer `action_layer`. The members of an
    ensemble share the encoder and nothing else.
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
        self.encoder = Encoder(spec, cfg.conv_channels)
        self.activation = getattr(functional, cfg.activation)
        self.action_layer = action_layer
        inputs = [self.encoder.size, *cfg.hidden_sizes]
        inputs[action_layer] += action_size
        hidden = [Linear(*size, ensemble) for size in zip(inputs, cfg.hidden_sizes, strict=False)]
        self.layers: Any = nn.ModuleList([*hidden, Head(inputs[-1], outputs, ensemble)])

    def forward(
        self, observation: Tensor, action: Tensor | None = None, members: Tensor | slice | None = None
    ) -> Tensor:
        """`members` holds the indices of the ensemble members to run; all run by default."""
        return self.from_features(self.encoder(observation), action, members)

    def from_features(
        self, x: Tensor, action: Tensor | None = None, members: Tensor | slice | None = None
    ) -> Tensor:
        for index, layer in enumerate(self.layers):
            if index:
                x = self.activation(x)
            if action is not None and index == self.action_layer:
                x = torch.cat([x, action.expand(*x.shape[:-1], -1)], -1)
            x = layer(x, members)
        return x


class MLP(nn.Module):
    """Feature vectors [..., inputs] to [..., outputs]."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.activation = getattr(functional, activation)
        self.hidden = nn.ModuleList(itertools.starmap(Linear, itertools.pairwise(sizes)))
        self.head = Head(sizes[-1], outputs)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = self.activation(layer(x))
        return self.head(x)


def glorot_init(network: nn.Module) -> None:
    """As TensorFlow starts its layers."""
    for module in network.modules():
        if isinstance(module, Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(module.weight)
            nn.init.zeros_(module.bias)  # type: ignore[arg-type]


def reinitialize(module: nn.Module) -> None:
    """Gives new weights, in place, to each layer that has `reset_parameters`. Frozen layers keep theirs."""
    for child in module.children():
        reinitialize(child)
    is_frozen = any(not parameter.requires_grad for parameter in module.parameters())
    if hasattr(module, "reset_parameters") and not is_frozen:
        module.reset_parameters()


def frozen_copy(network: Module) -> Module:
    """A target network."""
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, polyak: float, when: Tensor | None = None) -> None:
    """target <- polyak * target + (1 - polyak) * source, always or if the flag `when` is true."""
    weight = 1 - polyak if when is None else when * (1.0 - polyak)
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.lerp_(new, weight)
