"""The built-in choices of `network.encoder`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sotarl.common.config import NetworkConfig
from sotarl.common.errors import UserError
from sotarl.common.nn.convolutions import (
    PLAIN,
    PixelConvolution,
    StackOptions,
    count_features,
    impala_stack,
    plain_stack,
    run_stack,
)
from sotarl.common.nn.encoder_base import Encoder
from sotarl.common.nn.parts import split_parts
from sotarl.common.spec import ObservationSpec, Part


@dataclass(frozen=True)
class SeveralObservations:
    """In place of a spec, for a network whose input is [B, count, ...]."""

    spec: ObservationSpec
    count: int


class EncodeEach(nn.Module):
    """One encoder for each of a row's observations. Their features go side by side."""

    def __init__(self, encoder: Encoder, count: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.count = count
        self.size = count * encoder.size

    def forward(self, observations: Tensor) -> Tensor:
        return self.encoder(observations.flatten(0, 1)).unflatten(0, (-1, self.count)).flatten(1)


class EncodeSome(Encoder):
    """Takes the whole observation, and gives its own encoder only the parts that are to be read."""

    def __init__(self, spec: ObservationSpec, cfg: NetworkConfig) -> None:
        own = ObservationSpec(parts=tuple(part for part in spec.parts if part.is_read))
        if cfg.encoder in ("cnn", "impala") and _can_convolve(spec) and not _can_convolve(own):
            cfg = cfg.model_copy(update={"encoder": "mlp"})  # The images are another network's.
        encoder = make_encoder(own, cfg)
        super().__init__(spec, encoder.encoder_name)
        self.encoder = encoder
        self.size = encoder.size

    def encode(self, state: Tensor | None, images: Tensor | None) -> Tensor:
        pairs = zip(self.spec.parts, split_parts(self.spec, state, images), strict=True)
        read = [(part.is_image, values) for part, values in pairs if part.is_read]
        own_state = [values for is_image, values in read if not is_image]
        own_images = [values for is_image, values in read if is_image]
        return self.encoder.encode(*(_join(*each) if each else None for each in (own_state, own_images)))


def make_encoder(spec: ObservationSpec | SeveralObservations, cfg: NetworkConfig) -> Any:
    """A new `Encoder`, as `network.encoder` says."""
    if isinstance(spec, SeveralObservations):
        return EncodeEach(make_encoder(spec.spec, cfg), spec.count)
    if not all(part.is_read for part in spec.parts):
        return EncodeSome(spec, cfg)
    options = getattr(cfg, "stack_options", PLAIN)
    if cfg.encoder == "auto" and options.impala and spec.image_shape is not None:
        return GridEncoder(spec, "impala", cfg.conv_channels, options)
    if cfg.encoder == "auto":
        return DefaultEncoder(spec, cfg.conv_channels, options)
    if cfg.encoder == "mlp":
        return FlatEncoder(spec)
    if cfg.encoder in ("cnn", "impala"):
        return GridEncoder(spec, cfg.encoder, cfg.conv_channels, options)
    from sotarl.common.nn.user_encoder import UserEncoder

    return UserEncoder(spec, cfg.encoder)


class DefaultEncoder(Encoder):
    """The state as it is, and the images through three convolutions."""

    def __init__(self, spec: ObservationSpec, channels: Sequence[int], options: StackOptions) -> None:
        super().__init__(spec, "mlp" if spec.image_shape is None else "cnn")
        self.size = spec.state_size
        self.convolutions = nn.Sequential()
        if spec.image_shape is not None:
            self.convolutions = plain_stack(spec.image_shape, channels, options, PixelConvolution)
            self.size += count_features(self.convolutions, spec.image_shape)

    def encode(self, state: Tensor | None, images: Tensor | None) -> Tensor:
        return _join(state, None if images is None else run_stack(self.convolutions, images))


class FlatEncoder(Encoder):
    """Everything as one vector, with pixels in [0, 1]."""

    def __init__(self, spec: ObservationSpec) -> None:
        super().__init__(spec, "mlp")
        self.size = sum(math.prod(part.encoded_shape) for part in spec.parts)

    def encode(self, state: Tensor | None, images: Tensor | None) -> Tensor:
        return _join(state, None if images is None else images.flatten(1) / 255)


class GridEncoder(Encoder):
    """Convolutions over the images and over each grid. The other parts join their features as they are."""

    def __init__(
        self, spec: ObservationSpec, name: str, channels: Sequence[int], options: StackOptions
    ) -> None:
        super().__init__(spec, name)
        self.grid_indices = _choose_grids(spec)
        grid_parts = [spec.parts[index] for index in self.grid_indices]
        shapes = [_as_image(part, torch.zeros(1, *part.encoded_shape)).shape[1:] for part in grid_parts]
        if spec.image_shape is not None:
            shapes.append(torch.Size(spec.image_shape))
        if not shapes:
            found = ", ".join(str(list(part.shape)) for part in spec.parts)
            raise UserError(
                f"network.encoder={name} needs an image or a grid, with two or more axes, but the "
                f"observation's shape is {found}. Use network.encoder=mlp, or env.from_pixels=true."
            )
        make_stack = impala_stack if name == "impala" else plain_stack
        self.stacks = nn.ModuleList(make_stack(shape, channels, options) for shape in shapes)
        self.size = spec.state_size - sum(part.encoded_shape[0] for part in grid_parts)
        for stack, shape in zip(self.stacks, shapes, strict=True):
            self.size += count_features(stack, shape)

    def encode(self, state: Tensor | None, images: Tensor | None) -> Tensor:
        vectors = []
        grids = []
        for index, values in enumerate(split_parts(self.spec, state, images)):
            part = self.spec.parts[index]
            if index in self.grid_indices:
                grids.append(_as_image(part, values))
            elif not part.is_image:
                vectors.append(values)
        if images is not None:
            grids.append(images / 255)
        features = [run_stack(stack, grid) for stack, grid in zip(self.stacks, grids, strict=True)]
        return _join(*vectors, *features)


def _can_convolve(spec: ObservationSpec) -> bool:
    return spec.image_shape is not None or bool(_choose_grids(spec))


def _choose_grids(spec: ObservationSpec) -> list[int]:
    """The indices of the parts of the state to convolve.

    A part with two axes may be a table of numbers. So it counts as a grid only where there is no image,
    and no grid with more axes.
    """
    candidates = [index for index, part in enumerate(spec.parts) if _could_be_grid(part)]
    with_channels = [index for index in candidates if len(spec.parts[index].shape) >= 3]
    if with_channels or spec.image_shape is not None:
        return with_channels
    return candidates


def _could_be_grid(part: Part) -> bool:
    if part.kind == "categories":
        # The one-hot codes become channels, so every cell must have as many.
        return len(part.shape) >= 2 and len(set(part.counts)) == 1
    return part.kind == "values" and part.grid is not None


def _as_image(part: Part, values: Tensor) -> Tensor:
    """A grid's flat values [B, size] as [B, C, H, W]. Axes before the last three are channels too."""
    if part.kind == "categories":
        grid = values.unflatten(1, (*part.shape, part.counts[0])).movedim(-1, 1)
    else:
        grid = values.unflatten(1, part.shape).unsqueeze(1)
    if part.channels_last:
        grid = grid.movedim(-1, -3)
    return grid.flatten(1, -3)


def _join(*features: Tensor | None) -> Tensor:
    present = [part for part in features if part is not None]
    return present[0] if len(present) == 1 else torch.cat(present, 1)
