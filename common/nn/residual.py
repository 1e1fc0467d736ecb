"""Networks whose layers are followed by batch norm: plain ones, and those of residual blocks."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.config import NetworkConfig
from sotarl.common.nn.batch_norm import BatchNorm, encode
from sotarl.common.nn.encoders import make_encoder
from sotarl.common.nn.layers import Head, LayerNorm
from sotarl.common.nn.norms import RMSNorm
from sotarl.common.spec import ObservationSpec

RMS_NORM_EPS = 1e-6
# The first axes of each parameter: (), or (members,) in an ensemble.
Leading = tuple[int, ...]


class BiasFreeLinear(nn.Module):
    """For a layer that a norm follows, which would remove a bias."""

    def __init__(self, inputs: int, outputs: int, leading: Leading) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(*leading, inputs, outputs))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.weight.shape[-2] ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight


class NormalizedLayer(nn.Module):
    """Linear, batch norm, activation. `network.layer_norm` puts layer norm in the batch norm's place."""

    def __init__(self, inputs: int, outputs: int, leading: Leading, cfg: NetworkConfig, eps: float) -> None:
        super().__init__()
        shape = (*leading, 1, outputs)
        self.linear = BiasFreeLinear(inputs, outputs, leading)
        self.norm = LayerNorm(shape) if cfg.layer_norm else BatchNorm(shape, eps)
        self.activation: Callable[[Tensor], Tensor] = getattr(functional, cfg.activation)

    def forward(self, x: Tensor, train: bool) -> Tensor:
        x = self.linear(x)
        return self.activation(self.norm(x, train) if isinstance(self.norm, BatchNorm) else self.norm(x))


class ResidualBlock(nn.Module):
    """Adds to its input what two normalised layers make of it. The first is `expansion` times as wide."""

    def __init__(self, width: int, expansion: int, leading: Leading, cfg: NetworkConfig, eps: float) -> None:
        super().__init__()
        self.widen = NormalizedLayer(width, expansion * width, leading, cfg, eps)
        self.narrow = NormalizedLayer(expansion * width, width, leading, cfg, eps)

    def forward(self, x: Tensor, train: bool) -> Tensor:
        return x + self.narrow(self.widen(x, train), train)


class PlainBody(nn.Module):
    """A normalised layer for each of `network.hidden_sizes`."""

    def __init__(self, inputs: int, leading: Leading, cfg: NetworkConfig, eps: float) -> None:
        super().__init__()
        sizes = [inputs, *cfg.hidden_sizes]
        self.size = sizes[-1]
        self.layers = nn.ModuleList(
            NormalizedLayer(before, after, leading, cfg, eps) for before, after in itertools.pairwise(sizes)
        )

    def forward(self, x: Tensor, train: bool) -> Tensor:
        for layer in self.layers:
            x = layer(x, train)
        return x


class ResidualBody(nn.Module):
    """A linear layer, a residual block for each of `network.hidden_sizes`, which are equal, and RMS norm."""

    def __init__(self, inputs: int, leading: Leading, cfg: NetworkConfig, eps: float, expansion: int) -> None:
        super().__init__()
        self.size = cfg.hidden_sizes[0]
        self.embed = BiasFreeLinear(inputs, self.size, leading)
        self.blocks = nn.ModuleList(
            ResidualBlock(width, expansion, leading, cfg, eps) for width in cfg.hidden_sizes
        )
        self.last_norm = RMSNorm((*leading, 1, self.size), RMS_NORM_EPS)

    def forward(self, x: Tensor, train: bool) -> Tensor:
        x = self.embed(x)
        for block in self.blocks:
            x = block(x, train)
        return self.last_norm(x)


class BatchNormNetwork(nn.Module):
    """An encoder, batch norm, a body and a head: observations [B, ...] to [(ensemble,) B, outputs].

    The body is plain or, given the `expansion` of its blocks, residual.
    """

    def __init__(
        self,
        spec: ObservationSpec,
        outputs: int,
        cfg: NetworkConfig,
        *,
        action_size: int = 0,
        ensemble: int | None = None,
        expansion: int | None = None,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        leading = () if ensemble is None else (ensemble,)
        self.encoder = make_encoder(spec, cfg)
        inputs = self.encoder.size + action_size
        # A plain body's first batch norm cancels a shift, whose gradient would then be only rounding errors.
        learns_shift = expansion is not None or cfg.layer_norm
        self.input_norm = BatchNorm((*leading, 1, inputs), eps, learns_shift)
        self.body: PlainBody | ResidualBody
        if expansion is None:
            self.body = PlainBody(inputs, leading, cfg, eps)
        else:
            self.body = ResidualBody(inputs, leading, cfg, eps, expansion)
        self.head = Head(self.body.size, outputs, ensemble)
        nn.init.zeros_(self.head.bias)

    def features(self, observation: Tensor, action: Tensor | None = None, *, train: bool = False) -> Tensor:
        """What the head reads. `train` normalises by the batch, and not by the running statistics."""
        x = encode(self.encoder, observation, train)
        if action is not None:
            x = torch.cat([x, action], -1)
        return self.body(self.input_norm(x, train), train)

    def forward(self, observation: Tensor, action: Tensor | None = None, *, train: bool = False) -> Tensor:
        return self.head(self.features(observation, action, train=train))
