"""When the off-policy loop updates, and what it hands the agent."""

import pytest
import torch
from helpers import ALGORITHMS, metrics, open_loop, replays_transitions, small_task, train


@pytest.mark.parametrize(
    ("ratio", "batch", "updates"), [(1, 1, 60), (0.1, 1, 6), (0.25, 6, 15), (2, 20, 120)]
)
def test_updates_follow_the_ratio_after_the_random_frames(ratio, batch, updates, tmp_path):
    budget = ["collector.init_random_frames=60", "collector.total_frames=120"]
    train("dqn", tmp_path, *budget, f"optim.utd_ratio={ratio}", f"collector.frames_per_batch={batch}")
    assert metrics(tmp_path)[-1]["train/updates"] == updates


@pytest.mark.parametrize("n_step", [1, 3])
def test_learning_may_start_at_the_first_frame(n_step, tmp_path):
    options = ["collector.init_random_frames=0", "optim.utd_ratio=1", f"replay_buffer.n_step={n_step}"]
    train("dqn", tmp_path, *options, "collector.total_frames=20")
    assert metrics(tmp_path)[-1]["train/updates"] == 20


def test_n_step_rewards_and_discounts_stop_at_a_time_limit():
    options = [
        "env.name=tiny_envs:Steady-v0",
        "optim.gamma=0.5",
        "replay_buffer.n_step=3",
        "optim.batch_size=200",
    ]
    with open_loop("sac", *options) as loop:
        for _ in range(50):
            loop.iterate()
        batch = loop.replay.sample()
    pairs = torch.cat([batch["next", "reward"], batch["discount"]], 1).unique(dim=0)
    assert pairs.tolist() == [[1, 0.5], [1.5, 0.25], [1.75, 0.125]]


@pytest.mark.parametrize("name", list(filter(replays_transitions, ALGORITHMS)))
def test_prioritised_replay_learns_priorities_and_anneals_its_exponent(name):
    with open_loop(name, *small_task(name), "replay_buffer.prb=true") as loop:
        while loop.updates < 5:
            loop.iterate()
        weights = loop.replay.sample()["weight"]
        assert weights.min() < weights.max() <= 1
        assert loop.replay.buffer.beta.item() == pytest.approx(0.4 + 0.6 * loop.frames / 256)
