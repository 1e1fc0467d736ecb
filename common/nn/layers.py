"""Dense layers, alone or as ensembles."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# The ensemble members to run, as indices. None runs them all.
Members = Tensor | slice | None
LAYER_NORM_EPS = 1e-5


class LayerNorm(nn.Module):
    """Layer norm over the last axis. Each member of an ensemble has its own scale and shift."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))
        self.bias = nn.Parameter(torch.zeros(shape))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, members: Members = None) -> Tensor:
        weight: Tensor = self.weight if members is None else self.weight[members]
        bias: Tensor = self.bias if members is None else self.bias[members]
        return standardize(x) * weight + bias


def standardize(x: Tensor) -> Tensor:
    if not torch.compiler.is_compiling():
        return functional.layer_norm(x, x.shape[-1:], eps=LAYER_NORM_EPS)
    # The same, from operations that have one output each, which a compiled `unroll` needs.
    centred = x.float() - x.float().mean(-1, keepdim=True)
    variance = centred.square().mean(-1, keepdim=True)
    return centred * (variance + LAYER_NORM_EPS).rsqrt()


class Linear(nn.Module):
    """A linear layer, or `ensemble` independent ones that run as one batched product."""

    def __init__(self, inputs: int, outputs: int, ensemble: int | None = None) -> None:
        super().__init__()
        members = () if ensemble is None else (ensemble,)
        self.weight = nn.Parameter(torch.empty(*members, inputs, outputs))
        self.bias = nn.Parameter(torch.empty(*members, 1, outputs))
        self.norm: LayerNorm | None = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.weight.shape[-2] ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def add_layer_norm(self) -> None:
        """Normalises this layer's outputs. Call it before an optimiser takes the parameters."""
        self.norm = LayerNorm(self.bias.shape)

    def forward(self, x: Tensor, members: Members = None) -> Tensor:
        weight: Tensor = self.weight if members is None else self.weight[members]
        bias: Tensor = self.bias if members is None else self.bias[members]
        outputs = _affine(x, weight, bias)
        return outputs if self.norm is None else self.norm(outputs, members)


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if weight.dim() == 2 and x.dim() > 2:
        return _affine(x.flatten(0, -2), weight, bias).unflatten(0, x.shape[:-1])
    if x.is_cpu and torch.is_autocast_enabled("cpu"):
        # A CPU gains from bf16 only in the product, whose kernel can then do the rounding.
        product = torch.mm(x, weight) if weight.dim() == 2 else x.expand(len(weight), -1, -1).bmm(weight)
        return product.float() + bias
    if weight.dim() == 2:
        return torch.addmm(bias, x, weight)
    # A CPU's batched product is several times slower for one column, but its graphs have their own.
    if weight.shape[-1] == 1 and not (x.is_cpu and torch.compiler.is_compiling()):
        return (x * weight.mT).sum(-1, keepdim=True) + bias
    return torch.baddbmm(bias, x.expand(len(weight), -1, -1), weight)


class Head(Linear):
    """A last layer. It stays in float32 under precision=bf16, where a value near 100 has steps of 0.5."""

    def forward(self, x: Tensor, members: Members = None) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return super().forward(x, members)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float(), members)


class MLP(nn.Module):
    """Feature vectors [..., inputs] to [..., outputs]."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        self.activation = getattr(functional, activation)
        self.hidden = nn.ModuleList(Linear(before, after) for before, after in itertools.pairwise(sizes))
        self.head = Head(sizes[-1], outputs)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = self.activation(layer(x))
        return self.head(x)
