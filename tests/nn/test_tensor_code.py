"""Networks, distributions, optimisers and normalisers against PyTorch's own, or NumPy."""

import copy

import numpy as np
import pytest
import torch
from helpers import compose, open_loop
from torch import distributions, nn

from sotarl.common.config import NetworkConfig, OptimConfig
from sotarl.common.nn.batch_renorm import BatchRenorm
from sotarl.common.nn.distributions import Categorical, Gaussian, TanhGaussian
from sotarl.common.nn.networks import Network
from sotarl.common.nn.normalizer import Normalizer
from sotarl.common.nn.optim import Adam, RMSProp
from sotarl.common.spec import ObservationSpec, Part

STATE = ObservationSpec(parts=[Part(kind="values", shape=(3,))])
OPTIM = OptimConfig(lr=0.1, anneal_lr=True, gamma=0.9, max_grad_norm=None)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("outputs", [1, 4])
def test_an_ensemble_is_independent_mlps(outputs):
    cfg = NetworkConfig(hidden_sizes=[8], activation="relu", conv_channels=(1, 1, 1))
    network = Network(STATE, outputs, cfg, action_size=2, ensemble=3)
    state = torch.randn(5, 3)
    action = torch.randn(5, 2)
    (first, last) = network.layers
    inputs = torch.cat([state, action], 1)
    expected = [
        (inputs @ first.weight[i] + first.bias[i]).relu() @ last.weight[i] + last.bias[i] for i in range(3)
    ]
    torch.testing.assert_close(network(state, action), torch.stack(expected))
    torch.testing.assert_close(network(state, action, torch.tensor([2, 0])), torch.stack(expected[::-2]))


def test_on_policy_networks_start_orthogonal():
    with open_loop("ppo") as loop:
        model = loop.agent.model
    for layer, gain in [
        (model.network.layers[1], 2**0.5),
        (model.network.layers[2], 0.01),
        (model.critic.layers[2], 1),
    ]:
        torch.testing.assert_close(layer.weight.T @ layer.weight / gain**2, torch.eye(layer.weight.shape[1]))
        assert not layer.bias.any()


def test_a_saturated_tanh_has_a_finite_log_probability():
    action, log_prob = TanhGaussian(torch.tensor([[50.0, -50.0, 0.0, 0.0]])).sample()
    assert action.tolist() == [[1, -1]] and log_prob.isfinite().all()


def test_gaussian():
    mean = torch.randn(4000, 2)
    log_std = torch.tensor([-1.0, 0.5])
    ours = Gaussian(mean, log_std)
    theirs = distributions.Normal(mean, log_std.exp())
    action = ours.sample()
    torch.testing.assert_close((action - mean).std(0), log_std.exp(), rtol=0.05, atol=0)
    torch.testing.assert_close(ours.log_prob(action), theirs.log_prob(action).sum(1, keepdim=True))
    torch.testing.assert_close(ours.entropy(), theirs.entropy().sum(1, keepdim=True))


def test_categorical_with_two_dimensions():
    logits = torch.randn(5).expand(20_000, 5)
    ours = Categorical(logits, [2, 3])
    theirs = [distributions.Categorical(logits=x) for x in logits.split([2, 3], 1)]
    action = ours.sample()
    for column, expected in zip(action.T, theirs, strict=True):
        torch.testing.assert_close(column.bincount() / 20_000, expected.probs[0], rtol=0, atol=0.015)
    log_prob = theirs[0].log_prob(action[:, 0]) + theirs[1].log_prob(action[:, 1])
    torch.testing.assert_close(ours.log_prob(action)[:, 0], log_prob)
    torch.testing.assert_close(ours.entropy()[:, 0], theirs[0].entropy() + theirs[1].entropy())


