"""Stacks of convolutions over images [B, C, H, W]."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sotarl.common.nn.layers import LayerNorm

# The (kernel, stride, padding) of each convolution.
DQN_CONVOLUTIONS = ((8, 4, 0), (4, 2, 0), (3, 1, 0))
SMALLEST_DQN_IMAGE = 36
SAME_SIZE = (3, 1, 1)
HALF_SIZE = (3, 2, 1)
UNPADDED = (3, 1, 0)
# Of the power iteration in spectral normalisation.
FIRST_ITERATIONS = 15


class StackOptions(NamedTuple):
    """Where an algorithm's convolutions differ. Its `network` section gives these as `stack_options`."""

    # Before each ReLU, over the channels.
    layer_norm: bool = False
    # Whether `network.encoder=auto` passes images through Impala's network.
    impala: bool = False
    # These two are for that network only.
    spectral_norm: bool = False
    last_pool: bool = False


PLAIN = StackOptions()


class ChannelNorm(LayerNorm):
    """Layer norm over the channels of each pixel."""

    def forward(self, x: Tensor, members: object = None) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


def _activation(channels: int, options: StackOptions) -> nn.Module:
    return nn.Sequential(ChannelNorm([channels]), nn.ReLU()) if options.layer_norm else nn.ReLU()


class PixelConvolution(nn.Conv2d):
    """Takes pixels in [0, 255] as if they were in [0, 1]. Scaling the weights is far less work."""

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight / 255, self.bias)


def plain_stack(
    shape: Sequence[int],
    channels: Sequence[int],
    options: StackOptions = PLAIN,
    first_type: type[nn.Conv2d] = nn.Conv2d,
) -> nn.Sequential:
    """DQN's three convolutions. An image that is too small for them gets 3 x 3 kernels."""
    geometries = [SAME_SIZE] + [HALF_SIZE] * (len(channels) - 1)
    if min(shape[1:]) >= SMALLEST_DQN_IMAGE and len(channels) == len(DQN_CONVOLUTIONS):
        geometries = list(DQN_CONVOLUTIONS)
    if len(channels) == 1 and min(shape[1:]) >= UNPADDED[0]:  # As in MinAtar's network.
        geometries = [UNPADDED]
    stack = nn.Sequential()
    widths = itertools.pairwise([shape[0], *channels])
    for (inputs, outputs), geometry in zip(widths, geometries, strict=True):
        layer_type = nn.Conv2d if stack else first_type
        stack.extend([layer_type(inputs, outputs, *geometry), _activation(outputs, options)])
    return stack


class ResidualBlock(nn.Module):
    # Initialisers leave it alone, as larger weights would make the sums grow from block to block.
    keeps_own_layers = True

    def __init__(self, channels: int, options: StackOptions) -> None:
        super().__init__()
        layer_type = SpectralConvolution if options.spectral_norm else nn.Conv2d
        self.before_first = _activation(channels, options)
        self.first = layer_type(channels, channels, *SAME_SIZE)
        self.before_second = _activation(channels, options)
        self.second = layer_type(channels, channels, *SAME_SIZE)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(self.before_first(x))
        return x + self.second(self.before_second(hidden))


def impala_stack(
    shape: Sequence[int], channels: Sequence[int], options: StackOptions = PLAIN
) -> nn.Sequential:
    """The residual network of Espeholt et al., 2018. Each stage halves the image."""
    stack = nn.Sequential()
    for inputs, outputs in itertools.pairwise([shape[0], *channels]):
        stack.append(nn.Conv2d(inputs, outputs, *SAME_SIZE))
        stack.append(nn.MaxPool2d(*HALF_SIZE))
        stack.extend([ResidualBlock(outputs, options), ResidualBlock(outputs, options)])
    stack.append(_activation(channels[-1], options))
    return stack.append(nn.MaxPool2d(*HALF_SIZE)) if options.last_pool else stack


def run_stack(stack: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """The stack's outputs as [B, features]. Channels go last, where a CPU is fastest."""
    images = images.to(torch.float32, memory_format=torch.channels_last)
    is_rounded_graph = images.is_cpu and torch.compiler.is_compiling() and torch.is_autocast_enabled("cpu")
    with contextlib.ExitStack() as precision:
        # A graph's float32 convolutions are faster than those in bf16, unless the CPU has AMX.
        if is_rounded_graph and not torch.cpu.get_capabilities().get("amx_bf16"):
            precision.enter_context(torch.autocast("cpu", enabled=False))
        return stack(images).permute(0, 2, 3, 1).flatten(1)


def count_features(stack: Callable[[Tensor], Tensor], shape: Sequence[int]) -> int:
    return stack(torch.zeros(1, *shape)).numel()


class SpectralConvolution(nn.Conv2d):
    """Divides its weights by their largest singular value. Each pass in train mode refines the estimate.

    Miyato et al., 2018, https://arxiv.org/abs/1802.05957. PyTorch's own spectral normalisation moves the
    weight out of the layer, where `reset_parameters` no longer reaches it.
    """

    # Of the first left singular vector.
    direction: Tensor

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.register_buffer("direction", torch.randn(self.out_channels, 1))
        for _ in range(FIRST_ITERATIONS):
            self._iterate()

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            self._iterate()
        return self._conv_forward(input, self.weight / self._right_vector().norm(), self.bias)

    def _right_vector(self) -> Tensor:
        """Its length is the singular value. Sums stay in float32 under bf16, unlike matrix products."""
        return (self.weight.flatten(1) * (self.direction / self.direction.norm())).sum(0)

    @torch.no_grad()
    def _iterate(self) -> None:
        """One step of power iteration."""
        direction = (self.weight.flatten(1) * self._right_vector()).sum(1, keepdim=True)
        self.direction.copy_(direction / direction.norm())
