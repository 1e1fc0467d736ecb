"""PQN with `network.recurrent`."""

import pytest
import torch
from helpers import assert_same_training, budget, open_loop, train

SMALL = ["network.recurrent_size=8", "env.max_episode_steps=11"]
DOORS = ["env.name=sotarl.common.envs.tasks:Doors", "env.kwargs.rooms=3", "env.action_mask=true"]
DOORS += ["collector.env_per_collector=16", "collector.frames_per_batch=192", "optim.batch_size=48"]
DOORS += ["collector.total_frames=7680", "loss.annealing_frames=4000", "optim.lr=1e-2"]
DOORS += ["logger.num_test_episodes=40", "logger.eval_iter=100000", "checkpoint.interval=100000"]
MEMORY = ["network.recurrent=gru", "network.recurrent_size=32"]


@pytest.mark.parametrize(
    "options",
    [
        ["network.recurrent=lstm"],
        ["network.recurrent=gru", "env.library=tensor"],
        ["network.recurrent=gru", "env.library=vector", "env.max_episode_steps=null"],
    ],
)
def test_an_update_and_the_targets_see_the_values_that_acting_saw(options):
    with open_loop("pqn", *SMALL, "optim.lr=0", *options) as loop:
        agent = loop.agent
        for weight in agent.parameters():
            weight.data.normal_(0, 0.3)
        loop.iterate()
        loop.iterate()
        rows = loop.rollout[0].clone()
        acted_on, _ = agent.q_values(rows["observation"], rows["carry"])
        torch.testing.assert_close(agent.q_values_for_learning(rows), acted_on)

        goes_on = ~rows["next", "done"][:-1, 0]
        assert goes_on.any() and not goes_on.all()
        torch.testing.assert_close(agent.next_value(rows)[:-1, 0][goes_on], acted_on.amax(1)[1:][goes_on])


def test_a_resume_is_exact(tmp_path):
    options = [*SMALL, "network.recurrent=lstm", "optim.anneal_lr=false"]
    train("pqn", tmp_path / "whole", *options)
    train("pqn", tmp_path / "split", *options, budget("pqn", 128))
    train("pqn", tmp_path / "split", *options)
    assert_same_training(tmp_path / "whole", tmp_path / "split")


@pytest.mark.parametrize(
    ("options", "solves"),
    [
        (MEMORY, True),
        pytest.param([], False, marks=pytest.mark.slow),
        pytest.param([*MEMORY, "optim.lr=0"], False, marks=pytest.mark.slow),
    ],
)
def test_doors_is_solved_only_with_a_memory(options, solves, tmp_path):
    score = train("pqn", tmp_path, *DOORS, *options)
    assert score == 1 if solves else score < 0.5
