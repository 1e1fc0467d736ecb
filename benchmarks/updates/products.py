"""An update's matrix products and convolutions alone: the least time that the update could take."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
# Adding a bias is not part of the product.
WITHOUT_BIAS = {aten.mm: torch.mm, aten.addmm: torch.mm, aten.bmm: torch.bmm, aten.baddbmm: torch.bmm}


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.products: list[tuple[Callable, Tensor, Tensor, Tensor]] = []
        self.convolutions: list[Callable[[], object]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in WITHOUT_BIAS:
            self.products.append((WITHOUT_BIAS[func.overloadpacket], *args[-2:], result))
        elif func.overloadpacket in (aten.convolution, aten.convolution_backward):
            self.convolutions.append(functools.partial(func, *args))
        return result


def products_of(eager_update: Callable[[], object]) -> Callable[[], None]:
    """Repeats them with the same shapes and strides. Equal shapes share memory, so the caches stay warm."""
    with _Recorder() as recorder:
        eager_update()

    @functools.cache
    def operand(place: int, shape: torch.Size, strides: tuple[int, ...], device: torch.device) -> Tensor:
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        return torch.randn(span, device=device).as_strided(shape, strides)

    calls = [
        (product, *(operand(place, x.shape, x.stride(), x.device) for place, x in enumerate(tensors)))
        for product, *tensors in recorder.products
    ]

    convolutions = recorder.convolutions

    @torch.no_grad()
    def multiply() -> None:
        for product, left, right, result in calls:
            product(left, right, out=result)
        for convolve in convolutions:
            convolve()

    return multiply
