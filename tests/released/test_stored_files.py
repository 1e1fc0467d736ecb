"""Sweeps, datasets, buffers and exports that a release stored still open. Never regenerate one."""

import json
import shutil

import minari
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import TESTS, assert_identical, checkpoint, main, summary
from tensordict import TensorDict

import sotarl
from sotarl import cli
from sotarl.common.replay import ReplayBuffer

STORED = TESTS / "stored/1"
SWEEP = [
    *("-m", "budget=smoke", "device=cpu", "network.hidden_sizes=[4]", "collector.frames_per_batch=32"),
    *("collector.total_frames=64", "seed=0,1"),
]
BUFFERS = {"prioritised": {"prioritized": True, "n_step": 2}, "shared_frames": {"frame_stack": 2}}


@pytest.fixture(autouse=True)
def stored_datasets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(STORED / "datasets"))


def empty_buffer(name):
    return ReplayBuffer(16, 8, seed=0, **BUFFERS[name])


def filled_buffer(name):
    """Twenty steps, so it has wrapped. Step t sees the frames t and t + 1, and takes the action t."""
    buffer = empty_buffer(name)
    steps = torch.arange(20)
    stacks = (steps[:, None] + torch.arange(2)).to(torch.uint8)[..., None, None].expand(-1, -1, 3, 3)
    never = torch.zeros(20, 1, dtype=torch.bool)
    after = {"observation": stacks + 1, "reward": torch.ones(20, 1), "terminated": never, "done": never}
    buffer.extend(TensorDict({"observation": stacks.clone(), "action": steps[:, None], "next": after}, [20]))
    if name == "prioritised":
        buffer.update_priority(torch.arange(16), torch.arange(16.0) ** 2)
    return buffer


def test_launching_a_stored_sweep_again_retrains_nothing(tmp_path):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    main("ppo", *SWEEP, f"hydra.sweep.dir={folder}")
    assert sorted(path.name for path in folder.iterdir() if path.is_dir()) == ["0", "1"]
    for file in (STORED / "sweep").glob("[01]/*.*"):
        assert (folder / file.relative_to(STORED / "sweep")).read_bytes() == file.read_bytes()


def test_a_stored_dataset_trains_and_gives_back_its_env(tmp_path, capsys):
    main("td3_bc", "budget=smoke", "replay_buffer.dataset=pendulum/skipped-v0", f"hydra.run.dir={tmp_path}")
    assert "3 episodes, 30 steps" in capsys.readouterr().out
    assert summary(tmp_path)["objective"] < 0

    dataset = minari.load_dataset("pendulum/skipped-v0")
    env = dataset.recover_environment()
    (first,) = dataset.storage.get_episode_metadata([0])
    env.reset(seed=int(first["seed"]))
    np.testing.assert_allclose(env.step(dataset[0].actions[0])[0], dataset[0].observations[1], atol=1e-6)


@pytest.mark.parametrize("name", BUFFERS)
def test_a_stored_buffer_gives_the_batch_that_it_would_have(name):
    buffer = empty_buffer(name)
    buffer.load(STORED / "buffers" / name)
    batch = buffer.sample()
    assert len(buffer) == 16
    assert batch["action"].flatten().tolist() == json.loads((STORED / f"buffers/{name}.json").read_text())
    assert torch.equal(batch["observation"][:, :, 0, 0].long(), batch["action"] + torch.arange(2))


def test_stored_exports_act_as_their_run_did():
    expected = json.loads((STORED / "actions.json").read_text())["sac"]
    observations = np.float32(expected["observations"])
    session = onnxruntime.InferenceSession(STORED / "exports/sac.onnx")
    program = torch.export.load(STORED / "exports/sac.pt2").module()
    from_onnx = session.run(["action"], {"observation": observations})[0]
    from_program = program({"observation": torch.from_numpy(observations)})["action"]
    for actions in (from_onnx, from_program):
        np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


def test_a_stored_run_on_a_table_keeps_its_names_and_its_estimate(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "table/run", tmp_path / "run")
    expected = pd.read_csv(STORED / "table/actions.csv")
    assert sotarl.load_policy(folder).batch(expected).tolist() == expected["action"].tolist()

    session = onnxruntime.InferenceSession(STORED / "table/policy.onnx")
    names = json.loads(session.get_modelmeta().custom_metadata_map["sotarl"])
    (numbers,) = session.run(None, {"observation": np.float32(expected[names["observation_columns"]])})
    assert np.take(names["action_labels"]["action"], numbers).tolist() == expected["action"].tolist()

    monkeypatch.setattr("sotarl.report.build._panels", lambda groups: {})
    monkeypatch.setattr("sys.argv", ["sotarl", "report", str(folder), "--out", str(tmp_path / "report")])
    cli.main()
    estimate = json.loads((folder / "estimate.json").read_text())["estimated_return"]
    assert pd.read_csv(tmp_path / "report/scores.csv")["Estimated return"][0] == pytest.approx(estimate)

    (table,) = folder.glob("dataset-*.parquet")
    main("bc", f"resume={folder}", f"replay_buffer.dataset={table}", "optim.gradient_steps=80")
    assert checkpoint(folder)["loop"]["updates"] == 80


def test_fine_tuning_starts_from_a_stored_run(tmp_path):
    offline = shutil.copytree(STORED / "iql_offline", tmp_path / "offline")
    still = ["budget=smoke", "optim.lr=0", "collector.total_frames=8"]
    main("iql_online", *still, f"pretrained={offline}", f"hydra.run.dir={tmp_path / 'online'}")
    before = checkpoint(offline)["loop"]["agent"]
    after = checkpoint(tmp_path / "online")["loop"]["agent"]
    networks = [key for key in before if key.startswith(("actor.", "critics.", "value."))]
    assert_identical({key: after[key] for key in networks}, {key: before[key] for key in networks})
    assert after["critic_optim.steps"] == before["critic_optim.steps"] + 8


def test_a_new_seed_joins_a_stored_sweeps_group_in_a_report(tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    main("ppo", *SWEEP[:-1], "seed=2", f"hydra.sweep.dir={folder}")
    monkeypatch.setattr("sys.argv", ["sotarl", "report", str(folder), "--out", str(tmp_path / "report")])
    cli.main()
    assert "Runs: 3. Groups: 1." in capsys.readouterr().out
