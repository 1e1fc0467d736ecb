"""Flow matching over chunks of actions: Diffusion Policy (Chi et al., 2023, https://arxiv.org/abs/2303.04137),
with the straight paths of Lipman et al., 2023, in place of diffusion.

A flow turns noise into the next few actions, so two good ways to act are never averaged into a bad one.
The policy takes those actions one by one, which keeps it to its choice.

Departures from the paper: gated layers take the U-Net's place, and the flow learns only what a linear fit on
the state leaves over. By default the noise is from a fixed list, so acting repeats and can be exported.
"""

import functools
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn import functional

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.batches.demonstrations import around
from sotarl.common.carries import Chunks
from sotarl.common.config import Config, Fraction, OfflineOptim, Section
from sotarl.common.config.cloning import CloningConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.nn.augmentation import random_shift
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.flow import flow_matching_loss, follow_flow
from sotarl.common.nn.layers import LayerNorm
from sotarl.common.nn.networks import Linear, Network, frozen_copy, make_encoder, polyak_update
from sotarl.common.nn.optim import AdamW
from sotarl.common.nn.parts import split_state_and_images
from sotarl.common.spec import Spec

# The length of the list of noise. It is a prime, so that plans at any interval use all of it.
FIXED_NOISES = 61
# Each angle mixes two noises, and turns by about this many radians for a unit of the observation's features.
ANGLES = 8
TURN_RATE = 5
IMAGE_FEATURES = 64
MOST_STATE_VALUES = 1_024
# Of the linear fit: the most rows that it reads, its penalty, and the least spread that it may leave.
FITTED_ROWS = 20_000
RIDGE = 1e-4
LEAST_SPREAD = 1e-4


class FlowBCOptim(OfflineOptim):
    weight_decay: NonNegativeFloat = Field(description="The decoupled weight decay.")
    warmup_steps: NonNegativeInt = Field(description="Updates over which the learning rate rises from 0.")
    target_update_polyak: Fraction = Field(
        lt=1, description="The share of the averaged weights, which act, that an update keeps."
    )


class FlowBCLossConfig(Section):
    flow_steps: PositiveInt = Field(le=100, description="The Euler steps from noise to a chunk of actions.")
    noise_scale: NonNegativeFloat = Field(
        description="Multiplies the fixed noise that it acts with. Lower is nearer to the usual action, but "
        "0 may fall between two good ones. sample=True always draws new noise, at 1."
    )
    image_shift: Fraction = Field(
        description="Training moves each image by up to this share of its width, so that it is not memorised."
    )


class FlowBCConfig(CloningConfig):
    optim: FlowBCOptim
    loss: FlowBCLossConfig


class States(nn.Module):
    """From a history [B, steps, ...], the columns of the state that the policy may read, side by side."""

    columns: Tensor

    def __init__(self, inputs: SeveralObservations) -> None:
        super().__init__()
        parts = [part for part in inputs.spec.parts if not part.is_image]
        is_read = [part.is_read for part in parts for _ in range(part.encoded_shape[0])]
        if sum(is_read) * inputs.count > MOST_STATE_VALUES:
            is_read = []  # It is a grid or the like, which is the encoder's job.
        self.register_buffer("columns", torch.tensor(is_read).nonzero()[:, 0], persistent=False)
        self.size = inputs.count * sum(is_read)

    def forward(self, history: Tensor) -> Tensor:
        if not self.size:
            return torch.zeros(len(history), 0, device=history.device)
        return history.flatten(2).index_select(2, self.columns).flatten(1)


class ImageFeatures(nn.Module):
    """Few features of the images, beside the state. Thousands would drown the state and the flow's point."""

    def __init__(self, inputs: SeveralObservations, cfg: Any) -> None:
        super().__init__()
        self.encoder = make_encoder(inputs, cfg)
        self.summary = Linear(self.encoder.size, IMAGE_FEATURES)
        self.summary.add_layer_norm()
        self.states = States(inputs)
        self.size = IMAGE_FEATURES + self.states.size

    def forward(self, history: Tensor) -> Tensor:
        features = self.summary(self.encoder(history))
        return torch.cat([features, self.states(history)], 1) if self.states.size else features


