import numpy as np
import pytest
from env_helpers import COUNTER, assert_resumes_exactly, assert_same_steps, open_envs, play
from helpers import metrics, run_script, train

from sotarl.common.errors import UserError

CONTROL = {"library": "dm_control", "task": "balance"}
CONTROL_KEYS = ("env.library=dm_control", "env.name=cartpole", "env.task=balance")
SHORT = ("collector.total_frames=12", "collector.init_random_frames=8", "logger.max_test_steps=3")


def test_the_suites_time_limit_is_a_truncation():
    with open_envs("cartpole", 2, **CONTROL, frame_skip=2, kwargs={"time_limit": 0.1}) as envs:
        first = envs.reset()
        last = play(envs, 5)[-1]
    assert first.shape == (2, 5) and not np.array_equal(*first)
    assert last.done.all() and not last.terminated.any()
    assert all(5 < episode.reward <= 10 and episode.length == 5 for episode in last.episodes)


@pytest.mark.parametrize("pixels", [(), ("env.from_pixels=true", "env.image_size=16")])
def test_control_trains(pixels, tmp_path):
    train("sac", tmp_path, *CONTROL_KEYS, *SHORT, *pixels)
    assert metrics(tmp_path)[-1]["train/updates"] == 4


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("cartpol", {}, "Did you mean 'cartpole'"),
        ("cartpole", {"task": None}, "env.task.*swingup"),
        ("cartpole", {"kwargs": {"camera_id": 1}}, "no env.kwargs.camera_id"),
        ("cartpole", {"kwargs": {"camera_id": 9}, "from_pixels": True}, "from 0 to 1"),
    ],
)
def test_bad_control_keys_are_refused(name, keys, message):
    with pytest.raises(UserError, match=message):
        open_envs(name, **CONTROL | keys)


def test_pixels_are_small_stacked_frames_of_the_skipped_env():
    with open_envs(COUNTER, from_pixels=True, frame_skip=2) as envs:
        envs.reset()
        stack = play(envs, 2)[-1].observation
        assert envs.spec.observation.frame_stack == 3
    assert (stack.shape, stack.dtype) == ((1, 9, 84, 84), np.uint8)
    assert stack[0, :, 0, 0].tolist() == [0, 0, 0, 2, 2, 2, 4, 4, 4]


@pytest.mark.parametrize(("name", "keys"), [("Pendulum-v1", {}), ("Hopper-v5", {}), ("cartpole", CONTROL)])
def test_an_envs_frames_move_and_do_not_depend_on_its_neighbours(name, keys):
    keys = keys | {"from_pixels": True, "image_size": 32, "frame_stack": 1, "frame_skip": 4}
    with open_envs(name, **keys) as envs:
        first = envs.reset()
        alone = play(envs, 3)
        with open_envs(name, **keys | {"image_size": 16}) as neighbour:
            neighbour.reset(5)
            envs.reset()
            assert_same_steps(play(envs, 3), alone)
        envs.reset()
        assert_same_steps(play(envs, 3), alone)
    assert first.shape == (1, 3, 32, 32) and first.std() > 5
    assert not np.array_equal(first, alone[-1].next_observation)


def test_pixels_resume_exactly():
    assert_resumes_exactly("cartpole", **CONTROL, from_pixels=True, image_size=16)


@pytest.fixture
def without_opengl(tmp_path, monkeypatch):
    """Variables under which the libraries fail to load."""
    for library in ("libEGL.so", "libEGL.so.1", "libOSMesa.so"):
        (tmp_path / library).touch()
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    return {"LD_LIBRARY_PATH": str(tmp_path)}


@pytest.mark.slow
@pytest.mark.parametrize("env", [CONTROL_KEYS, ("env.name=Hopper-v5",)])
def test_missing_opengl_names_the_packages(env, without_opengl, tmp_path):
    result = run_script("sac", *env, "env.from_pixels=true", "budget=smoke", cwd=tmp_path, **without_opengl)
    assert result.returncode == 1
    assert "apt install libegl1" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_control_states_need_no_opengl(without_opengl, tmp_path):
    result = run_script("sac", *CONTROL_KEYS, *SHORT, "budget=smoke", cwd=tmp_path, **without_opengl)
    assert result.returncode == 0 and "GLFW" not in result.stderr, result.stderr
