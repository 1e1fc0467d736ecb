"""Batch normalisation for ensembles, whose mode is chosen at each call."""

from typing import Any

import torch
from torch import Tensor, nn

from sotarl.common.nn.fusion import computed_once

MOMENTUM = 0.01


class BatchNorm(nn.Module):
    """Normalises over the batch, dimension -2. `shape` is [1, width], or [members, 1, width]."""

    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...], eps: float, learns_shift: bool = True) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape)) if learns_shift else nn.Buffer(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def reset_parameters(self) -> None:
        for tensor in (self.weight, self.variance):
            nn.init.ones_(tensor)
        for tensor in (self.bias, self.mean):
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor, train: bool) -> Tensor:
        """`train` normalises by the batch and moves the running statistics; otherwise they are used."""
        x = x.float()
        if not train:
            scale, shift = computed_once(self.weight / (self.variance + self.eps).sqrt(), self.bias)
            return (x - self.mean) * scale + shift
        with torch.no_grad():
            mean = x.mean(-2, keepdim=True)
            variance = (x - mean).square().mean(-2, keepdim=True)
            std = (variance + self.eps).sqrt()
        gain, shift = self.gain_and_shift(mean, std)
        with torch.no_grad():
            self.mean += MOMENTUM * (mean - self.mean)
            self.variance += MOMENTUM * (variance - self.variance)
        return _Normalize.apply(x, mean, 1 / std, gain, shift)

    def gain_and_shift(self, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        """What follows standardising a training batch that has these statistics."""
        return self.weight, self.bias


class _Normalize(torch.autograd.Function):
    """Its gradient also passes through the batch's statistics, in two sums where autograd takes five."""

    @staticmethod
    def forward(x: Tensor, mean: Tensor, inverse_std: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        mean, scale = computed_once(mean, inverse_std * gain)
        return (x - mean) * scale + shift

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:4])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, mean, inverse_std, gain = ctx.saved_tensors
        centred = x - mean
        shift_grad = grad.sum(-2, keepdim=True)
        gain_grad = (grad * centred).sum(-2, keepdim=True) * inverse_std
        x_grad = None
        if ctx.needs_input_grad[0]:
            share = 1 / x.shape[-2]
            slope, scale = computed_once(gain_grad * inverse_std * share, inverse_std * gain)
            through_statistics = shift_grad * share + centred * slope
            x_grad = ((grad - through_statistics) * scale).sum_to_size(x.shape)
        return x_grad, None, None, gain_grad, shift_grad


def encode(encoder: nn.Module, observation: Tensor, train: bool) -> Tensor:
    """The encoder is in eval mode unless `train`. A user's may have batch norm or dropout of its own."""
    if train or not encoder.training:
        return encoder(observation)
    features = encoder.eval()(observation)
    encoder.train()
    return features
