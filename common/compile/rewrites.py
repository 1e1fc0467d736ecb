"""Equivalent forms of a few operations, from which Inductor makes faster CPU code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sotarl.common.compile.numbers import KEEPS_NUMBERS
from sotarl.common.compile.private.products import TANH_DENOMINATOR, TANH_NUMERATOR, TANH_RANGE
from sotarl.common.compile.private.tracing import PART_OF_TANH, marking

aten = torch.ops.aten
LARGEST_FUSED_PRODUCT = 32_768  # multiplications
SMALLEST_BLAS_PRODUCT = 400  # Below this, for each matrix of a batch, ATen runs a scalar loop.
NARROW = 32  # columns
MOST_FUSED_COLUMNS = 4


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A product that is tiny, or has one column or term, fuses with its neighbours and saves a call."""
    if left.dtype != torch.float32:
        return NotImplemented
    rows, terms = left.shape[-2:]
    columns = right.shape[-1]
    if 1 < columns <= MOST_FUSED_COLUMNS and terms >= NARROW and left.stride(-1) == 1:
        # In the transpose, each sum runs along memory.
        transposed = right.mT
        # Inductor drops the copy of a contiguous slice, and in torch 2.11 `as_strided` then loses its offset.
        if not (transposed.is_contiguous() and transposed.storage_offset()):
            transposed = _stored(transposed.clone(memory_format=torch.contiguous_format))
        return (left.unsqueeze(-2) * transposed.unsqueeze(-3)).sum(-1)
    if terms >= NARROW and left.stride(-2) == 1 and max(rows, columns) >= NARROW and right.stride(-1) == 1:
        # A weight's gradient. Inductor's sums over the batch would wait for each addition.
        if rows >= NARROW > columns and columns % 16 != 0:
            return (right.mT @ left.mT).mT.contiguous()
        return NotImplemented
    if terms == 1 and columns >= NARROW:
        left = _stored(left * 1)  # Inductor would drop a `clone`.
    # Inductor's loop would gather each vector of a transposed matrix number by number.
    gathers = right.stride(-1) != 1 and min(max(rows, terms), columns) >= 2 * NARROW
    # Its sums wait for each addition. Over a few rows of a hidden layer, that takes longer than a call.
    waits = rows > 1 and min(terms, columns) >= 2 * NARROW
    is_tiny = left.numel() * columns <= LARGEST_FUSED_PRODUCT and not gathers and not waits
    is_too_small_for_blas = rows * terms * columns < SMALLEST_BLAS_PRODUCT
    is_small_row = rows == 1 and terms * columns <= LARGEST_FUSED_PRODUCT
    if is_tiny or is_too_small_for_blas or is_small_row or 1 in (terms, columns):
        return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
    has_few_odd_columns = columns < NARROW and columns % 16 != 0
    if has_few_odd_columns and min(rows, terms) >= 2 * NARROW:
        # BLAS is several times slower on a few odd columns than on a few odd rows.
        return (right.mT @ left.mT).mT.contiguous()
    return NotImplemented


def _product_then_bias(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    """BLAS copies the bias into its output first. Added afterwards, it fuses with the activation."""
    if scales:
        return NotImplemented
    return left @ right + bias


def _tanh(x: Tensor) -> Tensor:
    """A ratio of polynomials is many times faster. Its error is under 4e-7, which suits a hidden layer."""
    is_layer = x.dtype == torch.float32 and x.dim() > 1 and x.shape[-1] >= NARROW
    if not is_layer:
        return NotImplemented
    with marking(KEEPS_NUMBERS), marking(PART_OF_TANH):
        x = x.clamp(-TANH_RANGE, TANH_RANGE)
        square = x * x
        ratio = x * _polynomial(TANH_NUMERATOR, square) / _polynomial(TANH_DENOMINATOR, square)
    return _stored(ratio)


def _stored(x: Tensor) -> Tensor:
    """Makes Inductor keep a new tensor in memory, where it would compute it again for each use."""
    return x.as_strided(x.shape, x.stride())


def _polynomial(coefficients: tuple[float, ...], x: Tensor) -> Tensor:
    """The highest power's coefficient comes first."""
    value = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        value = value * x + coefficient
    return value


def _of_images(name: str) -> Callable:
    """A rewrite from images.py, which a run without images never imports."""

    def rewrite(source: Tensor, *arguments: Any, **options: Any) -> Any:
        if source.dtype != torch.uint8 and "convolution" not in name:
            return NotImplemented
        from sotarl.common.compile import images

        return getattr(images, name)(source, *arguments, **options)

    return rewrite


def _index_select(source: Tensor, dim: int, rows: Tensor) -> Tensor:
    """Inductor would compute an index again for each vector, and gather a reshaped row number by number."""
    if source.dtype != torch.float32 or source.shape[1:].numel() < 2 or dim != 0 or rows.dim() != 1:
        return _of_images("index_select")(source, dim, rows)
    return _stored(aten.index(source, [_stored(rows + 0)]).contiguous())


CPU_REWRITES: dict[Any, Callable] = {
    aten._to_copy.default: _of_images("convert"),
    aten.index_select.default: _index_select,
    aten.convolution.default: _of_images("convolution"),
    aten.convolution_backward.default: _of_images("convolution_backward"),
    aten.tanh.default: _tanh,
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.addmm.default: _product_then_bias,
    aten.baddbmm.default: _product_then_bias,
}
