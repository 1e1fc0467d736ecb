"""FQL against a second, plain statement of the paper, and on data that has two good actions."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import train
from plain_critics import plain_critics
from reference import ACTIONS, ROWS, Reference, make_agent
from torch.nn.functional import gelu, mse_loss

import sotarl
from sotarl.common.nn.modes import densest, spread_out_noise


@pytest.mark.parametrize("normalize", [False, True])
def test_updates_agree_with_the_paper(normalize):
    def step(ref, nets, count):
        a2 = nets.actor(ref.s2, torch.randn(ROWS, ACTIONS)).clamp(-1, 1)
        next_value = sum(plain_critics(nets.target_critics, ref.s2, a2, gelu)) / 2
        q_loss = ref.squared_errors(plain_critics(nets.critics, ref.s, ref.a, gelu), next_value) / 2

        start = torch.randn(ROWS, ACTIONS)
        t = torch.rand(ROWS, 1)
        flow_loss = mse_loss(nets.flow(ref.s, torch.cat([start.lerp(ref.a, t), t], 1)), ref.a - start)

        z = torch.randn(ROWS, ACTIONS)
        x = z.clone()
        for t in (0, 0.25, 0.5, 0.75):
            x += 0.25 * nets.flow(ref.s, torch.cat([x, torch.full((ROWS, 1), t)], 1)).detach()
        action = nets.actor(ref.s, z)
        assert action.abs().max() > 1  # Or clipping in the wrong place would go unseen.
        q = sum(plain_critics(nets.critics, ref.s, action.clamp(-1, 1), gelu)) / 2
        scale = q.abs().mean().item() if normalize else 1
        actor_loss = 3 * mse_loss(action, x.clamp(-1, 1)) - q.mean() / scale

        ref.descend("actor", actor_loss)
        ref.descend("flow", flow_loss)
        ref.descend("critics", q_loss)
        ref.track("critics", 0.1)
        return {"q_loss": q_loss, "flow_loss": flow_loss, "actor_loss": actor_loss}

    keys = ["loss.cloning_weight=3", "loss.flow_steps=4", f"loss.normalize_q={normalize}"]
    agent = make_agent("fql", "optim.target_update_polyak=0.9", *keys)
    agent.actor.layers[-1].bias.data[0, 0] = 1.3
    Reference(agent).check(agent, step, updates=4)


def test_the_mode_is_in_the_larger_cluster_and_never_between_two():
    noise = spread_out_noise(32, 2)
    assert noise.mean(0).abs().max() < 0.05 and (noise.std(0) - 1).abs().max() < 0.1
    torch.manual_seed(0)
    centres = torch.tensor([[-1.0] * 15 + [0.0] * 2 + [1.0] * 15, [-1.0] * 5 + [0.0] * 4 + [1.0] * 23])
    samples = centres[..., None] + 0.05 * torch.randn(2, 32, 1)
    even, uneven = densest(samples)[:, 0]
    assert abs(even) > 0.8 and uneven > 0.8


class Obstacle(gymnasium.Env):
    """Steering half a unit to either side of an obstacle pays 1. Steering at it pays -1."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.3, 0.3, 1).astype(np.float32)
        return self.place, {}

    def step(self, action):
        return self.place, float(reward_of(action - self.place)[0]), True, False, {}


def reward_of(offset):
    return np.where(abs(abs(offset) - 0.5) < 0.2, 1.0, -1.0)


def save_both_ways_round(path, rows=2000):
    """A driver who goes left as often as right."""
    random = np.random.default_rng(0)
    places = random.uniform(-0.3, 0.3, (rows, 1))
    offsets = random.choice([-0.5, 0.5], (rows, 1)) + random.normal(0, 0.08, (rows, 1))
    actions = (places + offsets).clip(-1, 1)
    rewards = reward_of(actions - places)[:, 0]
    np.savez(path, observations=places, actions=actions, rewards=rewards, terminals=np.ones(rows, bool))


@pytest.mark.parametrize(
    ("name", "rate", "solves"),
    [("fql", 1e-2, True), ("bc", 1e-2, False), pytest.param("fql", 0, False, marks=pytest.mark.slow)],
)
def test_two_good_actions_are_not_averaged_into_the_bad_one_between(name, rate, solves, tmp_path):
    save_both_ways_round(tmp_path / "data.npz")
    task = [f"env.name={__name__}:Obstacle", f"replay_buffer.dataset={tmp_path}/data.npz"]
    task += ["env.normalize_observation=true", "logger.num_test_episodes=50"]
    optim = [f"optim.lr={rate}", "optim.anneal_lr=true", "optim.gradient_steps=500", "optim.batch_size=128"]
    quiet = ["logger.eval_iter=1000", "checkpoint.interval=1000"]
    score = train(name, tmp_path / "run", *task, *optim, *quiet, *["loss.flow_steps=5"] * (name == "fql"))
    assert score > 0.9 if solves else score < -0.5
    if solves:
        samples = sotarl.load_policy(tmp_path / "run").batch(np.zeros((500, 1)), sample=True)
        assert (abs(samples - 0.5) < 0.2).mean() > 0.25 and (abs(samples + 0.5) < 0.2).mean() > 0.25
