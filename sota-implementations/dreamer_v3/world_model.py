"""DreamerV3's world model: Dreamer's, with categorical latents, a block GRU, and heads for any scale.

A state is one vector: its deterministic part, then its one-hot latents.
"""

from typing import Any, Literal

import torch
from pydantic import Field, PositiveInt, model_validator
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn import functional

from sotarl.algos.dreamer.world_model import StateSpaceModel
from sotarl.common.nn.networks import Head, Linear, make_encoder
from sotarl.common.nn.normed import (
    BlockLinear,
    Dense,
    NormedImageDecoder,
    NormedImageEncoder,
    dense_layers,
    make_norm,
    normed_mlp,
)
from sotarl.common.nn.two_hot import TwoHot, TwoHotNetworkConfig, symlog
from sotarl.common.spec import ObservationSpec

UNIFORM_SHARE = 0.01  # The paper's. The actor always has it, and the latents by default.
# The paper names each size for its rough number of parameters, and derives it from one width.
WIDTHS = {"1m": 64, "12m": 256, "25m": 384, "50m": 512, "100m": 768, "200m": 1024, "400m": 1536}


class WorldModelConfig(TwoHotNetworkConfig):
    size: Literal["1m", "12m", "25m", "50m", "100m", "200m", "400m"] | None = Field(
        description="1m, 12m, 25m, 50m, 100m, 200m or 400m: the paper's sizes. It fills in each network "
        "key that is null."
    )
    hidden_sizes: list[PositiveInt] = Field(
        min_length=1,
        description="The hidden layers of the actor, the critic, and a vector's encoder and decoder. Other "
        "layers take the first width.",
    )
    conv_channels: list[PositiveInt] = Field(
        min_length=1,
        description="The widths of the image encoder's layers, each of which halves the image. The "
        "decoder mirrors them.",
    )  # type: ignore[assignment]
    deterministic_size: PositiveInt = Field(description="The size of a state's deterministic part.")
    blocks: PositiveInt = Field(description="The GRU's blocks. They share network.deterministic_size evenly.")
    latents: PositiveInt = Field(description="The categorical variables in a state.")
    classes: int = Field(ge=2, description="The classes of each categorical variable.")
    uniform_share: float = Field(
        UNIFORM_SHARE,
        gt=0,
        lt=1,
        description="The share of each variable's probability that is spread evenly.",
    )
    mean_latents: bool = Field(
        False,
        description="Whether deterministic acting takes each variable's probabilities. If not, it takes the "
        "likeliest class, and loses what the probabilities of the others tell.",
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_in_the_size(cls, keys: dict[str, Any]) -> dict[str, Any]:
        if keys.get("size") is None:
            return keys
        if str(keys["size"]) not in WIDTHS:
            raise ValueError(f"network.size={keys['size']} is not a size. Choose from: {', '.join(WIDTHS)}")
        width = WIDTHS[keys["size"]]
        sized = {
            "hidden_sizes": [width] * 3,
            "conv_channels": [factor * width // 16 for factor in (2, 3, 4, 4)],
            "deterministic_size": 8 * width,
            "classes": width // 16,
        }
        filled = {key: value for key, value in sized.items() if keys.get(key) in (None, value)}
        if not filled.keys() & {"hidden_sizes", "deterministic_size"}:
            raise ValueError(
                f"network.size={keys['size']} disagrees with both network.hidden_sizes and "
                "network.deterministic_size, which a preset may have set. Set those, or network.size, to null"
            )
        return keys | filled

    @model_validator(mode="after")
    def _blocks_are_even(self) -> "WorldModelConfig":
        if self.deterministic_size % self.blocks:
            raise ValueError(
                f"network.deterministic_size={self.deterministic_size} must be a multiple of "
                f"network.blocks={self.blocks}"
            )
        return self


def mixed_with_uniform(logits: Tensor, dim: int, share: float = UNIFORM_SHARE) -> Tensor:
    """Probabilities of which none is near zero, so that no logarithm or KL can spike."""
    return (1 - share) * logits.softmax(dim) + share / logits.shape[dim]


class CategoricalLatent:
    """Independent categorical variables. Their logits are [classes, latents], flattened.

    In that order, a softmax takes all the variables in one vector instruction.
    """

    def __init__(self, latents: int, classes: int, uniform_share: float, use_mean: bool = False) -> None:
        self.shape = (classes, latents)
        self.size = classes * latents
        self.uniform_share = uniform_share
        self.use_mean = use_mean

    def probabilities(self, logits: Tensor) -> Tensor:
        return mixed_with_uniform(logits.unflatten(-1, self.shape), -2, self.uniform_share)

    def noise(self, *batch: int, device: torch.device) -> Tensor:
        return torch.rand(*batch, *self.shape, device=device)

    def sample(self, logits: Tensor, noise: Tensor | None) -> Tensor:
        """One-hot codes with their probabilities' gradient. Without noise, their mean or the likeliest."""
        probabilities = self.probabilities(logits)
        if noise is None and self.use_mean:
            return probabilities.flatten(-2)
        # The Gumbel-max trick, with fewer logarithms.
        scores = probabilities.detach() if noise is None else probabilities.detach() / -noise.log()
        classes = torch.arange(self.shape[0], device=logits.device).unsqueeze(-1)
        codes = (scores.argmax(-2, keepdim=True) == classes).float()
        return (codes + (probabilities - probabilities.detach())).flatten(-2)

    def kl(self, posterior: Tensor, prior: Tensor) -> Tensor:
        probabilities = self.probabilities(posterior)
        return (probabilities * (probabilities / self.probabilities(prior)).log()).sum((-2, -1))


class BlockGRU(nn.Module):
    """The next deterministic part. Each block sees its own units, and a narrow summary of all the inputs."""

    def __init__(self, latent_size: int, action_size: int, cfg: WorldModelConfig) -> None:
        super().__init__()
        self.size = cfg.deterministic_size
        width = cfg.hidden_sizes[0]
        self.summaries = nn.ModuleList(
            Dense(inputs, width, cfg) for inputs in (self.size, latent_size, action_size)
        )
        self.from_summary = Linear(3 * width, self.size)
        self.from_block = BlockLinear(self.size, self.size, cfg.blocks)
        self.norm = make_norm(self.size, cfg)
        self.activation = getattr(functional, cfg.activation)
        self.gates = BlockLinear(self.size, 3 * self.size, cfg.blocks)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        memory = state[:, : self.size]
        inputs = (memory, state[:, self.size :], action)
        summary = torch.cat([layer(x) for layer, x in zip(self.summaries, inputs, strict=True)], -1)
        hidden = self.activation(self.norm(self.from_summary(summary) + self.from_block(memory).flatten(1)))
        reset, candidate, update = self.gates(hidden).chunk(3, -1)
        candidate = (reset.sigmoid() * candidate).tanh()
        update = (update - 1).sigmoid()  # So that it starts by keeping most of its memory.
        return (update * candidate + (1 - update) * memory.unflatten(1, (update.shape[1], -1))).flatten(1)


class WorldModel(StateSpaceModel):
    def __init__(self, spec: ObservationSpec, action_size: int, cfg: WorldModelConfig) -> None:
        super().__init__()
        self.spec = spec
        self.latent = CategoricalLatent(cfg.latents, cfg.classes, cfg.uniform_share, cfg.mean_latents)
        self.size = cfg.deterministic_size + self.latent.size
        self.activation = getattr(functional, cfg.activation)
        self.two_hot = TwoHot(cfg.bins, cfg.bin_limit)
        hidden = cfg.hidden_sizes
        width = hidden[0]
        self.encoder = None if cfg.encoder == "auto" else make_encoder(spec, cfg)
        vector_size = spec.state_size if self.encoder is None else self.encoder.size
        embedding_size = 0
        if vector_size:
            self.vector_encoder = dense_layers(vector_size, hidden, cfg)
            embedding_size += hidden[-1]
        if spec.state_size:
            self.vector_decoder = normed_mlp(self.size, hidden, spec.state_size, cfg)
        if spec.image_shape and self.encoder is None:
            self.image_encoder = NormedImageEncoder(spec.image_shape, cfg)
            embedding_size += self.image_encoder.size
        if spec.image_shape:
            self.image_decoder = NormedImageDecoder(self.size, 2 * width, spec.image_shape, cfg)
        self.recurrence = BlockGRU(self.latent.size, action_size, cfg)
        self.prior = normed_mlp(cfg.deterministic_size, [width, width], self.latent.size, cfg)
        self.from_observation = Linear(embedding_size, width)
        self.from_memory = Linear(cfg.deterministic_size, width)
        self.posterior_norm = make_norm(width, cfg)
        self.posterior_head = Head(width, self.latent.size)
        self.reward_logits = normed_mlp(self.size, [width], cfg.bins, cfg, head_scale=0)
        self.continue_logit = normed_mlp(self.size, [width], 1, cfg)

    def encode_vectors(self, vectors: Tensor) -> Tensor:
        return self.vector_encoder(symlog(vectors))

    def reward(self, state: Tensor) -> Tensor:
        """The reward for reaching the state."""
        return self.two_hot.mean(self.reward_logits(state))

    def discount(self, state: Tensor) -> Tensor:
        """Gamma, times the chance that the episode goes on from the state."""
        return self.continue_logit(state).sigmoid()

    def losses(
        self, batch: TensorDict, action: Tensor, gamma: float, free_nats: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The posterior states [T * B, size], and each loss as a mean over the steps."""
        vectors, images, state, posterior, prior = self.infer(batch, action)
        squared_error = state.new_zeros(())
        if vectors is not None:
            squared_error = squared_error + (self.vector_decoder(state) - symlog(vectors)).square().sum()
        if images is not None:
            squared_error = squared_error + (self.image_decoder(state) - images).square().sum()
        has_reward = ~batch["first"].flatten(0, 1)  # A first step has no step before it to pay one.
        reward_loss = self.two_hot.cross_entropy(self.reward_logits(state), batch["reward"].flatten(0, 1))
        logit = self.continue_logit(state)
        discount = gamma * ~batch["terminated"].flatten(0, 1)
        kl = self.latent.kl(posterior.detach(), prior)
        return state, {
            "reconstruction_loss": squared_error / len(state),
            "reward_loss": (has_reward * reward_loss).mean(),
            "continue_loss": (functional.softplus(logit) - discount * logit).mean(),
            "dynamics_loss": kl.clamp(min=free_nats).mean(),
            "representation_loss": self.latent.kl(posterior, prior.detach()).clamp(min=free_nats).mean(),
            "kl": kl.mean(),
        }
