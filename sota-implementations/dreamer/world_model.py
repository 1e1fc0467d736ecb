"""Dreamer's world model: the recurrent state-space model of PlaNet, https://arxiv.org/abs/1811.04551

A state is one vector: its deterministic part, then its sampled latent. To change the latent's
distribution or a head, set the class attributes of a subclass of `WorldModel`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from pydantic import Field, PositiveInt
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.compile.recurrence import unroll
from sotarl.common.config import NetworkConfig
from sotarl.common.nn.images import ImageDecoder, ImageEncoder
from sotarl.common.nn.layers import LayerNorm
from sotarl.common.nn.networks import MLP, Head, Linear, add_layer_norm, make_encoder
from sotarl.common.nn.parts import split_state_and_images
from sotarl.common.spec import ObservationSpec

OBSERVED_FRAMES = 5


class WorldModelConfig(NetworkConfig):
    conv_channels: list[PositiveInt] = Field(
        min_length=1,
        description="The widths of the image encoder's layers, each of which halves the image. The "
        "decoder mirrors them.",
    )  # type: ignore[assignment]
    deterministic_size: PositiveInt = Field(description="The size of a state's deterministic part.")
    latent_size: PositiveInt = Field(description="The size of a state's sampled part.")
    head_hidden_sizes: list[PositiveInt] = Field(
        min_length=1,
        description="The hidden layers of the reward and continue heads, and of a vector's encoder and "
        "decoder.",
    )


class GaussianLatent:
    """A diagonal Gaussian, given by `statistics`: the means, then the deviations before their softplus."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.statistics_size = 2 * size

    def moments(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw_std = statistics.chunk(2, -1)
        return mean, functional.softplus(raw_std) + 0.1

    def noise(self, *batch: int, device: torch.device) -> Tensor:
        return torch.randn(*batch, self.size, device=device)

    def sample(self, statistics: Tensor, noise: Tensor | None) -> Tensor:
        """Without noise, the most likely value."""
        mean, std = self.moments(statistics)
        return mean if noise is None else mean + std * noise

    def kl(self, posterior: Tensor, prior: Tensor) -> Tensor:
        mean, std = self.moments(posterior)
        prior_mean, prior_std = self.moments(prior)
        squares = (std.square() + (mean - prior_mean).square()) / prior_std.square()
        return ((prior_std / std).log() + 0.5 * (squares - 1)).sum(-1)


class GaussianHead(MLP):
    """Predicts a mean. Its loss is the negative log-likelihood at unit variance, up to a constant."""

    def loss(self, state: Tensor, target: Tensor) -> Tensor:
        return 0.5 * (self(state) - target).square().sum(-1, keepdim=True)


class BernoulliHead(MLP):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).sigmoid()

    def loss(self, state: Tensor, target: Tensor) -> Tensor:
        logit = super().forward(state)
        return functional.softplus(logit) - target * logit


class RecurrentCell(nn.Module):
    """The next deterministic part: a dense layer on the latent and the action, then a GRU."""

    def __init__(self, inputs: int, cfg: WorldModelConfig) -> None:
        super().__init__()
        self.size = cfg.deterministic_size
        self.activation = getattr(functional, cfg.activation)
        self.dense = Linear(inputs, self.size)
        if cfg.layer_norm:
            self.dense.add_layer_norm()
        self.from_input = Linear(self.size, 3 * self.size)
        self.from_memory = Linear(self.size, 3 * self.size)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        memory = state[:, : self.size]
        latent = state[:, self.size :]
        x = self.activation(self.dense(torch.cat([latent, action], -1)))
        input_reset, input_keep, input_candidate = self.from_input(x).chunk(3, -1)
        memory_reset, memory_keep, memory_candidate = self.from_memory(memory).chunk(3, -1)
        reset = (input_reset + memory_reset).sigmoid()
        keep = (input_keep + memory_keep).sigmoid()
        candidate = (input_candidate + reset * memory_candidate).tanh()
        return keep * memory + (1 - keep) * candidate


