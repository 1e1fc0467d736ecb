"""One run on two processes."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import assert_identical, assert_same_training, checkpoint, metrics, summary
from launching import output, run_ranks
from rank_program import JOINED, RUNS, state_after_updates

import sotarl
from sotarl.common.storage.checkpoints import Checkpoints

PROGRAM = Path(__file__).with_name("rank_program.py")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    sotarl.train("sac", RUNS["sac"], folder=folder / "from_one")
    run_ranks(2, PROGRAM, cwd=folder)
    return folder


def second_rank(folder):
    return torch.load(Checkpoints(folder).latest() / "rank_1/state.pt")


def assert_joined_updates(folder):
    first, second = (torch.load(folder / f"joined_{index}.pt") for index in range(2))
    assert_identical(first, second)
    for name, state in first.items():
        torch.testing.assert_close(state, state_after_updates(name, slice(None)), rtol=1e-4, atol=1e-6)
    return list(first)


def test_two_ranks_update_as_one_process_does_on_the_joined_batch(runs):
    assert assert_joined_updates(runs) == list(JOINED)


@pytest.mark.slow
def test_so_do_their_compiled_graphs(tmp_path):
    run_ranks(2, PROGRAM, "compiled", cwd=tmp_path)
    assert assert_joined_updates(tmp_path) == ["ppo", "td3_bc"]


def test_each_loop_keeps_its_ranks_alike_and_resumes_exactly(runs):
    for name in RUNS:
        whole = runs / name / "whole"
        split = runs / name / "split"
        assert_same_training(whole, split)
        assert_identical(second_rank(whole), second_rank(split))
        first = checkpoint(whole)["loop"]["agent"]
        second = second_rank(whole)["loop"]["agent"]
        assert {key for key in first if not first[key].equal(second[key])} <= {"normalizer.running_return"}
        assert not checkpoint(whole)["random"]["cpu"].equal(second_rank(whole)["random"]["cpu"])


def test_the_budget_counts_both_ranks_which_play_other_episodes(runs):
    for name in ("ppo", "sac"):
        folder = runs / name / "whole"
        first = checkpoint(folder)["loop"]
        second = second_rank(folder)["loop"]
        assert first["collector"]["frames"] == second["collector"]["frames"] == 128
        assert first["agent"]["normalizer.states.count"] == metrics(folder)[-1]["step"] == 256
        assert not first["collector"]["observation"].equal(second["collector"]["observation"])
    assert [row["step"] for row in metrics(runs / "sac/whole")] == [64, 128, 192, 256]


def test_only_the_first_rank_prints_for_a_shared_run(runs):
    assert output(runs, 1).count("Run folder") == 1 < output(runs, 0).count("Run folder")


def test_a_rank_that_holds_the_gil_is_waited_for(runs):
    assert [torch.load(runs / f"after_the_wait_{index}.pt").item() for index in range(2)] == [0.5, 0.5]


def test_a_collectives_error_keeps_its_text(runs):
    assert all("Cause: NCCL error 5" in output(runs, index) for index in range(2))


def test_a_signal_to_one_rank_saves_all_of_them(runs):
    assert summary(runs / "signal")["status"] == "interrupted"
    assert second_rank(runs / "signal")["loop"]["collector"]["frames"] * 2 == summary(runs / "signal")["step"]


def test_another_number_of_ranks_resumes_with_a_notice(runs, tmp_path, capsys):
    assert "had 1 rank, and now has 2" in output(runs, 0)
    assert (summary(runs / "from_one")["step"], metrics(runs / "from_one")[-1]["train/updates"]) == (384, 192)

    folder = shutil.copytree(runs / "sac/whole", tmp_path / "run")
    run = sotarl.train("sac", RUNS["sac"] | {"collector.total_frames": 320}, folder=folder)
    assert "had 2 ranks, and now has 1" in capsys.readouterr().out
    assert (run.metrics[-1]["step"], run.metrics[-1]["train/updates"]) == (320, 128)
    assert json.loads((Checkpoints(folder).latest() / "replay/buffer.json").read_text())["filled"] == 320


def test_processes_with_other_settings_train_runs_of_their_own(runs):
    assert [summary(runs / f"alone_{index}")["ranks"] for index in range(2)] == [1, 1]
    assert "differ in seed" in output(runs, 1)
