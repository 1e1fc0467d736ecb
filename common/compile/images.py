"""Faster forms, for a CPU, of the operations on images. Inductor cannot see into the ones defined here."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sotarl.common.compile.private import winograd
from sotarl.common.compile.private.library import load_library

OPERATIONS = torch.library.Library("sotarl", "FRAGMENT")
SMALLEST_IMAGE_BYTES = 1024
# These count multiplications.
LARGEST_PATCH_PRODUCT = 2**22
COST_OF_A_TRANSFORMED_NUMBER = 20
# oneDNN's time for one of its multiplications, measured in ours.
FORWARD_COST, BACKWARD_COST = 1.3, 2.2
MOST_TRANSFORMED_WEIGHTS = 2**21  # More would not stay in the cache.

TO_FLOAT = """
#pragma GCC optimize("tree-loop-vectorize")
extern "C" void convert(const unsigned char* in, float* __restrict out, int count, int pixels, int threads) {
    constexpr long channels = %d;
    #pragma omp parallel for num_threads(threads) if (count > 1)
    for (long image = 0; image < count; image++)
        #pragma omp simd
        for (long pixel = 0; pixel < pixels; pixel++)
            for (long c = 0; c < channels; c++)
                out[(image * pixels + pixel) * channels + c] = in[(image * channels + c) * pixels + pixel];
}
"""


def index_select(source: Tensor, dim: int, rows: Tensor) -> Tensor:
    """Inductor's CPU code handles uint8 several times more slowly than ATen."""
    are_images = source.dtype == torch.uint8 and math.prod(source.shape[1:]) >= SMALLEST_IMAGE_BYTES
    return _gather_bytes(source, rows) if are_images and dim == 0 and rows.dim() == 1 else NotImplemented


def convert(source: Tensor, **to: Any) -> Tensor:
    bytes_to_floats = source.dtype == torch.uint8 and to.get("dtype") == torch.float32
    if not bytes_to_floats or to.get("memory_format") != torch.channels_last:
        return NotImplemented
    load_library(TO_FLOAT % source.shape[1])
    return _images_to_float(source)


