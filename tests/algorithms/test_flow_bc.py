"""`flow_bc` against a second, plain statement of flow matching, and on data with two good ways to act."""

import copy

import numpy as np
import pytest
import torch
from helpers import checkpoint, open_loop

import sotarl

SMALL = {"device": "cpu", "compile.compile": False, "network.hidden_sizes": [48, 48], "optim.warmup_steps": 0}


def test_updates_agree_with_a_plain_statement():
    keys = ["optim.cosine_lr=false", "optim.warmup_steps=0", "optim.target_update_polyak=0.2"]
    with open_loop("flow_bc", "network.chunk_length=3", "optim.weight_decay=0.5", *keys) as loop:
        agent, batches = loop.agent, loop.learner.batches
    flow, average = copy.deepcopy(agent.flow), copy.deepcopy(agent.flow)
    optimizer = torch.optim.AdamW(flow.parameters(), agent.cfg.optim.lr, weight_decay=0.5)
    for kept in (1 / 10, 2 / 11, 0.2, 0.2):
        batch = batches.sample()
        states = batch["observation"].flatten(1)
        target = (batch["action"] - states @ agent.guess.weight - agent.guess.bias) / agent.guess.spread
        with torch.random.fork_rng(devices=[]):
            noise, time = torch.randn(32, 3), torch.rand(32, 1)
        velocity = flow(batch["observation"], torch.cat([torch.lerp(noise, target, time), time], 1))
        loss = torch.nn.functional.mse_loss(velocity, target - noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for old, new in zip(average.parameters(), flow.parameters(), strict=True):
            old.data = kept * old.data + (1 - kept) * new.data
        torch.testing.assert_close(agent.update(batch)["flow_loss"], loss)
    torch.testing.assert_close(agent.flow.state_dict(), flow.state_dict())
    torch.testing.assert_close(agent.averaged_flow.state_dict(), average.state_dict())

    place = torch.ones(32, 1)
    point = agent.noise_at(place, states)
    for step in range(10):
        time = torch.full((32, 1), step / 10)
        point = point + 0.1 * average(batch["observation"], torch.cat([point, time], 1))
    wanted = (states @ agent.guess.weight + agent.guess.bias + agent.guess.spread * point).clamp(-1, 1)
    torch.testing.assert_close(agent.plans(batch["observation"], place)[..., 0], wanted)

    noise = agent.noise_at(torch.randint(61, (5000, 1)), torch.randn(5000, 6))
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 1), abs=0.05)


def two_ways(path):
    """From 256, an episode's actions go up or down by 200 and stay there. The second column never moves."""
    sides = np.resize([1, -1], 40).repeat(4)
    steps = np.tile(np.arange(4), 40)
    actions = np.stack([256 + 200.0 * sides, np.full(160, 7.5)], 1)
    observations = np.stack([steps, np.full(160, 3.0), np.linspace(0, 1, 20).repeat(8)], 1)
    np.savez(path, observations=observations, actions=actions, terminals=steps == 3)
    return path


@pytest.mark.parametrize(
    ("script", "rate", "commits"), [("flow_bc", 5e-3, True), ("flow_bc", 0, False), ("bc", 1e-2, False)]
)
def test_it_commits_to_one_of_two_ways(script, rate, commits, tmp_path):
    keys = SMALL | {"network.chunk_length": 4, "network.history_length": 1, "optim.lr": rate}
    keys |= {"network.acting_length": 4, "replay_buffer.validation_share": 0}
    keys |= {"optim.gradient_steps": 600 if commits else 50, "optim.batch_size": 128}
    keys = {key: value for key, value in keys.items() if script == "flow_bc" or "warmup" not in key}
    run = sotarl.train(script, keys, dataset=two_ways(tmp_path / "data.npz"), folder=tmp_path / "run")

    def episodes(sample):
        run.policy.reset()
        steps = [[[t, 3.0, start] for start in np.linspace(0, 1, 200)] for t in range(4)]
        return np.stack([run.policy.batch(np.array(rows), sample=sample) for rows in steps], 1)

    def share_that_commits(actions):
        """All four actions are nearer to one of the two ways than to their mean."""
        offsets = actions[..., 0] - 256
        return ((offsets * np.sign(offsets[:, :1])).min(1) > 100).mean()

    fixed, sampled = episodes(False), episodes(True)
    assert (share_that_commits(fixed) > 0.75) == (share_that_commits(sampled) > 0.75) == commits
    assert 0.3 < (sampled[:, 0, 0] > 256).mean() < 0.7 or not commits
    assert not commits or 0.1 < (fixed[:, 0, 0] > 256).mean() < 0.9
    assert (sampled[..., 1] == 7.5).all() and (episodes(False) == fixed).all()