@pytest.mark.parametrize("as_traced", [False, True])
def test_adam_with_clipping_decay_and_annealing(as_traced, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: as_traced)
    ours = nn.Linear(4, 3)
    theirs = copy.deepcopy(ours)
    options = {"betas": (0.5, 0.9), "eps": 1e-2, "weight_decay": 0.1}
    adam = Adam(ours.parameters(), OPTIM.model_copy(update={"max_grad_norm": 0.5}), **options)
    expected = torch.optim.Adam(theirs.parameters(), **options)
    for step in range(10):
        x = torch.randn(6, 4)
        adam.schedule(step / 10)
        adam.minimize(ours(x).square().mean())
        expected.param_groups[0]["lr"] = 0.1 * (1 - step / 10)
        expected.zero_grad()
        theirs(x).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        expected.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("centered", "initial", "spread"), [(False, 1.0, 0.9 + 0.4), (True, 0.0, 0.4 - 0.04)]
)
def test_rmsprop_has_eps_inside_the_root(centered, initial, spread):
    weight = nn.Parameter(torch.zeros(()))
    RMSProp([weight], OPTIM, decay=0.9, eps=0.5, centered=centered, initial=initial).minimize(2 * weight)
    assert weight.item() == pytest.approx(-0.1 * 2 / (spread + 0.5) ** 0.5)


def test_batch_renorm_is_batch_norm_until_warm_then_does_not_drift():
    norm = BatchRenorm((1, 3), warmup=10)
    x = 2 * torch.randn(64, 3) + 3
    expected = nn.functional.batch_norm(x, None, None, training=True, eps=1e-3)
    torch.testing.assert_close(norm(x, train=True), expected)
    for _ in range(1500):
        norm(x, train=True)
    torch.testing.assert_close(norm(x, train=True), expected, rtol=0, atol=1e-3)
    torch.testing.assert_close(norm(x, train=False), expected, rtol=0, atol=1e-3)


def test_batch_renorm_follows_the_running_statistics_within_its_limits():
    x = torch.tensor([[0.0, 90.0], [2.0, 110.0]])
    found = BatchRenorm((1, 2), warmup=0)(x, train=True)
    torch.testing.assert_close(found, torch.tensor([[0.0, 5 - 3], [2.0, 5 + 3]]), rtol=0, atol=2e-3)


def test_the_normaliser_tracks_states_and_discounted_returns():
    cfg = compose("ppo", "env.normalize_observation=true", "env.normalize_reward=true", "optim.gamma=0.5")
    normalizer = Normalizer(cfg, STATE)
    states = np.random.default_rng(0).normal(1000, 2, (2, 30, 3))
    for chunk in np.split(states, [1, 7], 1):
        normalizer.observe_observations(chunk)
    expected = (states - states.mean((0, 1))) / states.std((0, 1))
    np.testing.assert_allclose(normalizer(torch.tensor(states).float()), expected, atol=1e-3)
    assert normalizer(torch.zeros(1, 3)).tolist() == [[-10] * 3]

    done = np.array([[False, True, False], [False, False, False]])[..., None]
    for steps in (slice(0, 2), slice(2, 3)):
        normalizer.observe_rewards(np.ones((2, 3, 1), np.float32)[:, steps], done[:, steps])
    assert normalizer.reward(torch.ones(1)).item() == pytest.approx(1 / np.std([1, 1.5, 1, 1, 1.5, 1.75]))


def test_the_normaliser_brings_out_the_pixels_that_change():
    spec = ObservationSpec(parts=[Part(kind="image_chw", shape=(2, 3, 4))])
    normalizer = Normalizer(compose("ppo", "env.normalize_observation=true"), spec)
    images = np.full((2, 5, 2, 3, 4), 200, np.uint8)
    images[0, 0, 1, 2, 3] = 100
    torch.testing.assert_close(normalizer(torch.tensor(images)), torch.tensor(images).float())
    normalizer.observe_observations(images)
    expected = (images - images.mean((0, 1))) / (images.var((0, 1)) + 10**2) ** 0.5
    np.testing.assert_allclose(normalizer(torch.tensor(images)) / 255, expected, atol=1e-5)
