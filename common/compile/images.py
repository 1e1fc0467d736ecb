"""Faster forms, for a CPU, of the operations on images. Inductor cannot see into the ones defined here."""

import ctypes
import math
from typing import Any

import torch
from torch import Tensor

from sotarl.common.compile.private.image_kernels import load_kernel

LANES = {"AVX2": 8, "AVX512": 16}  # floats in a vector
SMALLEST_IMAGE_BYTES = 1024
# These count multiplications.
LARGEST_PATCH_PRODUCT = 2**22
COST_OF_A_TRANSFORMED_NUMBER = 20
# oneDNN's time for one of its multiplications, measured in ours.
THEIR_COSTS = {"forward": 1.3, "backward": 2.2}
MOST_TRANSFORMED_WEIGHTS = 2**21  # More would not stay in the cache.


def _outputs(name: str, sizes: list[int], inputs: list[Tensor], shapes: list[int], *_: Any) -> list[Tensor]:
    return [inputs[0].new_empty(shapes[i : i + 4], dtype=torch.float32) for i in range(0, len(shapes), 4)]


def _call(name: str, sizes: list[int], inputs: list[Tensor], shapes: list[int], numbers: list[int]) -> Any:
    """Each input and output is contiguous, has four axes, and is passed as the kernel's `Images`."""
    outputs = _outputs(name, sizes, inputs, shapes)
    images = [(ctypes.c_long * 7)(x.data_ptr(), *x.shape, 1, 0) for x in (*inputs, *outputs)]
    load_kernel(name, *sizes)(*images, *numbers)
    return outputs


# `custom_op` would add checks that double the time for one image.
_library = torch.library.Library("sotarl", "FRAGMENT")
_library.define("on_images(str name, int[] sizes, Tensor[] inputs, int[] shapes, int[] numbers) -> Tensor[]")
_library.impl("on_images", _call, "CPU")
torch.library.register_fake("sotarl::on_images", _outputs)
_on_images = torch.ops.sotarl.on_images.default


@torch.library.custom_op("sotarl::gather_bytes", mutates_args=())
def _gather_bytes(source: Tensor, rows: Tensor) -> Tensor:
    return source.index_select(0, rows)


_gather_bytes.register_fake(lambda source, rows: source.new_empty(len(rows), *source.shape[1:]))


def index_select(source: Tensor, dim: int, rows: Tensor) -> Tensor:
    """Inductor's CPU code handles uint8 several times more slowly than ATen."""
    are_images = math.prod(source.shape[1:]) >= SMALLEST_IMAGE_BYTES
    return _gather_bytes(source, rows) if are_images and dim == 0 and rows.dim() == 1 else NotImplemented


def convert(source: Tensor, **to: Any) -> Tensor:
    if to.get("dtype") != torch.float32 or to.get("memory_format") != torch.channels_last:
        return NotImplemented
    pixels = source.movedim(1, -1)
    # Bytes whose channels are already last are converted as one plane.
    planes = pixels.flatten(2)[:, None] if pixels.is_contiguous() else source.contiguous()
    if not load_kernel("to_float", planes.shape[1]):
        return NotImplemented
    (out,) = _on_images("to_float", [planes.shape[1]], [planes], pixels.shape, [torch.get_num_threads()])
    return out.movedim(-1, 1)


