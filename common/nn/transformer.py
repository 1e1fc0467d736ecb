"""GPT-2's causal transformer, over a return, a state and an action for each step."""

from typing import Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.config import NetworkConfig
from sotarl.common.nn.encoders import make_encoder
from sotarl.common.nn.layers import Head, Linear
from sotarl.common.spec import Spec

TOKENS_PER_STEP = 3
STATE_TOKENS = slice(1, None, TOKENS_PER_STEP)
ALL_TOKENS = slice(None)


class TransformerConfig(NetworkConfig):
    hidden_sizes: list[PositiveInt] = Field(
        min_length=1, description="The width of each block's MLP, and so the number of blocks."
    )
    width: PositiveInt = Field(le=65_536, description="The width of a token.")
    heads: PositiveInt = Field(le=1_024, description="The attention heads that share a token's width.")
    context: PositiveInt = Field(le=10_000, description="The steps in a window.")
    dropout: float = Field(ge=0, lt=1, description="The dropout rate in training.")
    timesteps: NonNegativeInt = Field(
        description="The size of the table of episode timesteps. Later steps share its last row. 0 has no "
        "table."
    )
    layer_norm: bool = Field(
        default=False,
        description="Layer norm in the hidden layer of each block's MLP. The blocks' inputs always have it.",
    )

    def values_in_a_row(self, values_in_a_step: int) -> int:
        """A row is a window, and each head scores every pair of its tokens."""
        tokens = TOKENS_PER_STEP * self.context
        scores = tokens * self.heads * len(self.hidden_sizes)
        return tokens * (values_in_a_step + scores)

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"network.width={self.width} must be a multiple of network.heads={self.heads}")
        return self


def _dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    kept = torch.rand(x.shape, device=x.device) >= rate
    return x * kept / (1 - rate)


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
        if cfg.layer_norm:
            self.widen.add_layer_norm()

    def forward(self, x: Tensor, visible: Tensor, dropout: float, wanted: slice) -> Tensor:
        """Only the `wanted` tokens' outputs are computed."""
        attended = self._attend(self.attention_norm(x), visible, dropout, wanted)
        x = x[:, wanted] + _dropout(self.mix(attended), dropout)
        hidden = self.activation(self.widen(self.mlp_norm(x)))
        return x + _dropout(self.narrow(hidden), dropout)

    def _attend(self, x: Tensor, visible: Tensor, dropout: float, wanted: slice) -> Tensor:
        query = self._split_heads(self.query(x[:, wanted]))
        key, value = map(self._split_heads, self.key_and_value(x).chunk(2, -1))
        scores = query @ key.mT * query.shape[-1] ** -0.5
        scores = torch.where(visible[:, None, wanted], scores, -torch.inf)
        weights = _dropout(scores.softmax(-1), dropout)
        return (weights @ value).transpose(1, 2).flatten(2)

    def _split_heads(self, x: Tensor) -> Tensor:
        """[B, tokens, width] to [B, heads, tokens, width / heads]."""
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class StepTransformer(nn.Module):
    """[B, steps, ...] inputs to [B, steps, outputs], read from each state's token."""

    def __init__(self, spec: Spec, outputs: int, cfg: TransformerConfig) -> None:
        super().__init__()
        self.encoder = make_encoder(spec.observation, cfg)
        self.dropout = cfg.dropout
        sizes = [1, self.encoder.size, spec.action.size]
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
            rows = timestep.clamp(0, self.timesteps.num_embeddings - 1)
            tokens = tokens + self.timesteps(rows)[:, :, None]
        dropout = self.dropout if train else 0.0
        x = _dropout(self.first_norm(tokens.flatten(1, 2)), dropout)
        visible = _visible_tokens(mask)
        for block in self.blocks:
            wanted = STATE_TOKENS if block is self.blocks[-1] else ALL_TOKENS
            x = block(x, visible, dropout, wanted)
        return self.head(self.last_norm(x))


def _visible_tokens(mask: Tensor) -> Tensor:
    """[B, tokens, tokens]: which tokens each token may attend to. `mask` [B, steps] is false for padding."""
    is_real = mask[:, :, None].expand(-1, -1, TOKENS_PER_STEP).flatten(1)
    position = torch.arange(is_real.shape[1], device=mask.device)
    is_earlier = position[:, None] > position
    # Padding sees itself, so that no row of the softmax is empty.
    is_itself = position[:, None] == position
    return (is_earlier & is_real[:, None]) | is_itself
