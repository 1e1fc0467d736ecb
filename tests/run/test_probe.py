"""The probe of a policy file shows a change in acting, but neither rounding nor noise."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import compose
from torch import nn

from sotarl.algos.ppo.ppo import PPO
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.run.probe import GPU_ROUNDING, find_difference, record_probe

VECTOR = spaces.Box(-np.inf, np.inf, (3,))
IMAGE = spaces.Box(0, 255, (84, 84, 3), np.uint8)
MIXED = spaces.Dict(camera=IMAGE, gear=spaces.Discrete(3, start=5), speed=spaces.Box(100, np.inf, (2,)))


class Scaled(nn.Module):
    scale = 1.0

    def __init__(self, space):
        super().__init__()

    def forward(self, batch):
        return self.scale * (batch["camera"].mean((1, 2)) if isinstance(batch, dict) else batch)


def make_agent(*keys, space=VECTOR, action=None, encoder=Scaled, agent_type=PPO, masked=False):
    torch.manual_seed(0)
    cfg = compose("ppo", *keys)
    cfg = cfg.model_copy(update={"network": cfg.network.model_copy(update={"encoder": encoder})})
    spec = read_spaces(space, action or spaces.Discrete(3))
    return agent_type(cfg, spec.masked() if masked else spec).eval()


@pytest.mark.parametrize(
    ("keys", "options"),
    [([], {}), ([], {"masked": True}), ([], {"space": MIXED}), (["network.recurrent=gru"], {})],
)
def test_a_changed_encoder_shows_where_every_argmax_stays(keys, options, monkeypatch):
    agent = make_agent(*keys, **options)
    agent.model.network.layers[-1].bias.data += torch.tensor([2.0, 1.0, 0.0])
    probe = record_probe(agent)
    assert probe["observations"].nbytes < 100_000 and find_difference(agent, probe) is None
    monkeypatch.setattr(Scaled, "scale", 1.02)
    assert torch.equal(record_probe(agent)["actions"], probe["actions"])
    assert "outputs of its layer model.network" in find_difference(agent, probe)


def test_the_observations_cover_the_space_and_stay_inside_it():
    space = spaces.Box(np.float32([100, -np.inf, 0]), np.float32([200, -5, 1e-6]))
    rows = record_probe(make_agent(space=space))["observations"][0].numpy()
    assert all(map(space.contains, rows)) and (rows.std(0) > [10, 1, 1e-7]).all()


@pytest.mark.parametrize(("error", "rounding"), [(1e-6, {}), (5e-4, {"rounding": GPU_ROUNDING})])
def test_another_machines_rounding_is_allowed_even_at_ties(error, rounding):
    agent = make_agent("network.recurrent=gru")
    head = agent.model.network.layers[-1].weight.data
    head.copy_(1000 * head[:, :1])
    probe = record_probe(agent) | rounding
    for weight in agent.parameters():
        weight.data *= 1 + error * torch.randn_like(weight)
    before = [weight.clone() for weight in agent.parameters()]
    assert (record_probe(agent)["actions"] != probe["actions"]).float().mean() > 0.1
    assert find_difference(agent, probe) is None
    assert all(map(torch.equal, before, agent.parameters()))


class Noisy(PPO):
    gain = 1.0

    def act(self, observation):
        return self.gain * self.explore(observation)


def test_noise_in_acting_is_repeated_or_else_left_out(monkeypatch):
    agent = make_agent(action=spaces.Box(-1, 1, (2,)), agent_type=Noisy)
    probe = record_probe(agent)
    from_a_gpu = probe | {"noise": torch.rand(4, 16), "actions": torch.randn_like(probe["actions"])}
    assert find_difference(agent, probe) is find_difference(agent, from_a_gpu) is None
    agent.gain = 2.0
    assert "48 of 48" in find_difference(agent, probe)
    monkeypatch.setattr(Scaled, "scale", 2.0)
    assert "outputs of its layer" in find_difference(agent, from_a_gpu)


class Counting(Scaled):
    def __init__(self, space):
        super().__init__(space)
        self.register_buffer("rows", torch.zeros(()))
        self.calls = 0
        self.history = []

    def forward(self, batch):
        self.rows += len(batch)
        self.calls += 1
        self.history.append(batch)
        return batch + torch.rand(1) + np.random.rand()


def test_recording_moves_no_state_and_no_random_stream():
    agent = make_agent(encoder=Counting)
    encoder = agent.model.network.encoder.module

    def state():
        streams = torch.get_rng_state().tolist(), np.random.get_state()[2]
        return (
            encoder.rows.item(),
            encoder.calls,
            len(encoder.history),
            streams,
            torch.backends.cudnn.allow_tf32,
        )

    before = state()
    with torch.autocast("cpu"):
        probe = record_probe(agent)
    assert state() == before and find_difference(agent, probe) is None


class Picky(Scaled):
    def forward(self, batch):
        assert (batch >= 0).all()
        return super().forward(batch)


def test_code_that_takes_less_than_its_space_is_still_checked(monkeypatch):
    agent = make_agent(encoder=Picky)
    probe = record_probe(agent)
    monkeypatch.setattr(Scaled, "scale", 2.0)
    assert find_difference(agent, probe)