class Inference(NamedTuple):
    """What a model makes of a batch of sequences. Each tensor has one row for each step: [T * B, ...]."""

    vectors: Tensor | None
    images: Tensor | None
    state: Tensor
    # The statistics of the latent's two distributions.
    posterior: Tensor
    prior: Tensor


class StateSpaceModel(nn.Module):
    """How each version of Dreamer tracks and imagines states. A subclass builds these parts."""

    spec: ObservationSpec
    size: int
    latent: Any
    activation: Callable[[Tensor], Tensor]
    # None with `network.encoder=auto`. Any other takes the whole observation, and gives the vectors.
    encoder: Any
    vector_encoder: nn.Module
    image_encoder: Any
    image_decoder: nn.Module
    recurrence: Any
    prior: nn.Module
    # The posterior's first layer is in two parts, so that the observation's part takes all steps at once.
    from_observation: nn.Module
    from_memory: nn.Module
    posterior_norm: nn.Module
    posterior_head: nn.Module

    def split(self, observation: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """A batch's vectors, and its images in [-0.5, 0.5]."""
        vectors, images = split_state_and_images(self.spec, observation)
        if images is not None:
            images = images.to(torch.float32, memory_format=torch.channels_last) / 255 - 0.5
        return vectors, images

    def encode_vectors(self, vectors: Tensor) -> Tensor:
        return self.activation(self.vector_encoder(vectors))

    def embed(self, vectors: Tensor | None, images: Tensor | None) -> Tensor:
        if self.encoder is not None:
            grey_levels = None if images is None else 255 * (images + 0.5)
            vectors = self.encoder.encode(vectors, grey_levels)
            images = None
        features = []
        if vectors is not None:
            features.append(self.encode_vectors(vectors))
        if images is not None:
            features.append(self.image_encoder(images))
        return self.from_observation(torch.cat(features, -1))

    def posterior(self, memory: Tensor, embedding: Tensor) -> Tensor:
        hidden = self.posterior_norm(self.from_memory(memory) + embedding)
        return self.posterior_head(self.activation(hidden))

    def observe_step(self, state: Tensor, action: Tensor, embedding: Tensor, noise: Tensor | None) -> Tensor:
        memory = self.recurrence(state, action)
        return torch.cat([memory, self.latent.sample(self.posterior(memory, embedding), noise)], -1)

    def imagine_step(self, state: Tensor, action: Tensor, noise: Tensor | None) -> Tensor:
        memory = self.recurrence(state, action)
        return torch.cat([memory, self.latent.sample(self.prior(memory), noise)], -1)

    def observe(self, action: Tensor, embedding: Tensor, first: Tensor) -> Tensor:
        """The posterior states of sequences [T, B]. State and action are zero where an episode starts."""

        def step(state: Tensor, action: Tensor, embedding: Tensor, goes_on: Tensor, noise: Tensor) -> Tensor:
            return self.observe_step(state * goes_on, action * goes_on, embedding, noise)

        noise = self.latent.noise(*action.shape[:2], device=action.device)
        start = noise.new_zeros(action.shape[1], self.size)
        return unroll(step, start, [action, embedding, 1 - first.float(), noise])

    def infer(self, batch: TensorDict, action: Tensor) -> Inference:
        vectors, images = self.split(batch["observation"].flatten(0, 1))
        embedding = self.embed(vectors, images)
        state = self.observe(action, embedding.unflatten(0, batch.shape), batch["first"]).flatten(0, 1)
        memory = state[:, : self.recurrence.size]
        return Inference(vectors, images, state, self.posterior(memory, embedding), self.prior(memory))

    def track(self, observation: Tensor, carry: Tensor, sampled: bool) -> Tensor:
        """The state while acting. `carry` holds the last state, and then the last action."""
        noise = self.latent.noise(len(carry), device=carry.device) if sampled else None
        embedding = self.embed(*self.split(observation))
        return self.observe_step(carry[:, : self.size], carry[:, self.size :], embedding, noise)

    def predict_images(self, observations: Tensor, actions: Tensor) -> Tensor | None:
        """The first frames are observed. The rest are imagined from the actions alone."""
        if self.spec.image_shape is None:
            return None
        embeddings = self.embed(*self.split(observations[:OBSERVED_FRAMES])).unsqueeze(1)
        states = [embeddings.new_zeros(1, self.size)]
        # No action comes before the first frame.
        last_actions = functional.pad(actions[:-1], (0, 0, 1, 0)).unsqueeze(1)
        for step, action in enumerate(last_actions):
            if step < OBSERVED_FRAMES:
                states.append(self.observe_step(states[-1], action, embeddings[step], None))
            else:
                states.append(self.imagine_step(states[-1], action, None))
        return 255 * (self.image_decoder(torch.cat(states[1:])) + 0.5)


class WorldModel(StateSpaceModel):
    latent_type = GaussianLatent
    decoder_type = GaussianHead
    reward_type = GaussianHead
    discount_type = BernoulliHead

    def __init__(self, spec: ObservationSpec, action_size: int, cfg: WorldModelConfig, can_end: bool) -> None:
        super().__init__()
        self.spec = spec
        self.latent = self.latent_type(cfg.latent_size)
        width = cfg.deterministic_size
        hidden = cfg.head_hidden_sizes
        activation = cfg.activation
        self.size = width + self.latent.size
        self.activation = getattr(functional, activation)
        # With `auto`, vectors pass an MLP and images pass the paper's convolutions. Any other encoder
        # takes the whole observation, and its features pass that MLP.
        self.encoder = None if cfg.encoder == "auto" else make_encoder(spec, cfg)
        vector_size = spec.state_size if self.encoder is None else self.encoder.size
        embedding_size = 0
        if vector_size:
            self.vector_encoder = MLP(vector_size, hidden[:-1], hidden[-1], activation)
            if cfg.layer_norm:
                self.vector_encoder.head.add_layer_norm()  # An activation follows, so it is a hidden layer.
            embedding_size += hidden[-1]
        if spec.state_size:
            self.vector_decoder = self.decoder_type(self.size, hidden, spec.state_size, activation)
        if spec.image_shape and self.encoder is None:
            self.image_encoder = ImageEncoder(spec.image_shape, cfg.conv_channels)
            embedding_size += self.image_encoder.size
        if spec.image_shape:
            self.image_decoder = ImageDecoder(self.size, spec.image_shape, cfg.conv_channels)
        self.recurrence = RecurrentCell(self.latent.size + action_size, cfg)
        self.prior = MLP(width, [width], self.latent.statistics_size, activation)
        self.from_observation = Linear(embedding_size, width)
        self.from_memory = Linear(width, width)
        self.posterior_head = Head(width, self.latent.statistics_size)
        self.reward = self.reward_type(self.size, hidden, 1, activation)
        self.discount = self.discount_type(self.size, hidden, 1, activation) if can_end else None
        self.posterior_norm = LayerNorm([width]) if cfg.layer_norm else nn.Identity()
        if cfg.layer_norm:
            add_layer_norm(self)

    def losses(self, batch: TensorDict, action: Tensor, gamma: float) -> tuple[Tensor, dict[str, Tensor]]:
        """The posterior states [T * B, size], and each loss as a mean over the steps."""
        vectors, images, state, posterior, prior = self.infer(batch, action)
        reconstruction = state.new_zeros(())
        if vectors is not None:
            reconstruction = reconstruction + self.vector_decoder.loss(state, vectors).mean()
        if images is not None:
            squared_error = (self.image_decoder(state) - images).square().sum()
            reconstruction = reconstruction + 0.5 * squared_error / len(state)
        has_reward = ~batch["first"].flatten(0, 1)  # A first step has no step before it to pay one.
        losses = {
            "kl": self.latent.kl(posterior, prior).mean(),
            "reconstruction_loss": reconstruction,
            "reward_loss": (has_reward * self.reward.loss(state, batch["reward"].flatten(0, 1))).mean(),
        }
        if self.discount is not None:
            discount = gamma * ~batch["terminated"].flatten(0, 1)
            losses["continue_loss"] = self.discount.loss(state, discount).mean()
        return state, losses