def convolution(images: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    if not _is_plain(images, weight, *geometry):
        return NotImplemented
    (stride, *_), (padding, *_), *_ = geometry
    bias = weight.new_zeros(len(weight)) if bias is None else bias.contiguous()
    if _multiplications(images, weight, stride, padding) <= LARGEST_PATCH_PRODUCT:
        return _patch_product(images, weight, bias, stride, padding)
    if not (tile := _choose_tile(FORWARD_COST, images, weight, stride, padding)):
        return NotImplemented
    return _convolve(_stored(images), weight.permute(2, 3, 1, 0).contiguous(), bias, stride, padding, tile)


def convolution_backward(grad: Tensor, images: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *geometry, (for_images, for_weight, for_bias) = rest
    if not for_weight or not _is_plain(images, weight, *geometry):
        return NotImplemented
    (stride, *_), (padding, *_), *_ = geometry
    if not (tile := _choose_tile(BACKWARD_COST, images, weight, stride, padding)):
        return NotImplemented
    grad, weight = (x.contiguous(memory_format=torch.channels_last) for x in (grad, weight))
    # Each thread has its own share of two gradients, so that they sum in a fixed order.
    shares = min(torch.get_num_threads(), len(images))
    grads = _convolve_backward(grad, _stored(images), weight, for_images, shares, [stride, padding, tile])
    of_weight = grads[1].sum(0).permute(3, 2, 0, 1)
    return grads[0] if for_images else None, of_weight, grads[2].sum(0) if for_bias else None


def _is_plain(images: Tensor, weight: Tensor, *geometry: Any) -> bool:
    """Whether it is a square convolution in float32, with its channels last, on a CPU that we measured."""
    strides, paddings, dilations, transposed, _, groups = geometry
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX2"
        and images.dtype == torch.float32
        and images.is_contiguous(memory_format=torch.channels_last)
        and not (images.is_contiguous() or images.storage_offset() or transposed)
        and all(len(set(pair)) == 1 for pair in (weight.shape[2:], strides, paddings))
        and max(dilations) == groups == 1
        and len(weight) % 16 == 0
    )


def _patch_product(images: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
    """On one image, as in acting, most of oneDNN's time goes on its call and on reordering the weights."""
    channels, side = weight.shape[1:3]
    lines = torch.constant_pad_nd(images.movedim(1, -1), [0, 0, *[padding] * 4]).flatten(2)
    patches = lines.unfold(1, side, stride).unfold(2, side * channels, stride * channels)
    sums = patches.reshape(-1, side * side * channels) @ weight.permute(2, 3, 1, 0).flatten(0, 2)
    return (sums + bias).view(*patches.shape[:3], -1).movedim(-1, 1)


def _choose_tile(their_cost: float, images: Tensor, weight: Tensor, stride: int, padding: int) -> int | None:
    """The side of the fastest tile for Winograd's method. None where oneDNN should run."""
    width, channels, _, pixels = weight.shape
    side, depth = math.ceil(pixels / stride), stride * math.ceil(stride * channels / 8) * 8
    size = _output_size(images, pixels, stride, padding)

    def cost(tile: int) -> int:
        tiles = len(images) * math.prod(math.ceil(length / (tile - side + 1)) for length in size)
        transformed = tiles * (depth + width) + depth * width
        return tile**2 * (tiles * depth * width + COST_OF_A_TRANSFORMED_NUMBER * transformed)

    direct = _multiplications(images, weight, stride, padding)
    sides = [x for x in (4, 6) if x > side > 1 and x * x * depth * width <= MOST_TRANSFORMED_WEIGHTS]
    tile = min(sides, key=cost, default=0)
    pays = tile and direct > LARGEST_PATCH_PRODUCT and cost(tile) < their_cost * direct
    return tile if pays and load_library(winograd.source(tile, side)) else None


def _stored(x: Tensor) -> Tensor:
    """Or Inductor computes one copy for the convolution, and one for its gradients."""
    return x.as_strided(x.shape, x.stride())


def _multiplications(images: Tensor, weight: Tensor, stride: int, padding: int) -> int:
    return len(images) * math.prod(_output_size(images, weight.shape[-1], stride, padding)) * weight.numel()


def _output_size(images: Tensor, side: int, stride: int, padding: int) -> list[int]:
    return [(length + 2 * padding - side) // stride + 1 for length in images.shape[2:]]


def _empty_images(like: Tensor, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device=like.device, memory_format=torch.channels_last)


def _empty_output(images: Tensor, weight: Tensor, _: Tensor, stride: int, padding: int, tile: int) -> Tensor:
    size = _output_size(images, len(weight), stride, padding)
    return _empty_images(images, len(images), weight.shape[-1], *size)


def _empty_gradients(images: Tensor, weight: Tensor, for_images: bool, shares: int, _: Any) -> list[Tensor]:
    of_images = _empty_images(images, len(images) * for_images, *images.shape[1:])
    of_weight = weight.new_empty(shares, *weight.permute(2, 3, 1, 0).shape)
    return [of_images, of_weight, weight.new_zeros(shares, len(weight))]


def _address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def _described(images: Tensor, stride: int = 1, padding: int = 0) -> ctypes.Array:
    """As the kernel's `Images`."""
    count, channels, *size = images.shape
    return (ctypes.c_long * 7)(images.data_ptr(), count, *size, channels, stride, padding)


def _operation(fake: Callable) -> Callable[[Callable], Any]:
    """As `torch.library.custom_op`, whose checks on each call would double the time for one image."""

    def define(function: Callable) -> Any:
        name = function.__name__.removeprefix("_")
        OPERATIONS.define(name + torch.library.infer_schema(function, mutates_args=()))
        torch.library.register_fake(f"sotarl::{name}", fake)
        OPERATIONS.impl(name, function, "CPU")
        return getattr(torch.ops.sotarl, name).default

    return define


@_operation(lambda source, rows: source.new_empty(len(rows), *source.shape[1:]))
def _gather_bytes(source: Tensor, rows: Tensor) -> Tensor:
    return source.index_select(0, rows)


@_operation(lambda images: _empty_images(images, *images.shape))
def _images_to_float(images: Tensor) -> Tensor:
    count, channels, height, width = images.shape
    out = _empty_images(images, *images.shape)
    if not images.is_contiguous() or not (library := load_library(TO_FLOAT % channels)):
        return out.copy_(images)
    library.convert(_address(images), _address(out), count, height * width, torch.get_num_threads())
    return out


@_operation(_empty_output)
def _convolve(images: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int, tile: int) -> Tensor:
    """The weight is [height, width, inputs, outputs]."""
    out = _empty_output(images, weight, bias, stride, padding, tile)
    load_library(winograd.source(tile, math.ceil(len(weight) / stride))).forward(
        _described(images, stride, padding),
        _described(weight.flatten(2).movedim(2, 0)[None], stride),
        _address(bias),
        _described(out),
        torch.get_num_threads(),
    )
    return out


@_operation(lambda grad, *others: _empty_gradients(*others))
def _convolve_backward(
    grad: Tensor, images: Tensor, weight: Tensor, for_images: bool, shares: int, plan: list[int]
) -> list[Tensor]:
    stride, padding, tile = plan
    of_images, of_weight, of_bias = _empty_gradients(images, weight, for_images, shares, plan)
    load_library(winograd.source(tile, math.ceil(weight.shape[-1] / stride))).backward(
        _described(images, stride, padding),
        _described(weight, stride),
        _described(grad),
        _described(of_images, stride, padding),
        _described(of_weight.flatten(3).movedim(3, 1), stride),
        _address(of_bias),
        shares,
    )
    return [of_images, of_weight, of_bias]
