"""Runs that an earlier release stored still open. Never regenerate one: add another."""

import shutil

import pytest
from helpers import TESTS, main, metrics, summary

from sotarl.common.run.scoring import score_policy

STORED = sorted(TESTS.glob("stored/*/*/"))


def test_each_loop_and_kind_of_batch_has_one():
    assert {"sac", "ppo", "td3_bc", "dreamer", "online_dt"} <= {folder.name for folder in STORED}


@pytest.mark.parametrize("stored", STORED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_run_scores_as_it_did_and_trains_on(stored, tmp_path):
    folder, before = shutil.copytree(stored, tmp_path / "run"), summary(stored)
    assert score_policy(folder, [], None, False)["eval/reward"] == pytest.approx(
        before["objective"], rel=1e-3
    )
    assert score_policy(folder / "best_policy.pt", [], None, False)["eval/reward"] == pytest.approx(
        before["best_objective"], rel=1e-3
    )

    budget = "optim.gradient_steps" if stored.name == "td3_bc" else "collector.total_frames"
    main(before["algorithm"], f"resume={folder}", f"{budget}=128")
    rows = metrics(folder)
    assert rows[: len(metrics(stored))] == metrics(stored)
    assert rows[-1]["train/updates"] > metrics(stored)[-1]["train/updates"] > 0
    assert summary(folder)["id"] == before["id"]
