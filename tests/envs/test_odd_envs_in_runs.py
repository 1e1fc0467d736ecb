"""Whole runs on envs with awkward habits."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import metrics, train, untimed_metrics
from odd_envs import Scripted

import sotarl
from sotarl.common.errors import UserError

SHORT = ("compile.compile=false", "collector.init_random_frames=20", "logger.eval_iter=12")


def train_on(name, folder, frames, *overrides):
    keys = f"env.name=odd_envs:Odd{name}-v0", f"collector.total_frames={frames}"
    return train("sac", folder, *keys, *SHORT, *overrides)


def train_function(folder, frames, **kwargs):
    config = {"budget": "smoke", "collector.total_frames": frames, "env.max_episode_steps": 2}
    return sotarl.train("sac", config, env=lambda: Scripted(**kwargs), folder=folder)


def test_an_env_that_opens_once_trains_with_the_key_that_the_error_names(tmp_path):
    lock = f"env.kwargs.lock={tmp_path / 'lock'}"
    with pytest.raises(UserError, match=r"logger\.num_test_envs=0"):
        train_on("OneAtATime", tmp_path / "refused", 8, lock)
    train_on("OneAtATime", tmp_path / "run", 8, lock, "logger.num_test_envs=0")
    assert metrics(tmp_path / "run")[-1]["eval/episode_length"] == 4


def test_a_run_with_global_noise_resumes_exactly(tmp_path):
    train_on("GlobalNoise", tmp_path / "whole", 24)
    for frames in (12, 24):
        train_on("GlobalNoise", tmp_path / "parts", frames)
    assert untimed_metrics(tmp_path / "parts") == untimed_metrics(tmp_path / "whole")


@pytest.mark.parametrize("name", ["SavedCurriculum", "Curriculum"])
def test_a_curriculum_continues_or_the_run_says_that_it_did_not(name, tmp_path, capsys):
    for frames in (12, 16):
        train_on(name, tmp_path, frames)
    assert ("not exact" in capsys.readouterr().out) == (name == "Curriculum")
    if name == "SavedCurriculum":
        assert metrics(tmp_path)[-1]["train/reward"] == 4


def test_a_resume_names_the_space_that_changed(tmp_path):
    train_function(tmp_path, 2)
    with pytest.raises(UserError, match="they were -1 to 1, and are now -1 to 2"):
        train_function(tmp_path, 4, action_space=spaces.Box(-1, 2, (1,)))
    with pytest.raises(UserError, match=r"had shape \(1,\), and now has shape \(2,\)"):
        train_function(tmp_path, 4, observation_space=spaces.Box(-1, 1, (2,)))


def test_a_policy_gives_a_dict_action_and_refuses_scaled_pixels(tmp_path):
    image = spaces.Box(0, 255, (6, 6, 3), np.uint8)
    action = spaces.Dict(arm=spaces.Box(0, 1, (2,)), grip=spaces.Box(2, 5, ()))
    policy = train_function(tmp_path, 2, observation_space=image, action_space=action).policy
    assert action.contains({key: np.asarray(value) for key, value in policy(image.sample()).items()})
    with pytest.raises(UserError, match="says uint8 pixels from 0 to 255"):
        policy(image.sample() / 255)
