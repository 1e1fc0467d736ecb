"""Offline runs on a user's file, and fine-tuning from them."""

import h5py
import numpy as np
import pytest
import torch
from helpers import assert_identical, checkpoint, main, metrics, open_loop, summary, train

import sotarl
from sotarl.common.run.data import open_dataset
from sotarl.common.run.folder import read_config
from sotarl.deploy.scoring import score_policy

SHORT = ["optim.gradient_steps=16", "logger.max_test_steps=5"]


def write(path, rows=60, size=3, actions=1, seed=0):
    """Episodes of ten steps with no next observations. An observation's first number is its row."""
    random = np.random.default_rng(seed)
    observations = random.normal(size=(rows, size))
    observations[:, 0] = np.arange(rows)
    columns = {"observations": observations, "rewards": random.normal(size=rows), "terminals": np.zeros(rows)}
    columns |= {"actions": random.uniform(0.5, 1, (rows, actions)), "timeouts": np.arange(rows) % 10 == 9}
    with h5py.File(path, "w") as file:
        file.update(columns)
    return f"replay_buffer.dataset={path}"


@pytest.mark.parametrize("name", ["iql_offline", "iql_online"])
def test_no_transition_crosses_episodes_and_actions_are_scaled(name, tmp_path):
    keys = [write(tmp_path / "d.hdf5"), "env.name=Pendulum-v1", "optim.batch_size=2000"]
    with open_loop(name, *keys, *["collector.env_per_collector=2"] * (name == "iql_online")) as loop:
        batch = loop.learner.batches.sample()
    rows = batch["observation"][:, 0]
    assert set(rows.tolist()) == {row for row in range(60) if row % 10 != 9}
    assert torch.equal(batch["next", "observation"][:, 0], rows + 1)
    assert 0.25 <= batch["action"].min() < batch["action"].max() <= 0.5


@pytest.mark.parametrize("name", ["td3_bc", "dt"])
def test_without_an_env_a_policy_is_saved_and_plays_in_the_datas_units(name, tmp_path):
    assert train(name, tmp_path / "run", write(tmp_path / "d.hdf5"), *SHORT) is None
    assert (
        summary(tmp_path / "run")["status"] == "finished"
        and "eval/reward" not in metrics(tmp_path / "run")[-1]
    )
    assert 0.5 <= sotarl.load_policy(tmp_path / "run")(np.zeros(3)).item() <= 1
    with pytest.raises(sotarl.UserError, match="without an env"):
        score_policy(tmp_path / "run", [], None, False)
    assert score_policy(tmp_path / "run", ["env.name=Pendulum-v1"], None, False)["eval/reward"] < 0


def test_the_normalised_score_is_logged_for_d4rls_own_files(tmp_path):
    data = write(tmp_path / "hopper_medium-v2.hdf5", size=11, actions=3)
    score = train("td3_bc", tmp_path / "run", data, "env.name=Hopper-v5", *SHORT)
    expected = 100 * (score + 20.27) / (3234.3 + 20.27)
    assert metrics(tmp_path / "run")[-1]["eval/normalized_score"] == pytest.approx(expected, abs=1e-3)


def test_nothing_stands_in_for_a_missing_dataset(tmp_path):
    with pytest.raises(sotarl.UserError, match=r"missing\.hdf5"):
        train("td3_bc", tmp_path, f"replay_buffer.dataset={tmp_path}/missing.hdf5")
    for name in ("bc", "dt"):
        with pytest.raises(sotarl.UserError, match=r"none is given\. Set replay_buffer\.dataset"):
            train(name, tmp_path, f"preset={name}/small", "budget=full", *SHORT)


def test_an_earlier_run_on_example_data_still_continues(tmp_path, monkeypatch):
    keys = ["preset=bc/small", "budget=full", "replay_buffer.example_frames=50", "logger.max_test_steps=5"]
    with monkeypatch.context() as as_released:
        smoke = {"budget": "smoke"}
        as_released.setattr(
            "sotarl.common.run.assembly.open_dataset",
            lambda agent, cfg, *rest: open_dataset(agent, cfg.model_copy(update=smoke), *rest),
        )
        train("bc", tmp_path, *keys, "optim.gradient_steps=4")
    train("bc", tmp_path, *keys, "optim.gradient_steps=8")
    assert summary(tmp_path)["step"] == 8


