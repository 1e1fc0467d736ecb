import gymnasium
import numpy as np
import pytest
import torch
from auto_envs import Puck

import sotarl
from sotarl.deploy.scoring import score_policy

PPO = {"budget": "smoke", "device": "cpu", "env.normalize_observation": True, "logger.verdict": False}
FRAMES = {"env.frame_skip": 3, "env.frame_stack": 2, "env.self_contained": True}
PARTS = PPO | FRAMES | {"env.name": "auto_envs:Parts-v0", "logger.num_test_episodes": 3}


@pytest.mark.parametrize(
    "keys",
    [
        {"env.kwargs.image": True},
        {"network.recurrent": "gru", "env.max_episode_steps": 10},
        {"env.wrappers": [{"gymnasium.wrappers.ClipReward": {"min_reward": 2, "max_reward": 3}}]},
        pytest.param({"env.frame_stack": 1, "env.kwargs.mixed": False}, marks=pytest.mark.slow),
    ],
)
def test_on_the_plain_env_it_earns_what_its_run_did(tmp_path, keys):
    run = sotarl.train("ppo", PARTS | keys, folder=tmp_path)
    scores = score_policy(str(tmp_path), [], None, trust=True)
    assert scores["eval/reward"] == pytest.approx(run.objective, rel=1e-5)
    assert scores["eval/episode_length"] == keys.get("env.max_episode_steps", 11)
    assert run.metrics[-1]["eval/episode_length"] == 4


def test_it_holds_each_action_and_acts_as_the_plain_runs_policy_does(tmp_path):
    own = sotarl.train("ppo", PARTS, folder=tmp_path / "own").policy
    plain = sotarl.train("ppo", PARTS | {"env.self_contained": False}, folder=tmp_path / "plain").policy
    env = gymnasium.make("Parts-v0")
    for seed in (0, 1):
        own.reset()
        seen = [env.reset(seed=seed)[0], *(env.step(env.action_space.sample())[0] for _ in range(7))]
        for step, observation in enumerate(seen):
            latest = step // 3 * 3
            frames = seen[max(latest - 3, 0)], seen[latest]
            wanted = plain({key: np.stack([frame[key] for frame in frames]) for key in observation})
            action = own(observation)
            assert action["gear"] == wanted["gear"] and action["push"] == pytest.approx(wanted["push"])


def test_a_policy_that_reads_rewards_gets_the_sum_of_a_held_actions(tmp_path):
    keys = {"budget": "smoke", "device": "cpu", "optim.gradient_steps": 2, "logger.num_test_episodes": 0}
    keys |= {"env.frame_skip": 2, "env.self_contained": True, "loss.return_scale": 1}
    own = sotarl.train("dt", keys, env="Pendulum-v1", folder=tmp_path).policy
    plain = sotarl.Policy(own._agent.inner)
    observation = np.zeros(3, np.float32)
    held = [own(observation, reward) for reward in (0, 100, 200, 400, 800)]
    np.testing.assert_allclose(held[::2], [plain(observation, x) for x in (0, 300, 1200)], atol=1e-6)


@pytest.mark.parametrize("suffix", ["c", *(pytest.param(x, marks=pytest.mark.slow) for x in ("onnx", "pt2"))])
@pytest.mark.parametrize("samples", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_export_takes_one_frame_and_a_state(tmp_path, capsys, suffix, samples):
    run = sotarl.train("ppo", PARTS | {"logger.test_sample": samples}, folder=tmp_path)
    run.export(tmp_path / f"policy.{suffix}")
    said = capsys.readouterr().out
    assert "acts as the saved policy does" in said and "state" in said
    assert "observation_at[2]" in said or "observation_at: float32 [batch, 2]" in said


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["c", "onnx"])
@pytest.mark.parametrize(
    "keys",
    [{"env.frame_stack": 1}, {"env.frame_skip": 1}, {"env.frame_stack": 1, "network.recurrent": "gru"}],
)
def test_an_export_may_only_repeat_or_only_stack(tmp_path, capsys, suffix, keys):
    sotarl.train("ppo", PARTS | keys, folder=tmp_path).export(tmp_path / f"policy.{suffix}")
    assert "acts as the saved policy does" in capsys.readouterr().out


@pytest.mark.slow
def test_a_sampling_policy_and_its_export_take_each_action_as_often(tmp_path):
    keys = {"env.self_contained": True, "logger.test_sample": True, "optim.lr": 0.03}
    run = sotarl.train("ppo", PPO | keys, env=Puck, folder=tmp_path)
    observations = np.float32([[0.5, 0.05]] * 2000)
    share = run.policy.batch(observations).mean()
    assert 0.05 < share < 0.95 and len(set(run.policy.batch(observations, sample=False))) == 1

    run.export(tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2").module()
    inputs = {"observation": torch.tensor(observations[:1]), "reward": torch.zeros(1)}
    outputs, actions = {"next_state": torch.zeros(1, 1)}, []
    for _ in range(1000):
        outputs = program(inputs | {"state": outputs["next_state"]})
        actions.append(outputs["action"].item())
    assert np.mean(actions) == pytest.approx(share, abs=0.06)
    assert abs(np.corrcoef(actions[:-1], actions[1:])[0, 1]) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("frames", [{}, {"env.frame_skip": 3, "env.frame_stack": 2}])
def test_as_a_teacher_it_keeps_its_own_pace(tmp_path, monkeypatch, frames):
    monkeypatch.setattr("sotarl.common.run.contest.Contest.settle", lambda *_: False)  # No extra episodes.
    teacher = sotarl.train("ppo", PARTS, folder=tmp_path / "teacher")
    keys = PPO | frames | {"logger.verdict": True, "logger.num_test_episodes": 3, "teacher": teacher.folder}
    student = sotarl.train("ppo", keys, env="auto_envs:Parts-v0", folder=tmp_path / "student")
    assert student.verdict.baseline_reward == pytest.approx(teacher.objective, rel=1e-5)