class GatedLayer(nn.Module):
    """A gated linear unit (Shazeer, 2020). It multiplies features, which a plain layer learns slowly."""

    def __init__(self, inputs: int, outputs: int, cfg: Any) -> None:
        super().__init__()
        # Not one layer with two halves: joining their gradients is slow on a CPU.
        self.gate = Linear(inputs, outputs)
        self.value = Linear(inputs, outputs)
        self.activation = getattr(functional, cfg.activation)
        self.norm = LayerNorm([outputs]) if cfg.layer_norm else nn.Identity()

    def forward(self, x: Tensor, total: Tensor | None) -> tuple[Tensor, Tensor]:
        """The next layer's input, and the running sum of the outputs, which starts anew at another width."""
        output = self.activation(self.gate(x)) * self.value(x)
        total = output if total is None or total.shape[-1] != output.shape[-1] else total + output
        return self.norm(total), total


class Flow(Network):
    def build_body_layer(self, inputs: int, outputs: int) -> nn.Module:
        return GatedLayer(inputs, outputs, self.cfg)

    def from_features(self, x: Tensor, action: Any = None, members: Any = None) -> Tensor:
        *body, head = self.layers
        x, total = torch.cat([x, action], -1), None
        for layer in body:
            x, total = layer(x, total)
        return head(x)

    def build_encoder(self, spec: Any) -> Any:
        return ImageFeatures(spec, self.cfg) if spec.spec.image_shape else make_encoder(spec, self.cfg)


class LinearFit(nn.Module):
    """A first guess at the chunk, from the states, and the spread of its errors.

    Where an action is a position near the robot's own, the flow then learns the small step and not the
    position. With no state, this standardises the actions.
    """

    weight: Tensor
    bias: Tensor
    spread: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(inputs, outputs))
        self.register_buffer("bias", torch.zeros(outputs))
        self.register_buffer("spread", torch.ones(outputs))

    def forward(self, states: Tensor) -> Tensor:
        if not len(self.weight):
            return self.bias
        with torch.autocast(states.device.type, enabled=False):  # bf16 is coarser than the fit's errors.
            return states @ self.weight + self.bias

    def fit(self, states: Tensor, chunks: Tensor) -> None:
        x, y = (values.double() - values.double().mean(0) for values in (states, chunks))
        penalty = RIDGE * len(x) * torch.eye(x.shape[1], device=x.device)
        self.weight.copy_(torch.linalg.solve(x.T @ x + penalty, x.T @ y))
        self.bias.copy_((chunks - states @ self.weight).mean(0))
        self.spread.copy_((chunks - self(states)).square().mean(0).sqrt().clamp(min=LEAST_SPREAD))


