"""Dreamer's parts against values worked out by hand."""

import math

import pytest
import torch
from helpers import compose, open_loop, small_task
from reference import ACTIONS, STATE, make_agent
from tensordict import TensorDict
from torch import nn

from sotarl.algos.dreamer.world_model import GaussianLatent
from sotarl.common.acting import policy_step
from sotarl.common.batches.sequences import as_steps
from sotarl.common.compile.compiler import Compiler
from sotarl.common.nn.images import ImageDecoder, ImageEncoder


def statistics(means, stds):
    return torch.tensor([[*means, *(math.log(math.expm1(std - 0.1)) for std in stds)]])


def test_kl():
    posterior = statistics([1, 0], [1, 0.5])
    prior = statistics([0, 0], [2, 0.5])
    # log(2 / 1) + (1 + 1) / (2 * 4) - 1 / 2, and nothing from the second dimension.
    assert GaussianLatent(2).kl(posterior, prior).item() == pytest.approx(math.log(2) - 0.25, abs=1e-6)


@pytest.mark.parametrize(("kls", "term", "slope"), [([1.0, 4.0], 3, 0), ([1.0, 7.0], 4, 0.5)])
def test_free_nats_apply_to_the_batchs_mean(kls, term, slope, monkeypatch):
    agent = make_agent("dreamer", "loss.kl_coeff=2")
    kls = torch.tensor(kls, requires_grad=True)
    monkeypatch.setattr(agent.world_model.latent, "kl", lambda *_: kls)
    _, losses = agent.world_model.losses(batch := sequences(2, 1), batch["action"], 0.99)
    loss = agent.model_loss(losses) - losses["reconstruction_loss"] - losses["reward_loss"]
    assert loss.item() == pytest.approx(2 * term)
    assert torch.autograd.grad(loss, kls)[0].tolist() == [2 * slope] * 2


def sequences(steps, count):
    flags = torch.zeros(steps, count, 1, dtype=torch.bool)
    columns = {"observation": STATE, "action": ACTIONS, "reward": 1}
    rows = {key: torch.randn(steps, count, size) for key, size in columns.items()}
    return TensorDict(rows | {"first": flags, "terminated": flags.clone()}, [steps, count])


