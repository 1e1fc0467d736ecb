"""`sotarl collect`, and the small random dataset of a run that was given none."""

import contextlib
import json
import os
import signal
from pathlib import Path

import minari
import numpy as np
import pytest
import torch
from helpers import compose, run_command, train
from minari.dataset._storages.hdf5_storage import HDF5Storage

import sotarl
from sotarl.common.datasets.load import dataset_env, load_dataset
from sotarl.common.datasets.random_play import LONGEST_EPISODE, random_dataset
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError

ID = "made/here-v0"
SHORT = "env.max_episode_steps=20"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "seed=0"
    train("sac", folder, "env.name=Pendulum-v1", SHORT)
    return folder


def collect(*words, output=ID):
    run_command("collect", *words, "--output", output)
    return minari.load_dataset(output if output == ID else str(Path(output).absolute()))


def policy_actions(run, episode):
    policy = sotarl.load_policy(run)
    return np.array([policy(observation) for observation in episode.observations[:-1]])


def assert_replays(dataset):
    [metadata] = dataset.storage.get_episode_metadata([0])
    episode = dataset[0]
    assert f"total_steps={len(episode)}" in repr(episode)
    with contextlib.closing(dataset.recover_environment()) as env:
        assert np.array_equal(env.reset(seed=metadata["seed"])[0], episode.observations[0])
        for step, action in enumerate(episode.actions):
            observation, *outcome, _ = env.step(action)
            assert np.array_equal(observation, episode.observations[step + 1])
            assert outcome == [episode.rewards[step], episode.terminations[step], episode.truncations[step]]


def test_four_random_episodes_to_each_of_the_policys(run):
    dataset = collect(run, "--episodes", 10, "--random-share", 0.8)
    by_policy = [np.array_equal(episode.actions, policy_actions(run, episode)) for episode in dataset]
    assert by_policy == [True, False, False, False, False] * 2
    assert list(minari.list_local_datasets()) == [ID]
    assert_replays(dataset)


def test_noise_is_in_half_ranges_and_stays_in_bounds(run):
    noise = [e.actions - policy_actions(run, e) for e in collect(run, "--episodes", 10, "--noise", 0.1)]
    assert np.std(noise) == pytest.approx(0.2, rel=0.2)
    assert abs(collect(run, "--episodes", 1, "--noise", 5, output="loud")[0].actions).max() == 2


def test_discrete_noise_is_a_chance_and_user_modules_need_trust(capsys):
    train("dqn", "run", "env.name=tiny_envs:Cue-v0")
    with pytest.raises(UserError, match="--trust"):
        collect("run")
    with pytest.raises(UserError, match="is a chance"):
        collect("run", "--trust", "--noise", 2)
    policy = sotarl.load_policy("run")
    dataset = collect("run", "--trust", "--noise", 0.4, "--episodes", 100)
    differs = [policy(o) != a for e in dataset for o, a in zip(e.observations, e.actions, strict=False)]
    assert np.mean(differs) == pytest.approx(0.4 * 3 / 4, abs=0.1)
    assert_replays(dataset)
    assert dataset_env(ID) is None
    assert "would run code that the dataset names" in capsys.readouterr().out
    assert dataset_env(ID, {"name": "tiny_envs:Cue-v0"})["name"] == "tiny_envs:Cue-v0"


def test_random_actions_fill_a_folder_with_whole_episodes():
    dataset = collect("env.name=CartPole-v1", "--steps", 100, output="my data/cart")
    data = load_dataset("my data/cart", None, True)
    assert len(data) - data.lengths[-1] < 100 <= len(data) == dataset.spec.total_steps
    assert np.array_equal(data.terminated, data.done)
    assert dataset.env_spec.entry_point.startswith("gymnasium.")
    assert_replays(dataset)


def test_the_seed_decides_the_data():
    prints = []
    for name, seed in ("a", "--seed=1"), ("b", "seed=1"), ("c", "--seed=2"):
        collect("env.name=Pendulum-v1", SHORT, seed, "--episodes", 2, output=name)
        prints.append(load_dataset(name, None, False).fingerprint)
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(
    "keys",
    [
        ["env.name=Pendulum-v1", "env.kwargs.g=9.0", "env.frame_skip=2", "env.frame_stack=2"],
        ["env.name=CartPole-v1", "env.from_pixels=true", "env.image_size=32"],
        pytest.param(
            ["env.library=dm_control", "env.name=cartpole", "env.task=balance"], marks=pytest.mark.slow
        ),
    ],
)
def test_the_env_comes_back_with_its_preprocessing(keys):
    dataset = collect(*keys, "env.max_episode_steps=4", "--episodes", 1)
    if "env.library=dm_control" not in keys:
        assert_replays(dataset)
    assert dataset.recover_environment().observation_space == dataset.observation_space
    cfg = compose("sac").env.model_copy(update=dataset_env(ID))
    with contextlib.closing(make_envs(cfg, 1, EnvSeeding(0))) as envs:
        data = load_dataset(ID, envs.spec, False)
        assert np.array_equal(envs.reset()[0], data.observation[0])
        assert np.array_equal(envs.step(data.action[:1]).next_observation[0], data.next_observation[0])
    assert len(data) == 4


