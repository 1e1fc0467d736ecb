"""MinAtar's games, by their ids alone."""

import sys

import gymnasium
import numpy as np
import pytest
from helpers import assert_same_training, budget, train

from sotarl.common.envs.minatar import GAMES, register_games
from sotarl.common.errors import UserError


def play(env, seed, steps=150):
    """All that it sees under fixed actions, until the episode ends."""
    seen = [env.reset(seed=seed)[0].tobytes()]
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps):
        observation, reward, terminated, *_ = env.step(action)
        assert env.observation_space.contains(observation)
        seen.append((observation.tobytes(), reward, terminated))
        if terminated:
            break
    return seen


@pytest.mark.filterwarnings("ignore:.*is out of date")
@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("title", GAMES)
def test_an_episode_is_that_of_the_packages_env_whatever_came_before(title, version):
    from minatar.gym import BaseEnv

    register_games()
    env = gymnasium.make(f"MinAtar/{title}-v{version}", sticky_action_prob=0.5)
    theirs = BaseEnv(GAMES[title], use_minimal_action_set=version == 1, sticky_action_prob=0.5)
    play(env, seed=7)
    assert (env.observation_space, env.action_space) == (theirs.observation_space, theirs.action_space)
    assert play(env, seed=3) == play(theirs, seed=3)


def test_a_resume_is_exact(tmp_path):
    options = ["optim.anneal_lr=false", "env.kwargs.sticky_action_prob=0.6"]
    train("pqn_minatar", tmp_path / "whole", *options)
    train("pqn_minatar", tmp_path / "split", *options, budget("pqn", 128))
    train("pqn_minatar", tmp_path / "split", *options)
    assert_same_training(tmp_path / "whole", tmp_path / "split")


def test_a_frame_shows_each_kind_of_object_in_its_own_colour():
    register_games()
    env = gymnasium.make("MinAtar/Breakout-v1", render_mode="rgb_array")
    env.reset(seed=0)
    for _ in range(2):  # The ball's trail starts under the bricks.
        env.step(0)
    frame = env.render()
    assert (frame.shape, frame.dtype) == ((240, 240, 3), np.uint8)
    assert len(np.unique(frame.reshape(-1, 3), axis=0)) == 5  # With the background.


def test_a_mistyped_game_is_corrected(tmp_path):
    with pytest.raises(UserError, match="Did you mean 'MinAtar/Breakout-v1'"):
        train("pqn", tmp_path, "env.name=MinAtar/Brekout-v1")


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "minatar", None)
    with pytest.raises(UserError, match=r"pip install '\.\[minatar\]'"):
        train("pqn_minatar", tmp_path)