class FlowBC(OffPolicyAgent):
    config_type = FlowBCConfig
    action_kinds = ("continuous",)
    learns_from = "actions"
    policy_modules = ("averaged_flow", "guess", "fixed_noise", "turn")
    acting_keys = ("loss.flow_steps", "loss.noise_scale")
    cfg: FlowBCConfig
    fixed_noise: Tensor
    turn: Tensor

    def __init__(self, cfg: FlowBCConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        history = cfg.network.history_length
        size = cfg.network.chunk_length * spec.action.size
        inputs: Any = SeveralObservations(spec.observation, history)
        self.flow = Flow(inputs, size, cfg.network, action_size=size + 1)
        self.averaged_flow = frozen_copy(self.flow)
        self.states = States(inputs)
        self.guess = LinearFit(self.states.size, size)
        decay, warmup = cfg.optim.weight_decay, cfg.optim.warmup_steps
        self.optim = AdamW(self.flow.parameters(), cfg.optim, decay=decay, warmup=warmup)
        self.register_buffer("fixed_noise", torch.randn(FIXED_NOISES, 2 * ANGLES * size))
        features = self.flow.encoder.size
        self.register_buffer("turn", TURN_RATE * torch.randn(ANGLES, features) / features**0.5)
        self.chunks = Chunks(cfg.network, spec)
        # The carry starts with the episode's place in the list of noise.
        self.carry_size = 1 + self.chunks.size
        self.register_load_state_dict_post_hook(train_on_from_average)

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        """It can also clone actions that have no bounds."""
        super(OffPolicyAgent, cls).check_actions(cfg, spec)

    def study(self, dataset: Dataset) -> None:
        super().study(dataset)
        network, spec = self.cfg.network, self.spec.observation
        bounds = torch.from_numpy(dataset.episode_bounds)
        rows = torch.from_numpy(~dataset.is_held_out).nonzero()[:, 0]
        rows = rows[torch.randperm(len(rows))[:FITTED_ROWS]]
        chunks = torch.from_numpy(dataset.action[around(rows, 0, network.chunk_length, bounds).numpy()])
        states = torch.zeros(len(rows), 0, device=self.device)
        if self.states.size:
            seen = around(rows, 1 - network.history_length, 1, bounds).numpy()
            # The state's bytes come first, so no image is read.
            states = torch.from_numpy(spec.state(dataset.observation[seen, : 4 * spec.state_size]))
            moments = self.normalizer.states
            states = states.to(self.device)
            states = self.states(states if moments is None else moments.standardize(states))
        self.guess.fit(states, chunks.flatten(1).to(self.device))

    def with_history_axis(self, observation: Tensor) -> Tensor:
        return observation if self.cfg.network.history_length > 1 else observation.unsqueeze(1)

    def noise_at(self, place: Tensor, features: Tensor) -> Tensor:
        """A mix of the fixed noises at this place in the list, which is still a standard normal.

        The observation decides the mix. Otherwise every episode would meet the same noise at the same step,
        and one unlucky noise would spoil them all.
        """
        noises = functional.embedding(place[:, 0].long(), self.fixed_noise).unflatten(1, (2 * ANGLES, -1))
        angles = (features.unsqueeze(1) * self.turn).sum(2)
        shares = torch.cat([angles.cos(), angles.sin()], 1) / ANGLES**0.5
        return (shares.unsqueeze(2) * noises).sum(1)

    def plans(self, observation: Tensor, place: Tensor | None = None, exploring: bool = False) -> Tensor:
        """The averaged flow's actions [B, chunk_length, size]. With no `place`, it draws its noise."""
        history = self.with_history_axis(observation)
        features = self.averaged_flow.encoder(history)
        if place is None or exploring:
            noise = torch.randn(len(features), len(self.guess.spread), device=self.device)
        else:
            noise = self.noise_at(place, features)
        noise = noise if exploring else self.cfg.loss.noise_scale * noise
        error = follow_flow(self.averaged_flow, features, noise, self.cfg.loss.flow_steps)
        chunk = self.guess(self.states(history)) + self.guess.spread * error
        chunk = chunk.clamp(-1, 1) if self.spec.action.bounded else chunk
        return chunk.unflatten(1, (-1, self.spec.action.size))

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        place = carry[:, :1]
        plans = functools.partial(self.plans, place=place, exploring=exploring)
        action, rest = self.chunks.step(observation, carry[:, 1:], plans)
        return action, torch.cat([(place + 1) * (place < FIXED_NOISES - 1), rest], 1)

    def shifted(self, history: Tensor) -> Tensor:
        """All of a row's images move alike, so that motion looks the same."""
        spec = self.spec.observation
        if spec.image_shape is None or not (most := round(self.cfg.loss.image_shift * spec.image_shape[-1])):
            return history
        state, images = split_state_and_images(spec, history.flatten(0, 1))
        assert images is not None
        moved = random_shift(images.reshape(len(history), -1, *spec.image_shape[1:]), most)
        moved = moved.reshape(images.shape)
        return (moved if state is None else torch.cat([state, moved.flatten(1)], 1)).reshape(history.shape)

    def update(self, batch: TensorDict) -> Metrics:
        history = self.with_history_axis(batch["observation"])
        guess = self.guess(self.states(history))
        error = (batch["action"] - guess) / self.guess.spread
        loss = flow_matching_loss(self.flow, self.flow.encoder(self.shifted(history)), error)
        self.optim.minimize(loss)
        # The average is short at first, so that the random first weights soon leave it.
        kept: Any = (self.optim.steps / (self.optim.steps + 9)).clamp(max=self.cfg.optim.target_update_polyak)
        polyak_update(self.averaged_flow, self.flow, kept)
        return {"flow_loss": loss}


def train_on_from_average(agent: FlowBC, keys: Any) -> None:
    """A policy file holds only the averaged weights. With `pretrained=`, training starts from those."""
    if any(key.startswith("flow.") for key in keys.missing_keys):
        agent.flow.load_state_dict(agent.averaged_flow.state_dict())


if __name__ == "__main__":
    from sotarl import main

    main(FlowBC, "flow_bc")
