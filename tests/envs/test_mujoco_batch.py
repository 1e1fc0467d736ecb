"""Tasks in `mujoco.batch`, through the quadruped example."""

import mujoco
import numpy as np
import pytest
from env_helpers import assert_same_steps, open_envs, open_given, play
from helpers import ROOT, metrics

import sotarl
from sotarl.common.errors import UserError

pytest.importorskip("mujoco.batch")
NAME = "examples.quadruped:Quadruped"
KEYS = {"library": "mujoco_batch", "kwargs": {"threads": 1}}


@pytest.fixture(autouse=True)
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from examples import quadruped

    return quadruped


def test_an_episode_ends_on_its_true_last_observation_and_starts_with_a_new_body():
    with open_envs(NAME, 3, max_episode_steps=4, **KEYS) as envs:
        envs.check_resets()
        envs.reset()
        batch = envs.backend.env.batch
        masses, frictions = [], []
        for _ in range(2):
            masses += [batch.get_model(row).body_subtreemass[0] for row in range(3)]
            frictions += [batch.get_model(row).geom("rear_left").friction[0] for row in range(3)]
            before = envs.observation
            last = play(envs, 4)[-1]
            assert last.done.all() and not last.terminated.any()
            # The critic's group comes first, and ends with the added mass and the friction.
            np.testing.assert_allclose(before[:, 45], np.array(masses[-3:]) - 12, atol=1e-5)
            np.testing.assert_array_equal(last.next_observation[:, 45:47], before[:, 45:47])
    assert len(set(masses)) == len(set(frictions)) == 6


def test_the_torsos_axes_are_mujocos(example):
    task, random = example.Quadruped(2, 1), np.random.default_rng(0)
    task.reset(np.ones(2, bool), random)
    turns = random.normal(size=(2, 4))
    task.batch.qpos[:, 3:7] = turns / np.linalg.norm(turns, axis=1, keepdims=True)
    model, data, expected = task.batch.get_model(1), task.batch.get_data(1), np.zeros(6)
    mujoco.mj_forward(model, data)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, task.torso, expected, 1)
    velocity, gravity = task.velocity_and_gravity()
    np.testing.assert_allclose(velocity[1], expected[3:])
    np.testing.assert_allclose(gravity[1], -data.xmat[task.torso, 6:])


def test_a_resume_is_exact_after_several_snapshots(monkeypatch):
    monkeypatch.setattr("sotarl.common.envs.resume.MOST_STEPS", 8)
    keys = KEYS | {"max_episode_steps": 13}
    with open_envs(NAME, 2, **keys) as envs, open_envs(NAME, 2, **keys) as resumed:
        envs.reset()
        observation = play(envs, 35)[-1].observation
        np.testing.assert_array_equal(resumed.restore(envs.state_dict()), observation)
        assert_same_steps(play(envs, 15), play(resumed, 15))


@pytest.mark.parametrize("steps", [0, 3])
def test_an_unstable_simulation_ends_its_episode(example, steps, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log.
    task = example.Quadruped(2, 1)
    with open_given(task, 2) as envs:
        envs.reset()
        for _ in range(2):
            play(envs, steps)
            task.batch.qvel[1, 8] = 1e20
            monkeypatch.setattr(task, "step", never_falling(task))
            [step] = play(envs, 1)
            assert step.terminated.tolist() == [[False], [True]] and step.reward[1] == 0
    assert "unstable" in capsys.readouterr().out


def never_falling(task):
    return lambda *arguments: (type(task).step(task, *arguments)[0] + 1, np.zeros(2, bool), {})


def test_a_step_of_another_form_is_refused(example):
    task = example.Quadruped(1, 1)
    task.step = lambda actions, random: np.zeros(1)
    with open_given(task) as envs, pytest.raises(UserError, match=r"\(reward, terminated, info\)"):
        envs.reset()
        play(envs, 1)


@pytest.mark.slow
def test_the_quadruped_starts_to_follow_its_commands(tmp_path):
    from benchmarks.quadruped import SETTINGS, judge

    keys = SETTINGS | {"collector.total_frames": 245_760, "logger.verdict": False}
    run = sotarl.train("ppo", keys, folder=tmp_path)
    idle = judge(lambda seen: np.zeros((len(seen), 12)), 50)
    learnt = judge(lambda seen: run.policy.batch({"policy": seen}), 50)
    assert learnt["error"] < 0.6 * idle["error"]
    assert abs(learnt["error"] - metrics(tmp_path)[-1]["eval/velocity_error"]) < 0.1


@pytest.mark.slow
def test_the_page_leads_to_a_video_and_exports_that_ask_only_for_the_actors_group(tmp_path, monkeypatch):
    import imageio.v3 as imageio
    import onnxruntime
    from test_docs import follow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [])
    follow("robots.md")
    frames = imageio.imread("walk.mp4")
    assert len(frames) > 10 and (frames[0] != frames[10]).any()
    session = onnxruntime.InferenceSession("walk.onnx")
    [only] = session.get_inputs()
    seen = np.random.default_rng(0).normal(size=(1, 44)).astype(np.float32)
    expected = sotarl.load_policy("walk").batch({"policy": seen})
    np.testing.assert_allclose(session.run(None, {only.name: seen})[0], expected, atol=1e-5)
    assert "critic" not in (tmp_path / "walk.c").read_text()