def test_a_newer_format_is_refused():
    path = collect("env.name=CartPole-v1", "--episodes", 1).storage.data_path / "metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"sotarl": {"format_version": 2}}))
    with pytest.raises(UserError, match="Upgrade sotarl"):
        dataset_env(ID)


def test_nothing_is_overwritten(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "relative")
    steps = collect("env.name=CartPole-v1", "--episodes", 1).total_steps
    Path("notes").write_text("mine")
    for output in ID, "notes", ".":
        with pytest.raises(UserError, match="never overwritten"):
            collect("env.name=CartPole-v1", output=output)
    assert minari.load_dataset(ID).total_steps == steps
    assert Path("notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("fault", "error"), [("crash", "the simulator broke"), ("reward", "non-finite reward")]
)
def test_a_failing_env_leaves_nothing(fault, error):
    keys = ["env.name=tiny_envs:Steady-v0", "env.max_episode_steps=600", f"env.kwargs.fault={fault}"]
    with pytest.raises((RuntimeError, UserError), match=error):
        collect(*keys, "env.kwargs.fault_at=1300", output="out/data")
    assert not list(Path("out").iterdir())


def test_a_full_disk_or_a_stop_signal_leaves_nothing(monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    for write, error in (full, UserError), (lambda *_: os.kill(os.getpid(), signal.SIGTERM), SystemExit):
        monkeypatch.setattr(HDF5Storage, "update_episodes", write)
        with pytest.raises(error, match=r"No space left|143"):
            collect("env.name=CartPole-v1", "--episodes", 1, output="out/data")
        assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give a saved policy"),
        ("one two", "Give one policy"),
        ("absent", "does not exist"),
        ("env.name=CartPole-v1 --episodes 0", "would record nothing"),
        ("env.name=CartPole-v1 --noise 0.1", "need a policy"),
        ("env.name=CartPole-v1 env.frameskip=2", "Did you mean 'env.frame_skip'"),
        ("env.name=CartPole-v1 optim.lr=1", "cannot use"),
        ("env.name=CartPole-v1 env.frame_stack=1000000000", "limit is"),
        ("RUN --noise nan", "not allowed"),
        ("RUN --random-share 80", "not a share"),
        ("RUN logger.test_epsilon=0.1", "cannot use"),
        ("RUN env.name=CartPole-v1", "spaces of CartPole-v1 differ"),
    ],
)
def test_bad_arguments_are_refused(run, words, message):
    with pytest.raises(UserError, match=message):
        collect(*(run if word == "RUN" else word for word in words.split()))
    assert not minari.list_local_datasets()


def random_data(name, seed, steps):
    with contextlib.closing(make_envs(compose("sac", f"env.name={name}").env, 1, EnvSeeding(seed))) as envs:
        return random_dataset(envs, steps)


def test_a_random_dataset_has_whole_episodes_and_its_own_random_stream():
    before = torch.get_rng_state()
    data, same, other = (random_data("CartPole-v1", seed, 100) for seed in (0, 0, 1))
    assert torch.equal(torch.get_rng_state(), before)
    assert data.fingerprint == same.fingerprint
    assert not np.array_equal(data.action[:100], other.action[:100])
    assert len(data) - data.lengths[-1] < 100 <= len(data)
    assert np.array_equal(data.terminated, data.done)
    follows = (data.next_observation[:-1] == data.observation[1:]).all(1)
    assert np.array_equal(follows, ~data.done[:-1])


def test_an_env_that_never_ends_is_cut_off():
    endless = ["env.name=tiny_envs:Steady-v0", "env.max_episode_steps=1000000000"]
    with contextlib.closing(make_envs(compose("sac", *endless).env, 1, EnvSeeding(0))) as envs:
        data = random_dataset(envs, 10)
    assert data.lengths.tolist() == [LONGEST_EPISODE]
    assert data.done[-1]
    assert not data.terminated.any()
