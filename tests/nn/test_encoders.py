"""`network.encoder` and `network.layer_norm`, on single networks."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import compose
from own_encoders import Awkward, Recorder
from torch import nn

from sotarl.common.config import NetworkConfig
from sotarl.common.envs.spaces import read_observation_space, read_spaces
from sotarl.common.errors import UserError
from sotarl.common.nn.actor_critic import ActorCritic
from sotarl.common.nn.describe import check_network_keys, describe_networks
from sotarl.common.nn.networks import MLP, Head, Network, add_layer_norm, glorot_init, make_encoder
from sotarl.common.nn.normalizer import Normalizer
from sotarl.scripts import Script

VECTOR = spaces.Box(-1, 1, (3,))
MIXED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(-5, 5, (2, 2)), spaces.Discrete(3, start=-1)]),
    camera=spaces.Box(0, 255, (2, 8, 8, 3), np.uint8),
    depth=spaces.Box(0, 255, (8, 8), np.uint8),
    keys=spaces.MultiDiscrete([2, 4], start=[1, 0]),
    lamps=spaces.MultiBinary(2),
)


def settings(encoder="auto", **keys):
    return NetworkConfig(
        hidden_sizes=[8], activation="relu", conv_channels=(4, 4, 4), encoder=encoder, **keys
    )


def encode(space, observations, normalizer=None):
    spec = read_observation_space(space)
    normalizer = normalizer or Normalizer(compose("ppo"), spec)
    return normalizer(torch.tensor(np.stack([spec.encode(observation) for observation in observations])))


def samples(space, count=5):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def test_an_own_encoder_gets_the_batch_in_the_structure_of_the_space():
    encoder = make_encoder(read_observation_space(MIXED), settings(Recorder))
    observations = samples(MIXED)
    assert encoder(encode(MIXED, observations)).shape == (5, encoder.size) == (5, 2 * 8 * 8 * 3)
    assert encoder.module.space == MIXED

    def column(pick, dtype):
        return torch.tensor(np.stack([pick(observation) for observation in observations]), dtype=dtype)

    expected = {
        "arm": (column(lambda x: x["arm"][0], torch.float32), column(lambda x: x["arm"][1], torch.int64)),
        "camera": column(lambda x: x["camera"] / 255, torch.float32),
        "depth": column(lambda x: x["depth"] / 255, torch.float32),
        "keys": column(lambda x: x["keys"], torch.int64),
        "lamps": column(lambda x: x["lamps"], torch.float32),
    }
    torch.testing.assert_close(encoder.module.batch, expected)
    assert isinstance(encoder.module.batch["arm"], tuple)


def test_normalising_leaves_an_own_encoders_categories_readable():
    """A category that has never varied would be standardised to all zeros."""
    spec = read_observation_space(MIXED)
    cfg = compose("ppo", "env.normalize_observation=true", "network.encoder=own_encoders:Recorder")
    normalizer = Normalizer(cfg, spec)
    observations = [sample | {"keys": np.array([2, 3])} for sample in samples(MIXED)]
    normalizer.observe_observations(np.stack([spec.encode(observation) for observation in observations]))
    encoder = make_encoder(spec, cfg.network)
    encoder(encode(MIXED, observations, normalizer))
    assert encoder.module.batch["keys"].tolist() == [[2, 3]] * 5
    assert encoder.module.batch["arm"][0].mean(0).abs().max() < 1e-5


def encoder_that(forward):
    class Custom(nn.Module):
        def __init__(self, space):
            super().__init__()

        def forward(self, batch):
            return forward(batch)

    return Custom


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("own_encoders:Awkwart", "Did you mean 'Awkward'"),
        ("no_such_module:Encoder", "neither installed nor in"),
        ("own_encoders:Parity", "not a subclass of torch.nn.Module"),
        (nn.Linear, "could not be built from Box.*out_features"),
        (
            encoder_that(lambda x: x.permute(0, 3, 1, 2)),
            r"failed on the batch float32 \[1, 3\].*test_encoders.py, line",
        ),
        (encoder_that(lambda x: x[:, None]), r"returned float32 \[1, 1, 3\]"),
        (encoder_that(lambda x: (x, None)), r"returned \(float32 \[1, 3\], NoneType\)"),
        (encoder_that(lambda x: x[:1]), r"returned float32 \[1, 3\] for the batch float32 \[3, 3\]"),
        (encoder_that(lambda x: x[:, :0]), r"returned float32 \[1, 0\]"),
        (encoder_that(lambda x: x @ x.T), "depends on the size of the batch"),
        ("cnn", "needs an image or a grid"),
    ],
)
def test_a_wrong_encoder_is_refused(encoder, message):
    with pytest.raises(UserError, match=message):
        make_encoder(read_observation_space(VECTOR), settings(encoder))


def test_the_trial_run_and_the_initialisers_leave_an_own_encoder_alone():
    class Ones(Awkward):
        def __init__(self, space):
            super().__init__(space)
            self.convolution = nn.Conv2d(1, 1, 2)
            nn.init.ones_(self.convolution.weight)

    cfg = compose("ppo").network.model_copy(update={"encoder": Ones})
    model = ActorCritic(read_spaces(VECTOR, spaces.Discrete(2)), cfg)
    glorot_init(model)
    module = model.network.encoder.module
    assert (module.convolution.weight == 1).all() and module.norm.num_batches_tracked == 0


def test_mlp_flattens_everything():
    space = spaces.Dict(camera=spaces.Box(0, 255, (4, 4), np.uint8), speed=VECTOR)
    observations = samples(space)
    expected = [[*x["speed"], *x["camera"].ravel() / 255] for x in observations]
    encoder = make_encoder(read_observation_space(space), settings("mlp"))
    np.testing.assert_allclose(encoder(encode(space, observations)), expected, atol=1e-6)
    assert encoder.size == 19


@pytest.mark.parametrize("name", ["cnn", "impala"])
@pytest.mark.parametrize(
    ("grid", "as_image"),
    [
        (spaces.Box(0, 1, (10, 10, 4), bool), lambda x: x.transpose(2, 0, 1)),
        (spaces.Box(0, 1, (7, 7, 20), np.uint8), lambda x: x.transpose(2, 0, 1)),
        (spaces.Box(0, 1, (3, 40, 36)), lambda x: x),
        (spaces.Box(-1, 1, (6, 7)), lambda x: x[None]),
        (spaces.MultiDiscrete(np.full((5, 4), 3)), lambda x: np.eye(3)[x].transpose(2, 0, 1)),
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), lambda x: x.transpose(2, 0, 1) / 255),
    ],
)
def test_convolutions_see_a_grid_and_vectors_join_their_features(name, grid, as_image):
    space = spaces.Dict(grid=grid, speed=VECTOR)
    observations = samples(space)
    encoder = make_encoder(read_observation_space(space), settings(name))
    seen = []
    encoder.stacks[0].register_forward_pre_hook(lambda module, inputs: seen.extend(inputs))
    features = encoder(encode(space, observations))
    np.testing.assert_allclose(seen[0], [as_image(x["grid"]) for x in observations], atol=1e-6)
    np.testing.assert_allclose(features[:, :3].detach(), [x["speed"] for x in observations])
    assert features.shape == (5, encoder.size)


def test_each_member_of_an_ensemble_has_its_own_layer_norm():
    network = Network(read_observation_space(VECTOR), 2, settings(layer_norm=True), ensemble=3)
    hidden, head = network.layers
    for parameter in hidden.norm.parameters():
        nn.init.normal_(parameter)
    state = torch.randn(5, 3)
    expected = []
    for i in range(3):
        x = state @ hidden.weight[i] + hidden.bias[i]
        x = nn.functional.layer_norm(x, [8], hidden.norm.weight[i, 0], hidden.norm.bias[i, 0])
        expected.append(x.relu() @ head.weight[i] + head.bias[i])
    torch.testing.assert_close(network(state), torch.stack(expected))
    torch.testing.assert_close(network(state, None, torch.tensor([2, 0])), torch.stack(expected[::-2]))


def test_a_subclass_replaces_the_encoder_the_body_and_the_head():
    class Doubling(nn.Module):
        size = 3

        def forward(self, x, members=None):
            return 2 * x

    class Custom(Network):
        def build_encoder(self, spec):
            return Doubling()

        def build_body_layer(self, inputs, outputs):
            return Doubling()

        def build_head(self, inputs, outputs):
            return Doubling()

    network = Custom(read_observation_space(VECTOR), 3, settings())
    assert network(torch.tensor([[1.0, -1.0, 2.0]])).tolist() == [[8, 0, 16]]


@pytest.mark.parametrize(
    ("name", "encoder", "expected"),
    [
        ("sac", "auto", "actor (mlp encoder, 1,382 parameters), critics (mlp encoder, 2,626 parameters)"),
        (
            "ppo",
            "own_encoders:Awkward",
            "model.network (own_encoders:Awkward encoder, 1,487 parameters), "
            "model.critic (own_encoders:Awkward encoder, 1,421 parameters)",
        ),
    ],
)
def test_the_description_counts_each_trained_network(name, encoder, expected):
    agent = Script(name).load()(compose(name, f"network.encoder={encoder}"), read_spaces(VECTOR, VECTOR))
    assert describe_networks(agent) == f"Networks: {expected}."


def test_keys_that_a_users_networks_do_not_follow_are_refused():
    agent = nn.ModuleList([MLP(3, [4], 1, "relu"), Head(1, 1)])
    partly = nn.ModuleList([copy.deepcopy(agent), nn.LayerNorm(2)])
    check_network_keys(agent, settings())
    with pytest.raises(UserError, match=r"without network\.encoder"):
        check_network_keys(agent, settings("mlp"))
    for module in (agent, partly):
        with pytest.raises(UserError, match="without layer norm"):
            check_network_keys(module, settings(layer_norm=True))
    add_layer_norm(agent)
    check_network_keys(agent, settings(layer_norm=True))
