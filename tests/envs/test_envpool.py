import functools

import numpy as np
import pytest
from env_helpers import open_envs, play
from helpers import train, untimed_metrics

import sotarl
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError

envpool = pytest.importorskip("envpool")
open_pool = functools.partial(open_envs, library="envpool")


def test_every_step_is_a_transition_of_cartpole():
    with open_pool("CartPole-v1", 4, max_episode_steps=15) as envs:
        observation = envs.reset()
        steps = play(envs, 60)
    for step in steps:
        after = step.next_observation
        np.testing.assert_allclose(
            after[:, ::2], observation[:, ::2] + 0.02 * observation[:, 1::2], atol=1e-6
        )
        assert (step.reward == 1).all()
        assert (abs(after[step.terminated[:, 0], 2]) > 0.209).all()
        observation = step.observation
        assert (abs(observation[step.done[:, 0]]) <= 0.05).all()
    lengths = {episode.length for step in steps for episode in step.episodes}
    assert len(lengths) > 1 and max(lengths) == 15


def test_an_episode_that_we_cut_has_its_last_info():
    options = EnvOptions(info_keys=("elapsed_step",))
    with open_pool("Pendulum-v1", 2, EnvSeeding(0, True, step_limit=3), options) as envs:
        envs.reset()
        infos = [episode.info for step in play(envs, 6) for episode in step.episodes]
    assert infos == [{"elapsed_step": 3}] * 4


def test_a_run_resumes_exactly(tmp_path):
    keys = "env.library=envpool", "env.name=Pendulum-v1", "env.max_episode_steps=7", "logger.eval_iter=24"
    keys += "collector.env_per_collector=2", "collector.init_random_frames=16"
    train("sac", tmp_path / "whole", *keys, "collector.total_frames=48")
    for frames in (24, 48):
        train("sac", tmp_path / "halves", *keys, f"collector.total_frames={frames}")
    assert untimed_metrics(tmp_path / "halves") == untimed_metrics(tmp_path / "whole")


def test_a_pool_from_python_trains_and_says_that_it_is_not_seeded(tmp_path, capsys):
    config = {"budget": "smoke", "device": "cpu", "compile.compile": False}
    run = sotarl.train("a2c", config, env=envpool.make_gymnasium("CartPole-v1", num_envs=2), folder=tmp_path)
    assert run.objective >= 8
    assert "seed does not reach this pool" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("CartPole-v1", {"kwargs": {"batch_size": 1}}, "Set collector.env_per_collector instead"),
        ("CartPole-v1", {"kwargs": {"num_thread": 1}}, "Did you mean 'num_threads'"),
        ("CartPole-v1", {"frame_skip": 2}, "EnvPool's own arguments"),
    ],
)
def test_a_mistake_is_named(name, keys, message):
    with pytest.raises(UserError, match=message):
        open_pool(name, 2, **keys)
