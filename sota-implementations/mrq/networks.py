"""MR.Q's networks. As in the paper, zs is a state's embedding, and zsa that of a state and an action."""

import itertools
from collections.abc import Sequence

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.nn.augmentation import random_shift
from sotarl.common.nn.convolutions import count_features, run_stack
from sotarl.common.nn.encoder_base import Encoder
from sotarl.common.nn.networks import MLP, Head, Linear, make_encoder
from sotarl.common.nn.norms import GainlessLayerNorm
from sotarl.common.nn.parts import split_state_and_images
from sotarl.common.nn.two_hot import TwoHotNetworkConfig
from sotarl.common.spec import ObservationSpec

KERNEL = 3


class MRQNetworkConfig(TwoHotNetworkConfig):
    conv_channels: list[PositiveInt] = Field(
        min_length=1, description="The widths of the 3 x 3 convolutions. All but the last halve the image."
    )  # type: ignore[assignment]
    critic_hidden_sizes: list[PositiveInt] = Field(
        description="The widths of the critics' hidden layers. network.hidden_sizes is the actor's."
    )
    encoder_hidden_sizes: list[PositiveInt] = Field(
        description="The hidden layers of the state-action encoder, and of a vector's state encoder."
    )
    latent_size: PositiveInt = Field(description="The size of a state's embedding, and of a state-action's.")
    action_embedding_size: PositiveInt = Field(description="The size of an action's embedding.")


def make_mlp(inputs: int, hidden: Sequence[int], outputs: int, activation: str, layer_norm: bool) -> MLP:
    network = MLP(inputs, hidden, outputs, activation)
    if layer_norm:
        for layer, width in zip(network.hidden, hidden, strict=True):
            layer.norm = GainlessLayerNorm(width)
    return network


class StridedConvolutions(Encoder):
    """The paper's convolutions. Any vectors join their features."""

    def __init__(self, spec: ObservationSpec, image_shape: Sequence[int], cfg: MRQNetworkConfig) -> None:
        super().__init__(spec, "cnn")
        self.activation = getattr(functional, cfg.activation)
        self.layers = nn.ModuleList()
        side = min(image_shape[1:])
        widths = itertools.pairwise([image_shape[0], *cfg.conv_channels])
        for number, (inputs, outputs) in enumerate(widths, 1):
            stride = 1 if number == len(cfg.conv_channels) else 2
            padding = int(side < KERNEL)  # Only a small image needs any.
            self.layers.append(nn.Conv2d(inputs, outputs, KERNEL, stride, padding))
            side = (side + 2 * padding - KERNEL) // stride + 1
        self.size = spec.state_size + count_features(self.convolve, image_shape)

    def convolve(self, images: Tensor) -> Tensor:
        x = images / 255 - 0.5
        for layer in self.layers:
            x = self.activation(layer(x))
        return x

    def encode(self, state: Tensor | None, images: Tensor | None) -> Tensor:
        assert images is not None
        features = run_stack(self.convolve, images)
        return features if state is None else torch.cat([state, features], 1)


class StateEncoder(nn.Module):
    """Observations to zs. With `shift`, images first move at random by up to that many pixels."""

    def __init__(self, spec: ObservationSpec, cfg: MRQNetworkConfig) -> None:
        super().__init__()
        self.spec = spec
        hidden = cfg.encoder_hidden_sizes
        if cfg.encoder == "auto" and spec.image_shape:
            self.encoder = StridedConvolutions(spec, spec.image_shape, cfg)
            hidden = hidden if spec.state_size else []
        else:
            self.encoder = make_encoder(spec, cfg)
        self.body = make_mlp(self.encoder.size, hidden, cfg.latent_size, cfg.activation, cfg.layer_norm)
        self.norm = GainlessLayerNorm(cfg.latent_size) if cfg.layer_norm else nn.Identity()

    def forward(self, observation: Tensor, shift: int = 0) -> Tensor:
        state, images = split_state_and_images(self.spec, observation)
        if images is not None and shift:
            images = random_shift(images, shift)
        return self.body.activation(self.norm(self.body(self.encoder.encode(state, images))))


class StateActionEncoder(nn.Module):
    """zs and an action to zsa. `predict` is the linear model on that."""

    def __init__(self, action_size: int, cfg: MRQNetworkConfig) -> None:
        super().__init__()
        size = cfg.latent_size
        self.action_layer = Linear(action_size, cfg.action_embedding_size)
        inputs = size + cfg.action_embedding_size
        self.body = make_mlp(inputs, cfg.encoder_hidden_sizes, size, cfg.activation, cfg.layer_norm)
        self.next_state = Head(size, size)
        self.outcome = Head(size, cfg.bins + 1)

    def forward(self, zs: Tensor, action: Tensor) -> Tensor:
        return self.body(torch.cat([zs, self.body.activation(self.action_layer(action))], -1))

    def predict(self, zs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each of the actions [B, steps, size]: the next zs, the reward's logits, and the end."""
        embeddings = []
        states = []
        for action in actions.unbind(1):
            embeddings.append(self(zs, action))
            zs = self.next_state(embeddings[-1])
            states.append(zs)
        outcomes = self.outcome(torch.stack(embeddings, 1))
        return torch.stack(states, 1), outcomes[..., :-1], outcomes[..., -1:]


class Critics(nn.ModuleList):
    """zsa to each critic's value, as [critics, B, 1]."""

    def forward(self, zsa: Tensor) -> Tensor:
        return torch.stack([critic(zsa) for critic in self])
