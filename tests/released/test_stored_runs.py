"""Runs that an earlier release stored still open. Never regenerate one: add another."""

import json
import shutil

import numpy as np
import pytest
from helpers import TESTS, is_offline, main, metrics, summary

import sotarl
from sotarl.deploy.scoring import score_policy

STORED = sorted(file.parent for file in TESTS.glob("stored/*/*/summary.json"))


@pytest.fixture(autouse=True)
def stored_datasets(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(TESTS / "stored/1/datasets"))


def test_each_loop_and_kind_of_batch_has_one():
    assert {"sac", "ppo", "td3_bc", "dreamer", "online_dt"} <= {folder.name for folder in STORED}


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_run_scores_as_it_did_and_trains_on(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    before = summary(stored)
    assert score_policy(folder, [], None, True)["eval/reward"] == pytest.approx(before["objective"], rel=1e-3)
    assert score_policy(folder / "best_policy.pt", [], None, True)["eval/reward"] == pytest.approx(
        before["best_objective"], rel=1e-3
    )

    budget = "optim.gradient_steps" if is_offline(before["algorithm"]) else "collector.total_frames"
    # An offline run needs only a few more updates. Others need whole rollouts or episodes.
    steps = before["step"] + 4 if is_offline(before["algorithm"]) else 128
    main(before["algorithm"], f"resume={folder}", "--trust", f"{budget}={steps}")
    rows = metrics(folder)
    assert rows[: len(metrics(stored))] == metrics(stored)
    assert rows[-1]["train/updates"] > metrics(stored)[-1]["train/updates"] > 0
    assert summary(folder)["id"] == before["id"]


@pytest.mark.parametrize(
    "stored", [run for run in STORED if run.parent.name == "1"], ids=lambda run: run.name
)
def test_a_stored_policy_acts_as_it_did(stored):
    expected = json.loads((stored.parent / "actions.json").read_text())[stored.name]
    policy = sotarl.load_policy(stored)
    actions = [policy(np.array(observation), -1.0) for observation in expected["observations"]]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
