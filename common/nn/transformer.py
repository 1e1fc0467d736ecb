"""GPT-2's causal transformer, over a return, a state and an action for each step."""

from typing import Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.config import NetworkConfig
from sotarl.common.nn.networks import Encoder, Head, Linear
from sotarl.common.spec import Spec

STATE_TOKENS = slice(1, None, 3)


class TransformerConfig(NetworkConfig):
    hidden_sizes: list[PositiveInt] = Field(
        min_length=1, description="The width of each block's MLP, and so the number of blocks."
    )
    width: PositiveInt = Field(description="The width of a token.")
    heads: PositiveInt = Field(description="The attention heads that share a token's width.")
    context: PositiveInt = Field(description="The steps in a window.")
    dropout: float = Field(ge=0, lt=1, description="The dropout rate in training.")
    timesteps: NonNegativeInt = Field(
        description="The size of the table of episode timesteps. Later steps share its last row. 0 has no "
        "table."
    )

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"network.width={self.width} must be a multiple of network.heads={self.heads}")
        return self


def _dropout(x: Tensor, rate: float) -> Tensor:
    return x * (torch.rand(x.shape, device=x.device) >= rate) / (1 - rate) if rate else x


class Block(nn.Module):
    def __init__(self, cfg: TransformerConfig, inner: int) -> None:
        super().__init__()
        width = cfg.width
        self.heads = cfg.heads
        self.activation = getattr(functional, cfg.activation)
        self.attention_norm = nn.LayerNorm(width)
        self.mlp_norm = nn.LayerNorm(width)
        self.query = Linear(width, width)
        self.key_and_value = Linear(width, 2 * width)
        self.mix = Linear(width, width)
        self.widen = Linear(width, inner)
        self.narrow = Linear(inner, width)
        for layer in self.children():
            if isinstance(layer, Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, visible: Tensor, dropout: float, wanted: slice) -> Tensor:
        """Only the `wanted` tokens' outputs are computed."""
        normed = self.attention_norm(x)
        parts = self.query(normed[:, wanted]), *self.key_and_value(normed).chunk(2, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        scores = torch.where(visible[:, None, wanted], query @ key.mT * query.shape[-1] ** -0.5, -torch.inf)
        attended = (_dropout(scores.softmax(-1), dropout) @ value).transpose(1, 2).flatten(2)
        x = x[:, wanted] + _dropout(self.mix(attended), dropout)
        return x + _dropout(self.narrow(self.activation(self.widen(self.mlp_norm(x)))), dropout)


class StepTransformer(nn.Module):
    """[B, steps, ...] inputs to [B, steps, outputs], read from each state's token."""

    def __init__(self, spec: Spec, outputs: int, cfg: TransformerConfig) -> None:
        super().__init__()
        self.encoder = Encoder(spec.observation, cfg.conv_channels)
        self.dropout = cfg.dropout
        sizes = 1, self.encoder.size, spec.action.size
        self.embeddings = nn.ModuleList(Linear(size, cfg.width) for size in sizes)
        self.timesteps = nn.Embedding(cfg.timesteps, cfg.width) if cfg.timesteps else None
        self.first_norm = nn.LayerNorm(cfg.width)
        self.last_norm = nn.LayerNorm(cfg.width)
        self.blocks = nn.ModuleList(Block(cfg, inner) for inner in cfg.hidden_sizes)
        self.head = Head(cfg.width, outputs)

    def forward(self, inputs: list[Tensor], timestep: Tensor, mask: Tensor, train: bool = False) -> Tensor:
        """`inputs` holds the returns-to-go, the encoder's features and the actions."""
        tokens = torch.stack([embed(x) for embed, x in zip(self.embeddings, inputs, strict=True)], 2)
        if self.timesteps is not None:
            tokens = tokens + self.timesteps(timestep.clamp(0, self.timesteps.num_embeddings - 1))[:, :, None]
        dropout = self.dropout if train else 0.0
        x = _dropout(self.first_norm(tokens.flatten(1, 2)), dropout)
        order = torch.arange(x.shape[1], device=x.device)
        real = mask[:, :, None].expand(-1, -1, 3).flatten(1)
        # Padding sees itself, so that no row of the softmax is empty.
        visible = ((order[:, None] > order) & real[:, None]) | (order[:, None] == order)
        for block in self.blocks:
            x = block(x, visible, dropout, STATE_TOKENS if block is self.blocks[-1] else slice(None))
        return self.head(self.last_norm(x))
