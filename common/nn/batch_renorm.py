"""Batch renormalisation (Ioffe, 2017), and a network with it before every layer."""

from typing import Any

import torch
from torch import Tensor, nn

from sotarl.common.nn.networks import Network

MOMENTUM = 0.01
EPSILON = 1e-3
MAX_SCALE = 3.0
MAX_SHIFT = 5.0


class BatchRenorm(nn.Module):
    """Normalises over the batch, dimension -2. Its first `warmup` training batches get plain batch norm."""

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, shape: tuple[int, ...], warmup: int) -> None:
        super().__init__()
        self.warmup = warmup
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("batches", torch.zeros((), dtype=torch.long))

    def reset_parameters(self) -> None:
        for tensor in (self.weight, self.variance):
            nn.init.ones_(tensor)
        for tensor in (self.bias, self.mean, self.batches):
            nn.init.zeros_(tensor)

    def forward(self, x: Tensor, train: bool) -> Tensor:
        x = x.float()
        running_std = (self.variance + EPSILON).sqrt()
        if not train:
            return (x - self.mean) * (self.weight / running_std) + self.bias
        mean = x.mean(-2, keepdim=True)
        centred = x - mean
        variance = centred.square().mean(-2, keepdim=True)
        std = (variance + EPSILON).sqrt()
        with torch.no_grad():
            warm = self.batches >= self.warmup
            scale = torch.where(warm, (std / running_std).clamp(1 / MAX_SCALE, MAX_SCALE), 1)
            shift = torch.where(warm, ((mean - self.mean) / running_std).clamp(-MAX_SHIFT, MAX_SHIFT), 0)
            self.mean += MOMENTUM * (mean - self.mean)
            self.variance += MOMENTUM * (variance - self.variance)
            self.batches += 1
        return centred * (self.weight * scale / std) + (self.weight * shift + self.bias)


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
        x = self.encoder(observation) if train else self._encode_in_eval_mode(observation)
        if action is not None:
            x = torch.cat([x, action], -1)
        for index, (norm, layer) in enumerate(zip(self.norms, self.layers, strict=True)):
            if index > 0:
                x = self.activation(x)
            x = layer(norm(x, train))
        return x

    def _encode_in_eval_mode(self, observation: Tensor) -> Tensor:
        """A user's encoder may have batch norm or dropout of its own."""
        if not self.encoder.training:
            return self.encoder(observation)
        features = self.encoder.eval()(observation)
        self.encoder.train()
        return features
