"""N frames equal k frames, a resume and N - k more, bit for bit. The saved policy plays as the agent did."""

import signal

import gymnasium
import numpy as np
import pytest
import torch
from helpers import (
    ALGORITHMS,
    assert_same_training,
    budget,
    constant_rates,
    is_offline,
    is_on_policy,
    normalized,
    replays_transitions,
    small_task,
    summary,
    train,
    untimed_metrics,
)

import sotarl
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.loops.base import Loop
from sotarl.common.run.probe import find_difference
from sotarl.deploy.scoring import score_policy


def paths():
    """test_own_networks.py has the quick eager cases, one for each family."""
    slow = [pytest.mark.slow]
    for name in ALGORITHMS:
        yield pytest.param(name, False, id=f"{name}-eager", marks=slow)
        yield pytest.param(name, True, id=f"{name}-compiled", marks=slow * (name != "sac"))


@pytest.mark.parametrize(("name", "compiled"), list(paths()))
def test_a_larger_budget_continues_exactly(name, compiled, tmp_path):
    settings = [*small_task(name), f"compile.compile={compiled}", *constant_rates(name)]
    train(name, tmp_path / "whole", *settings)
    train(name, tmp_path / "split", *settings, budget(name, 171))
    assert summary(tmp_path / "split")["step"] < 256
    train(name, tmp_path / "split", *settings)

    assert_same_training(tmp_path / "whole", tmp_path / "split")
    assert summary(tmp_path / "whole")["objective"] == summary(tmp_path / "split")["objective"]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_interrupted_run_continues_exactly_with_every_option_on(name, tmp_path, monkeypatch):
    settings = [*small_task(name), *normalized(name), "optim.anneal_lr=true"]
    settings += ["collector.env_per_collector=2"] * (not is_offline(name))
    settings += ["loss.with_lagrange=true"] * ("cql" in name)
    if replays_transitions(name):
        settings += ["replay_buffer.prb=true", "replay_buffer.n_step=3", "replay_buffer.size=100"]
        settings += ["collector.frames_per_batch=8"]
    train(name, tmp_path / "whole", *settings)

    advance = Loop.schedule_learning_rates

    def advance_and_interrupt(loop, step):
        advance(loop, step)
        if loop.step >= (128 if is_on_policy(name) else 170):
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Loop, "schedule_learning_rates", advance_and_interrupt)
        train(name, tmp_path / "split", *settings)
    assert summary(tmp_path / "split")["status"] == "interrupted"
    objective = train(name, tmp_path / "split", *settings)

    assert_same_training(tmp_path / "whole", tmp_path / "split")
    assert untimed_metrics(tmp_path / "whole") == untimed_metrics(tmp_path / "split")
    if name != "self_play":  # Its games need an opponent: see test_self_play.py.
        check_the_saved_policy_repeats_the_last_evaluation(name, tmp_path / "split", objective)


def check_the_saved_policy_repeats_the_last_evaluation(name, folder, objective):
    stream = torch.get_rng_state()
    policy = sotarl.load_policy(folder)

    env = gymnasium.make(small_task(name)[0].removeprefix("env.name="), max_episode_steps=30)
    returns = np.zeros(2)
    for index in range(2):
        observation, _ = env.reset(seed=EnvSeeding(0, evaluation=True).episode_seed(index, 0))
        policy.reset()
        reward = 0.0
        done = False
        while not done:
            action = policy(observation, reward=reward)
            assert env.action_space.contains(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            returns[index] += reward
            done = terminated or truncated

    assert returns.mean() == pytest.approx(objective, rel=1e-4)
    assert score_policy(folder, [], None, False)["eval/reward"] == objective
    assert torch.equal(stream, torch.get_rng_state())

    probe = torch.load(folder / "policy.pt")["probe"]
    assert probe["observations"].shape[:2].numel() == 48
    assert find_difference(policy._agent, probe | {"layer_outputs": 1.01 * probe["layer_outputs"]})
