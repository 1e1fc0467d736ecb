"""DreamerV3's networks: each hidden layer, dense or convolutional, has a norm before its activation."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.config import NetworkConfig
from sotarl.common.nn.convolutions import count_features, run_stack
from sotarl.common.nn.initialization import adjustable_modules
from sotarl.common.nn.layers import Head, LayerNorm, Linear
from sotarl.common.nn.norms import RMSNorm

RMS_NORM_EPS = 1e-4
KERNEL = 5


def fan_in_init(network: nn.Module) -> None:
    """Weights with a variance of 1 over their unit's inputs, so that signals keep their size."""
    for layer in adjustable_modules(network):
        if isinstance(layer, Linear) and not isinstance(layer, ScaledHead):
            _start(layer, layer.weight.shape[-2])
        elif isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            _start(layer, layer.in_channels * math.prod(layer.kernel_size))


def _start(layer: Any, inputs: int, scale: float = 1.0) -> None:
    bound = scale * math.sqrt(3 / inputs)
    nn.init.uniform_(layer.weight, -bound, bound)
    nn.init.zeros_(layer.bias)


def make_norm(size: int, cfg: NetworkConfig) -> nn.Module:
    return LayerNorm([size]) if cfg.layer_norm else RMSNorm((size,), RMS_NORM_EPS)


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, cfg: NetworkConfig) -> None:
        super().__init__()
        self.linear = Linear(inputs, outputs)
        self.norm = make_norm(outputs, cfg)
        self.activation = getattr(functional, cfg.activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.linear(x)))


def dense_layers(inputs: int, widths: Sequence[int], cfg: NetworkConfig) -> nn.Sequential:
    return nn.Sequential(*(Dense(*sizes, cfg) for sizes in itertools.pairwise([inputs, *widths])))


class ScaledHead(Head):
    """A last layer whose first weights are `scale` times the usual ones."""

    def __init__(self, inputs: int, outputs: int, scale: float) -> None:
        self.scale = scale
        super().__init__(inputs, outputs)

    def reset_parameters(self) -> None:
        _start(self, len(self.weight), self.scale)


def normed_mlp(
    inputs: int, widths: Sequence[int], outputs: int, cfg: NetworkConfig, head_scale: float = 1.0
) -> nn.Sequential:
    return dense_layers(inputs, widths, cfg).append(ScaledHead(widths[-1], outputs, head_scale))


class BlockLinear(Linear):
    """A block-diagonal layer: [B, inputs] to [B, blocks, outputs / blocks]."""

    def __init__(self, inputs: int, outputs: int, blocks: int) -> None:
        super().__init__(inputs // blocks, outputs // blocks, blocks)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x.unflatten(1, self.weight.shape[:2]).transpose(0, 1)).transpose(0, 1)


class ChannelActivation(nn.Module):
    """A norm over each pixel's channels, and then the activation."""

    def __init__(self, channels: int, cfg: NetworkConfig) -> None:
        super().__init__()
        self.norm = make_norm(channels, cfg)
        self.activation = getattr(functional, cfg.activation)

    def forward(self, images: Tensor) -> Tensor:
        return self.activation(self.norm(images.movedim(1, -1))).movedim(-1, 1)


class NormedImageEncoder(nn.Module):
    """Each layer halves the image, rounding up, so any size fits."""

    encoder_name = "cnn"

    def __init__(self, shape: Sequence[int], cfg: NetworkConfig) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise([shape[0], *cfg.conv_channels]):
            self.layers.append(nn.Conv2d(inputs, outputs, KERNEL, 2, KERNEL // 2))
            self.layers.append(ChannelActivation(outputs, cfg))
        self.size = count_features(self.layers, shape)

    def forward(self, images: Tensor) -> Tensor:
        return run_stack(self.layers, images)


class NormedImageDecoder(nn.Module):
    """Mirrors the encoder. A dense layer of `width` units makes the smallest image."""

    def __init__(self, inputs: int, width: int, shape: Sequence[int], cfg: NetworkConfig) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        # The layers are added from the last to the first, as each size follows from the one after it.
        size = list(shape[1:])
        for outputs, channels in itertools.pairwise([shape[0], *cfg.conv_channels]):
            extra = (1 - size[0] % 2, 1 - size[1] % 2)
            size = [math.ceil(side / 2) for side in size]
            self.layers.insert(0, nn.ConvTranspose2d(channels, outputs, KERNEL, 2, KERNEL // 2, extra))
            self.layers.insert(0, ChannelActivation(channels, cfg))
        self.seed_shape = (*size, cfg.conv_channels[-1])
        self.seed = nn.Sequential(Dense(inputs, width, cfg), Linear(width, math.prod(self.seed_shape)))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(self.seed(features).unflatten(1, self.seed_shape).movedim(-1, 1))
