"""The layers that PQN and Rainbow add, and their networks at the papers' sizes."""

import pytest
import torch
from gymnasium import spaces
from helpers import compose
from torch import nn

from sotarl.common.envs.spaces import read_observation_space
from sotarl.common.nn.convolutions import ChannelNorm, SpectralConvolution
from sotarl.common.nn.networks import Linear, make_encoder
from sotarl.common.nn.noisy import FactorizedNoise

ATARI = spaces.Box(0, 255, (4, 84, 84), "uint8")
MINATAR = spaces.Box(0, 1, (10, 10, 4), bool)


def encoder_of(name, space, *overrides):
    return make_encoder(read_observation_space(space), compose(name, "budget=full", *overrides).network)


def count(encoder, layer_type):
    return sum(isinstance(module, layer_type) for module in encoder.modules())


def test_noise_has_mean_zero_and_the_spread_of_its_formula():
    torch.manual_seed(0)
    layer = Linear(4, 50)
    noise = FactorizedNoise(4, 50)
    x = torch.tensor([[3.0, 0, 0, 0]])
    deviations = torch.cat([noise(layer, x) - layer(x) for _ in range(1000)])
    # The square of sign(z) * sqrt(|z|) has this mean.
    mean_square = (2 / torch.pi) ** 0.5
    assert deviations.mean().item() == pytest.approx(0, abs=0.02)
    assert deviations.var().item() == pytest.approx(0.25**2 * mean_square * (9 * mean_square + 1), rel=0.1)


def test_spectral_norm_gives_the_output_and_gradient_of_the_exact_norm():
    torch.manual_seed(0)
    layer = SpectralConvolution(3, 4, 3)
    images = torch.randn(2, 3, 5, 5)
    for _ in range(200):
        layer(images)
    exact = layer.weight / torch.linalg.matrix_norm(layer.weight.flatten(1), 2)
    outputs = [layer(images), nn.functional.conv2d(images, exact, layer.bias)]
    gradients = [torch.autograd.grad(output.square().sum(), layer.weight) for output in outputs]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_spectral_norm_changes_nothing_in_eval_mode():
    layer = SpectralConvolution(3, 4, 3).eval()
    layer.reset_parameters()
    before = layer.direction.clone()
    layer(torch.randn(2, 3, 5, 5))
    assert torch.equal(layer.direction, before)


def test_channel_norm_standardises_each_pixel_alone():
    normalized = ChannelNorm([6])(torch.randn(2, 6, 3, 3) + 5 * torch.randn(2, 1, 3, 3))
    torch.testing.assert_close(normalized.mean(1), torch.zeros(2, 3, 3))
    torch.testing.assert_close(normalized.var(1, correction=0), torch.ones(2, 3, 3), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "side", "spectral"),
    [
        ([], 6, 12),
        (["network.spectral_norm=false"], 6, 0),
        (["network.last_pool=false"], 11, 12),
        (["network.impala=false"], 7, 0),
    ],
)
def test_rainbows_encoder(overrides, side, spectral):
    encoder = encoder_of("rainbow", ATARI, *overrides)
    assert (encoder.size, count(encoder, SpectralConvolution)) == (64 * side**2, spectral)


@pytest.mark.parametrize(
    ("name", "space", "features", "norms"),
    [("pqn_minatar", MINATAR, 16 * 8 * 8, 1), ("pqn_atari", ATARI, 64 * 7 * 7, 3)],
)
def test_pqns_encoders(name, space, features, norms):
    encoder = encoder_of(name, space)
    assert (encoder.size, count(encoder, ChannelNorm)) == (features, norms)
