"""A sweep's folders, its failures, and launching it again."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import ALGORITHMS, main, small_task, summary

from sotarl.common.errors import UserError
from sotarl.common.run.folder import read_config
from sotarl.sweeps.index import Index

SMALL = ["budget=smoke", "device=cpu", "logger.num_test_episodes=1"]


def sweep(*arguments, script="dqn"):
    main(script, "-m", *SMALL, "hydra.sweep.dir=sweep", *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("script", ALGORITHMS)
def test_every_algorithm_runs_in_a_sweep(script):
    sweep(*small_task(script), script=script)
    assert summary("sweep/0")["status"] == "finished"


def test_a_second_launch_skips_resumes_and_adds_whatever_the_order(capsys):
    sweep("seed=0,1", "collector.total_frames=160")
    first = Path("sweep/0/metrics.jsonl").read_bytes()
    sweep("seed=2,0", "collector.total_frames=160")
    assert "0 is finished" in capsys.readouterr().out
    assert Path("sweep/0/metrics.jsonl").read_bytes() == first
    sweep("seed=1", "collector.total_frames=192")
    assert "Resuming from step 160" in capsys.readouterr().out
    found = [(read_config(Path("sweep", job))["seed"], summary(Path("sweep", job))["step"]) for job in "012"]
    assert found == [(0, 160), (1, 192), (2, 160)]
    assert "seed=2 " in summary("sweep/2")["command"] and " -m " not in summary("sweep/2")["command"]


def test_what_a_resume_may_change_tells_jobs_apart_only_if_it_is_swept(tmp_path):
    def claim(number, frames, *swept, lr=0.1, group="a"):
        settings = {"collector.total_frames": frames, "optim.lr": lr}
        return Index(tmp_path).claim(number, settings, {"mine": group}, list(swept))

    assert [claim(0, 100), claim(0, 200)] == ["0", "0"]
    assert [claim(job, frames, "collector.total_frames") for job, frames in enumerate([300, 200])] == [
        "1",
        "0",
    ]
    assert [claim(0, 300), claim(0, 300, lr=0.2), claim(0, 300, "mine", group="b")] == ["1", "2", "3"]


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0/summary.json").touch()
    assert Index(tmp_path).claim(0, {}, {}, []) == "1"


@pytest.mark.parametrize("content", ["{", "[]", json.dumps({"format_version": 99, "jobs": {}})])
def test_a_damaged_or_newer_index_is_refused(content, tmp_path):
    (tmp_path / "sweep.json").write_text(content)
    with pytest.raises(UserError, match=r"sweep\.json"):
        Index(tmp_path).read()


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [("hydra.run.dir=grid", "with hydra.sweep.dir"), ("optim.lr=interval(0.1,1)", "hydra/sweeper=optuna")],
)
def test_a_mistaken_sweep_is_refused_before_any_job(mistake, fix, capsys):
    with pytest.raises(SystemExit, match="1"):
        main("dqn", "-m", *SMALL, mistake)
    assert fix in capsys.readouterr().err and not Path("multirun").exists()


def test_a_refused_job_is_recorded_and_harms_no_earlier_run(capsys):
    with pytest.raises(SystemExit, match="1"):
        sweep("optim.gamma=7,0.9", "collector.total_frames=160")
    assert "1 of 2 jobs failed" in capsys.readouterr().err
    assert summary("sweep/0")["status"] == "failed" and "optim.gamma=7" in summary("sweep/0")["error"]
    finished = summary("sweep/1")
    with pytest.raises(SystemExit, match="1"):
        sweep("optim.gamma=0.5", "hydra.sweep.subdir=1")
    error = capsys.readouterr().err
    assert "other settings" in error and "another hydra.sweep.dir" in error
    assert summary("sweep/1") == finished and finished["status"] == "finished"


def test_relative_paths_start_at_the_launch_folder_and_a_job_may_have_no_env(capsys):
    with h5py.File("data.hdf5", "w") as file:
        for name, width in {"observations": 3, "next_observations": 3, "actions": 1}.items():
            file[name] = np.random.default_rng(width).uniform(-1, 1, (64, width)).astype("f")
        file["rewards"] = np.ones(64, "f")
        file["terminals"] = np.arange(64) % 8 == 7
    offline = ["replay_buffer.dataset=data.hdf5", "optim.gradient_steps=2", "hydra.job.chdir=true"]
    sweep(*offline, script="iql_offline")
    assert (summary("sweep/0")["status"], summary("sweep/0")["objective"]) == ("finished", None)
    with pytest.raises(SystemExit):
        sweep("pretrained=sweep/0", "hydra.job.chdir=true", script="iql_online")
    assert f"The run in {Path('sweep/0').resolve()} had no env" in capsys.readouterr().err