def test_a_resume_follows_moved_data_and_refuses_changed_data(tmp_path):
    run = tmp_path / "run"
    train("td3_bc", run, write(tmp_path / "d.hdf5"), *SHORT)
    main("td3_bc", f"resume={run}", write(tmp_path / "moved.hdf5"), "optim.gradient_steps=32")
    assert summary(run)["step"] == 32
    with pytest.raises(sotarl.UserError, match="dataset has changed"):
        train("td3_bc", run, write(tmp_path / "moved.hdf5", seed=1), "optim.gradient_steps=48")


def test_a_transformer_takes_another_target_return(tmp_path):
    train("dt", tmp_path, *SHORT)
    actions = {sotarl.load_policy(tmp_path, target_return=r)(np.zeros(3)).item() for r in (None, 0, -3000)}
    scores = {
        score_policy(tmp_path, [f"loss.target_return={r}"], None, False)["eval/reward"] for r in (0, -3000)
    }
    assert (len(actions), len(scores)) == (3, 2)


def test_online_dt_is_scored_after_pre_training_and_updates_after_each_episode(tmp_path):
    train("online_dt", tmp_path, "logger.eval_iter=1000", "collector.total_frames=70")
    scored = [(row["step"], row["train/updates"]) for row in metrics(tmp_path) if "eval/reward" in row]
    assert scored == [(64, 64), (134, 64 + 2 * 4)]


@pytest.mark.parametrize("algorithm", ["cql", "iql"])
def test_fine_tuning_starts_from_the_offline_runs_networks_settings_and_data(
    algorithm, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    keys = [
        write("d.hdf5"),
        "env.name=Pendulum-v1",
        "network.hidden_sizes=[8]",
        "env.normalize_observation=true",
    ]
    train(f"{algorithm}_offline", "offline", *keys, *SHORT)
    keys = ["budget=smoke", "device=cpu", "collector.total_frames=4", "collector.env_per_collector=2"]
    main(f"{algorithm}_online", *keys, "pretrained=offline", "optim.lr=0", "hydra.run.dir=online")

    before, after = (checkpoint(folder)["loop"] for folder in ("offline", "online"))
    for key in before["agent"]:
        if key.startswith(("actor.", "critics.", "reward_scale")):
            assert_identical(before["agent"][key], after["agent"][key])
    assert after["updates"] == 4 and after["agent"]["critic_optim.steps"] == 20
    assert read_config(tmp_path / "online")["replay_buffer"]["dataset"] == str(tmp_path / "d.hdf5")


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("cql_online", "seed=0", "holds a run of iql_offline"),
        ("iql_online", "network.hidden_sizes=[4]", "do not fit"),
        ("iql_online", "loss.scale_rewards=false", "cannot change"),
        ("iql_online", "env.name=MountainCarContinuous-v0", "spaces"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(name, key, message, tmp_path, capsys):
    train("iql_offline", tmp_path / "offline", *SHORT)
    with pytest.raises(SystemExit):
        main(name, "budget=smoke", f"pretrained={tmp_path}/offline", key, f"hydra.run.dir={tmp_path}/online")
    assert message in capsys.readouterr().err


def test_an_episode_that_the_log_breaks_off_is_no_ones_target(tmp_path):
    with open_loop("dt", write(tmp_path / "d.hdf5", rows=23), "optim.batch_size=300") as loop:
        assert loop.learner.batches.sample()["action"].unique().numel() == 20
    rewards = np.full(23, -5.0)
    with h5py.File(tmp_path / "d.hdf5", "a") as file:
        file["rewards"][:] = rewards
    with open_loop("dt", f"replay_buffer.dataset={tmp_path}/d.hdf5") as loop:
        assert loop.agent.target_return(False) == -50


def test_discrete_fine_tuning_keeps_the_env_and_does_not_start_at_random(tmp_path, capsys):
    cue = ["env.name=tiny_envs:Cue-v0", "env.kwargs.pixels=true"]
    train("discrete_cql_offline", tmp_path / "offline", *cue, *SHORT)
    keys = ["budget=smoke", "env.kwargs.pairs=false", "loss.with_lagrange=true", "collector.total_frames=130"]
    keys.append("--trust")  # That run names the module of its env.
    main("discrete_cql_online", *keys, f"pretrained={tmp_path}/offline", f"hydra.run.dir={tmp_path}/online")
    config = read_config(tmp_path / "online")
    assert config["env"]["kwargs"] == {"pixels": True, "pairs": False}
    assert (config["loss"]["eps_start"], config["collector"]["init_random_frames"]) == (0.05, 128)
    assert "buffer starts empty" in capsys.readouterr().out
