"""Batch renormalisation (Ioffe, 2017), and a network with it before every layer."""

from typing import Any

import torch
from torch import Tensor, nn

from sotarl.common.nn.batch_norm import BatchNorm, encode
from sotarl.common.nn.networks import Network

EPSILON = 1e-3
MAX_SCALE = 3.0
MAX_SHIFT = 5.0


class BatchRenorm(BatchNorm):
    """Its first `warmup` training batches get plain batch norm."""

    batches: Tensor

    def __init__(self, shape: tuple[int, ...], warmup: int) -> None:
        super().__init__(shape, EPSILON)
        self.warmup = warmup
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.batches)

    def gain_and_shift(self, mean: Tensor, std: Tensor) -> tuple[Tensor, Tensor]:
        running_std = (self.variance + self.eps).sqrt()
        warm = self.batches >= self.warmup
        scale = torch.where(warm, (std / running_std).clamp(1 / MAX_SCALE, MAX_SCALE), 1)
        shift = torch.where(warm, ((mean - self.mean) / running_std).clamp(-MAX_SHIFT, MAX_SHIFT), 0)
        self.batches += 1
        return self.weight * scale, self.weight * shift + self.bias


class RenormNetwork(Network):
    """A `Network` that normalises its input and the output of each activation."""

    def __init__(self, *args: Any, warmup: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.norms = nn.ModuleList()
        for layer in self.layers:
            *members, inputs, _ = layer.weight.shape
            self.norms.append(BatchRenorm((*members, 1, inputs), warmup))

    def forward(self, observation: Tensor, action: Tensor | None = None, *, train: bool = False) -> Tensor:  # type: ignore[override]
        """`train` normalises by the batch and moves the running statistics; otherwise they are used."""
        x = encode(self.encoder, observation, train)
        if action is not None:
            x = torch.cat([x, action], -1)
        for index, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            if index > 0:
                x = self.activation(x)
            x = layer(norm(x, train))
        return x