def test_the_guess_is_the_least_squares_fit_and_needs_no_bounds(tmp_path):
    random = np.random.default_rng(0)
    observations = random.uniform(-1, 1, (2000, 2))
    actions = 5000 + 300 * observations[:, :1] + random.normal(0, 2, (2000, 1))
    path = tmp_path / "data.npz"
    np.savez(path, observations=observations, actions=actions, timeouts=np.arange(2000) % 10 == 9)
    task = [f"replay_buffer.dataset={path}", "env.name=tiny_envs:Steady-v0", "env.kwargs.bound=inf"]
    with open_loop("flow_bc", *task, "network.chunk_length=1") as loop:
        agent = loop.agent
    action, _ = agent.step(torch.tensor([[0.5, 0.0]]), torch.zeros(1, 1), agent.first_carry(1))
    assert agent.guess.spread.item() == pytest.approx(2, rel=0.1)
    assert action.item() == pytest.approx(5150, abs=10)


def test_the_policy_file_has_the_averaged_weights_and_training_can_go_on_from_it(tmp_path):
    keys = {"budget": "smoke", "device": "cpu", "optim.gradient_steps": 32}
    sotarl.train("flow_bc", keys, folder=tmp_path / "first")
    trained = checkpoint(tmp_path / "first")["loop"]["agent"]
    saved = torch.load(tmp_path / "first/policy.pt")["weights"]
    name = "flow.layers.0.gate.weight"
    assert name not in saved and torch.equal(saved[f"averaged_{name}"], trained[f"averaged_{name}"])
    assert not torch.equal(trained[name], trained[f"averaged_{name}"])

    keys |= {"pretrained": tmp_path / "first/policy.pt", "optim.lr": 0, "seed": 1}
    sotarl.train("flow_bc", keys, folder=tmp_path / "second")
    assert torch.equal(checkpoint(tmp_path / "second")["loop"]["agent"][name], saved[f"averaged_{name}"])


def write_cameras(path):
    """The action says which of two cameras is lit. The state says nothing, and `secret` gives it away."""
    lit = np.random.default_rng(0).integers(0, 2, 120)
    pictures = {
        f"observations/{name}": np.uint8(200 * (lit == side))[:, None, None, None]
        * np.ones((12, 12, 3), "u1")
        for side, name in enumerate(["top", "wrist"])
    }
    states = {"observations/joints": np.ones((120, 2)), "observations/secret": 1.0 * lit[:, None]}
    np.savez(path, **pictures, **states, actions=lit[:, None] - 0.5, terminals=np.arange(120) % 6 == 5)
    return path


@pytest.mark.slow
def test_it_reads_two_cameras_beside_a_state_and_no_other_entry(tmp_path):
    keys = SMALL | {"network.chunk_length": 1, "network.conv_channels": [4, 4, 4], "optim.lr": 5e-3}
    keys |= {"optim.gradient_steps": 300, "optim.batch_size": 32, "loss.image_shift": 0.1}
    keys |= {"network.actor_keys": ["top", "wrist", "joints"]}
    run = sotarl.train("flow_bc", keys, dataset=write_cameras(tmp_path / "data.npz"), folder=tmp_path / "run")
    dark, bright = (np.full((12, 12, 3), level, np.uint8) for level in (0, 200))
    for top, wrist, wanted in (bright, dark, -0.5), (dark, bright, 0.5):
        run.policy.reset()
        observation = {"top": top, "wrist": wrist, "joints": np.ones(2), "secret": np.array([0.5 - wanted])}
        assert run.policy(observation) == pytest.approx(wanted, abs=0.15)
    run.export(tmp_path / "policy.onnx")