class Column(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index

    def forward(self, state):
        return state[..., self.index, None]


def test_lambda_returns_and_their_weights():
    agent = make_agent("dreamer", "loss.lmbda=0.5")
    agent.world_model.reward = Column(0)
    agent.critic = Column(1)
    agent.world_model.discount = Column(2)
    agent.alive = torch.tensor([[1.0], [0.0]])
    states = torch.tensor([[1, 10, 0.5], [2, 20, 0.8], [3, 30, 0.9], [4, 40, 0.1]])[:, None].repeat(1, 2, 1)
    returns, weights = agent.lambda_returns(states)
    # 3 + 0.9 * 40 = 39; 2 + 0.8 * (30 + 39) / 2 = 29.6; 1 + 0.5 * (20 + 29.6) / 2 = 13.4
    assert returns[:, 0, 0].tolist() == pytest.approx([13.4, 29.6, 39])
    assert weights[..., 0].T.flatten().tolist() == pytest.approx([1, 0.5, 0.4, 0, 0, 0])


def test_likelihoods_are_half_the_squared_error_and_a_first_step_has_no_reward():
    agent = make_agent("dreamer", *small_task("dreamer"))
    batch = sequences(2, 1)
    model = agent.world_model
    for head in (model.vector_decoder, model.reward, model.discount):
        nn.init.zeros_(head.head.weight)
    nn.init.constant_(model.discount.head.bias, math.log(3))  # A chance of 0.75.
    batch["observation"][:] = 2
    batch["reward"][:] = 3
    batch["first"][0] = True
    batch["terminated"][1] = True
    _, losses = model.losses(batch, batch["action"], 0.9)
    assert losses["reconstruction_loss"].item() == pytest.approx(STATE * 2)
    assert losses["reward_loss"].item() == pytest.approx(4.5 / 2)
    cross_entropy = -(0.9 * math.log(0.75) + 0.1 * math.log(0.25) + math.log(0.25)) / 2
    assert losses["continue_loss"].item() == pytest.approx(cross_entropy)


def test_the_state_is_reset_where_an_episode_starts_and_acting_filters_alike(monkeypatch):
    agent = make_agent("dreamer")
    batch = sequences(4, 1)
    model = agent.world_model
    carry = agent.first_carry(1)
    acted = []
    monkeypatch.setattr(model.latent, "noise", lambda *shape, device: torch.zeros(*shape, model.latent.size))
    for step in (2, 3):
        action, carry = agent.step(batch["observation"][step], None, carry)
        acted.append(carry[:, : model.size])
        batch["action"][step + 1 :] = action.detach()
    carried, _ = model.losses(batch, batch["action"], 0.99)
    batch["first"][2] = True
    reset, _ = model.losses(batch, batch["action"], 0.99)

    torch.testing.assert_close(reset, torch.cat([carried[:2], *acted]))
    assert not torch.allclose(reset[2], carried[2])


@pytest.mark.parametrize("name", ["dreamer", "dreamer_v3"])
def test_deterministic_acting_takes_the_mean_of_the_states_that_training_draws(name):
    """The likeliest class would hide a cue that only shifts the classes' probabilities."""
    agent = make_agent(name)
    size = agent.world_model.size
    observations = torch.randn(1, STATE).expand(20_000, -1)
    _, drawn = policy_step(agent, sample=True)(observations, None, agent.first_carry(20_000))
    _, acted = agent.step(observations[:1], None, agent.first_carry(1))
    torch.testing.assert_close(acted[0, :size], drawn[:, :size].mean(0), atol=0.05, rtol=0)


def test_the_noisy_action_feeds_the_state_and_the_collector_clears_it():
    with open_loop("dreamer", *small_task("dreamer"), "env.max_episode_steps=129") as loop:
        loop.collector.random_frames = 0
        for _ in range(128):
            action = loop.collector.step()["action"]
        assert loop.collector.carry[0, -1] == action.item()
        loop.collector.step()
        assert not loop.collector.state_dict()["carry"].any()


def test_the_recurrence_is_a_gru():
    recurrence = make_agent("dreamer").world_model.recurrence
    gru = nn.GRUCell(16, 16)
    for ours, side in ((recurrence.from_input, "ih"), (recurrence.from_memory, "hh")):
        ours.weight.data = getattr(gru, f"weight_{side}").T
        ours.bias.data = getattr(gru, f"bias_{side}")[None]
    state = torch.randn(2, 20)
    action = torch.randn(2, ACTIONS)
    x = nn.functional.elu(recurrence.dense(torch.cat([state[:, 16:], action], 1)))
    torch.testing.assert_close(recurrence(state, action), gru(x, state[:, :16]))


def test_sequences_keep_an_episodes_last_observation_and_the_next_ones_first():
    def column(*values):
        return torch.tensor(values)[None, :, None]

    after = {
        "observation": column(1, 2, 11, 12),
        "reward": column(5, 6, 7, 8),
        "terminated": column(0, 1, 0, 0) > 0,
    }
    rows = {
        "observation": column(0, 1, 10, 11),
        "action": column(-1, -2, -3, -4),
        "ended": after["terminated"],
    }
    steps = as_steps(TensorDict(rows | {"next": after}, [1, 4]))
    assert {key: value.flatten().tolist() for key, value in steps.items()} == {
        "observation": [0, 1, 2, 10, 11],
        "action": [0, -1, -2, 0, -3],
        "reward": [0, 5, 6, 0, 7],
        "terminated": [0, 0, 1, 0, 0],
        "first": [1, 0, 0, 1, 0],
    }


def test_the_defaults_are_the_papers_convolutions():
    channels = compose("dreamer", "budget=full").network.conv_channels
    decoder = ImageDecoder(230, (3, 64, 64), channels)
    layers = [(layer.in_channels, layer.kernel_size[0]) for layer in decoder.layers[::2]]
    assert layers == [(1024, 5), (128, 5), (64, 6), (32, 6)]
    assert ImageEncoder((3, 64, 64), channels).size == 1024


@pytest.mark.parametrize(("size", "layers"), [((4, 7), 1), ((10, 11), 2), ((22, 23), 3), ((84, 47), 4)])
def test_the_decoder_gives_back_the_images_size(size, layers):
    assert ImageDecoder(5, (2, *size), [3] * layers)(torch.zeros(1, 5)).shape == (1, 2, *size)


@pytest.mark.parametrize(
    ("name", "graphs"), [("dreamer", 8), pytest.param("dreamer_v3", 5, marks=pytest.mark.slow)]
)
def test_the_graphs_do_not_grow_with_the_sequence_length(name, graphs, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        Compiler, "_compile_graph", lambda _, graph, inputs: sizes.append(len(graph.graph.nodes)) or graph
    )
    for length in (4, 50):
        with open_loop(name, *small_task(name), f"optim.sequence_length={length}", "compile.compile=true"):
            pass
    shorts, longs = torch.tensor(sizes).view(2, -1)
    assert len(shorts) == graphs and (longs <= shorts).all()


def test_each_frame_is_stored_once_as_bytes_in_memory_that_never_moves():
    task = [
        "env.name=tiny_envs:Cue-v0",
        "env.kwargs.pixels=true",
        "env.from_pixels=false",
        "env.frame_skip=1",
    ]
    with open_loop("dreamer", *task, "network.conv_channels=[2]", "replay_buffer.size=40") as loop:
        store = loop.replay.buffer._contents._table._frames
        address = store._frames.tensor.data_ptr()
        for _ in range(100):
            loop.iterate()
        assert (store._frames.tensor.dtype, store._frames.tensor.data_ptr()) == (torch.uint8, address)
        assert store.count() <= 1 + 50 * 3  # Fifty episodes of three observations.
        batch = loop.replay.sample()
        rows = batch["observation"][:, :, 0, :, 0].argmax(-1)
        assert (rows[1:] < 4).equal(batch["first"][1:, :, 0])
