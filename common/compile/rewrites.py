"""Equivalent forms of a few operations, from which Inductor makes faster CPU code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A product with a single row, column or term fuses with its neighbours, and saves a BLAS call."""
    if 1 in (*left.shape[-2:], right.shape[-1]) and left.dtype == torch.float32:
        return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
    return NotImplemented


def _product_then_bias(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """BLAS copies the bias into its output first. Added afterwards, it fuses with the activation."""
    product = _product(left, right)
    return (left @ right if product is NotImplemented else product) + bias


CPU_REWRITES: dict[Any, Callable] = {
    aten.mm.default: _product,
    aten.addmm.default: _product_then_bias,
    aten.baddbmm.default: _product_then_bias,
}