def convolution(images: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    if not _is_plain(images, weight, *geometry):
        return NotImplemented
    (stride, *_), (padding, *_), *_ = geometry
    size = [(length + 2 * padding - weight.shape[-1]) // stride + 1 for length in images.shape[2:]]
    shape = [len(images), *size, len(weight)]
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if math.prod(shape[:3]) * weight.numel() <= LARGEST_PATCH_PRODUCT:
        return (_patch_product(images, weight, stride, padding) + bias).view(shape).movedim(-1, 1)
    if not (sides := _choose_sides("forward", shape, weight, stride)):
        return NotImplemented
    one_filter = weight.permute(2, 3, 1, 0).flatten(2)[None].contiguous()
    inputs = [_channels_last(images), one_filter, bias.contiguous().view(1, 1, 1, -1)]
    (out,) = _on_images("forward", sides, inputs, shape, [stride, padding, torch.get_num_threads()])
    return out.movedim(-1, 1)


def convolution_backward(grad: Tensor, images: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *geometry, (for_images, for_weight, for_bias) = rest
    if not for_weight or not _is_plain(images, weight, *geometry):
        return NotImplemented
    (stride, *_), (padding, *_), *_ = geometry
    if not (sides := _choose_sides("backward", grad.movedim(1, -1).shape, weight, stride)):
        return NotImplemented
    inputs = [_channels_last(images), *(x.movedim(1, -1).contiguous() for x in (weight, grad))]
    width, channels, *square = weight.shape
    # Each thread has its own share of the last two gradients, so that they sum in a fixed order.
    shares = min(torch.get_num_threads(), len(images))
    shapes = [len(images) if for_images else 0, *inputs[0].shape[1:]]
    shapes += [shares, *square, channels * width, shares, 1, 1, width]
    of_images, of_weight, of_bias = _on_images("backward", sides, inputs, shapes, [stride, padding, shares])
    return (
        of_images.movedim(-1, 1) if for_images else None,
        of_weight.sum(0).view(*square, channels, width).permute(3, 2, 0, 1),
        of_bias.sum(0).flatten() if for_bias else None,
    )


def _is_plain(images: Tensor, weight: Tensor, *geometry: Any) -> bool:
    """Whether it is a square convolution in float32, with its channels last, on a CPU that we measured."""
    strides, paddings, dilations, transposed, _, groups = geometry
    return (
        torch.backends.cpu.get_cpu_capability() in LANES
        and images.dtype == torch.float32
        and images.is_contiguous(memory_format=torch.channels_last)
        and not (images.is_contiguous() or images.storage_offset() or transposed)
        and all(len(set(pair)) == 1 for pair in (weight.shape[2:], strides, paddings))
        and max(dilations) == groups == 1
        and len(weight) % 16 == 0
    )


def _channels_last(images: Tensor) -> Tensor:
    """Without `as_strided`, Inductor computes one copy for the convolution and one for its gradients."""
    return images.as_strided(images.shape, images.stride()).movedim(1, -1)


def _patch_product(images: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """On one image, as in acting, most of oneDNN's time goes on its call and on reordering the weights."""
    channels, side = weight.shape[1:3]
    lines = torch.constant_pad_nd(images.movedim(1, -1), [0, 0, *[padding] * 4]).flatten(2)
    patches = lines.unfold(1, side, stride).unfold(2, side * channels, stride * channels)
    return patches.reshape(-1, side * side * channels) @ weight.permute(2, 3, 1, 0).flatten(0, 2)


def _choose_sides(name: str, outputs: Any, weight: Tensor, stride: int) -> list[int] | None:
    """For Winograd's method, those of the fastest tile, the filter and a vector. None for oneDNN."""
    count, *size, width = outputs
    lanes = LANES[torch.backends.cpu.get_cpu_capability()]
    side = math.ceil(weight.shape[-1] / stride)
    depth = stride * math.ceil(stride * weight.shape[1] / lanes) * lanes

    def cost(tile: int) -> int:
        tiles = count * math.prod(math.ceil(length / (tile - side + 1)) for length in size)
        transformed = tiles * (depth + width) + depth * width
        return tile**2 * (tiles * depth * width + COST_OF_A_TRANSFORMED_NUMBER * transformed)

    direct = count * math.prod(size) * weight.numel()
    choices = [x for x in (4, 6) if x > side > 1 and x * x * depth * width <= MOST_TRANSFORMED_WEIGHTS]
    tile = min(choices, key=cost, default=0)
    pays = tile and direct > LARGEST_PATCH_PRODUCT and cost(tile) < THEIR_COSTS[name] * direct
    return [tile, side, lanes] if pays and load_kernel(name, tile, side, lanes) else None
