"""A saved policy plays a raw env as the trained agent did."""

import gymnasium
import numpy as np
import pytest
import torch
from helpers import ALGORITHMS, small_task, train

import sotarl
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.run.probe import find_difference
from sotarl.deploy.scoring import score_policy


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_saved_policy_repeats_the_last_evaluation(name, tmp_path):
    task = small_task(name)
    objective = train(name, tmp_path, *task, "env.normalize_observation=true")
    stream = torch.get_rng_state()
    policy = sotarl.load_policy(tmp_path)

    env = gymnasium.make(task[0].removeprefix("env.name="), max_episode_steps=30)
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
    assert score_policy(tmp_path, [], None, False)["eval/reward"] == objective
    assert torch.equal(stream, torch.get_rng_state())

    probe = torch.load(tmp_path / "policy.pt")["probe"]
    assert probe["observations"].shape[:2].numel() == 48
    assert find_difference(policy._agent, probe | {"layer_outputs": 1.01 * probe["layer_outputs"]})
