"""A sweep's folders, its failures, and launching it again."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import ALGORITHMS, compose, environment, main, metrics, small_task, summary

from sotarl.algos.dqn.dqn import DQNConfig
from sotarl.common.errors import UserError
from sotarl.common.run.folder import read_config
from sotarl.scripts import Script
from sotarl.sweeps.identity import JobIdentity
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
    sweep("seed=0,1", "collector.total_frames=16")
    first = Path("sweep/0/metrics.jsonl").read_bytes()
    sweep("seed=2,0", "collector.total_frames=16")
    assert "0 is finished" in capsys.readouterr().out
    assert Path("sweep/0/metrics.jsonl").read_bytes() == first
    sweep("seed=1", "collector.total_frames=32")
    assert "Resuming from step 16" in capsys.readouterr().out
    found = [(read_config(Path("sweep", job))["seed"], summary(Path("sweep", job))["step"]) for job in "012"]
    assert found == [(0, 16), (1, 32), (2, 16)]
    assert "seed=2 " in summary("sweep/2")["command"] and " -m " not in summary("sweep/2")["command"]


def job_with(*overrides, group="a"):
    return JobIdentity(Script("dqn"), compose("dqn", *overrides), [], {"mine": group})


def test_what_a_resume_may_change_tells_jobs_apart_only_if_it_is_swept(tmp_path):
    def claim(number, frames, *swept, lr=0.1, group="a"):
        job = job_with(f"collector.total_frames={frames}", f"optim.lr={lr}", group=group)
        return Index(tmp_path).claim(number, job, list(swept))

    assert [claim(0, 100), claim(0, 200)] == ["0", "0"]
    assert [claim(0, 300, "collector.total_frames"), claim(1, 200, "collector.total_frames")] == ["1", "0"]
    assert [claim(0, 300), claim(0, 300, lr=0.2), claim(0, 300, "mine", group="b")] == ["1", "2", "3"]


def test_a_swept_part_of_a_key_tells_jobs_apart(tmp_path):
    key = "logger.test_env.kwargs.g"
    assert [Index(tmp_path).claim(0, job_with(f"{key}={g}"), [key]) for g in (1, 2, 1)] == ["0", "1", "0"]


def test_a_new_key_at_its_default_and_another_spelling_are_the_same_job():
    class NewConfig(DQNConfig):
        new_key: float = 0.5

    def digest(new_key):
        cfg = NewConfig(**compose("dqn", "buffer.size=1e3").model_dump(), new_key=new_key)
        return JobIdentity(Script("dqn"), cfg, [], {}).digest

    assert digest(0.5) == job_with("replay_buffer.size=1000").digest != digest(0.6)


def test_an_entry_of_the_first_release_is_matched_by_its_config(capsys):
    """With a dataset and with pretrained=, where a run's config.yaml holds more than was typed."""
    launches = [
        ("iql_offline", ["optim.gradient_steps=2"]),
        ("iql_online", ["pretrained=sweep/0", "collector.total_frames=2"]),
    ]
    for script, keys in launches:
        sweep(*keys, script=script)
    index = json.loads(Path("sweep/sweep.json").read_text())
    for name, entry in index["jobs"].items():
        index["jobs"][name] = {"digest": "0" * 16, "loose": entry["loose"], "swept": []}
    Path("sweep/sweep.json").write_text(json.dumps(index | {"format_version": 1}))
    capsys.readouterr()
    for script, keys in launches:
        sweep(*keys, script=script)
    assert capsys.readouterr().out.count("is finished") == 2 and not Path("sweep/2").exists()


VARIANT = """
from sotarl import main
from sotarl.algos.dqn.dqn import DQN


class Variant(DQN):
    bonus = 0

    def update(self, batch):
        return super().update(batch) | {"bonus": batch["action"].new_tensor(self.bonus).float()}


if __name__ == "__main__":
    Variant.bonus = 5
    main(Variant, "dqn")
"""
VARIANT_SWEEP = ["variant.py", "-m", *SMALL, "collector.total_frames=160", "hydra.sweep.dir=sweep"]


def test_an_edited_script_gets_new_folders(monkeypatch, capsys):
    def launch(text, seeds):
        Path("variant.py").write_text(text)
        monkeypatch.setattr(sys, "argv", [*VARIANT_SWEEP, f"seed={seeds}"])
        runpy.run_path("variant.py", run_name="__main__")
        return capsys.readouterr().out.count("variant.py:Variant has changed")

    edited = VARIANT.replace("bonus = 5", "bonus = 60")
    commented = VARIANT.replace("bonus = 0", "bonus = 0  # It is set below.")
    assert [launch(VARIANT, "0"), launch(edited, "0,1"), launch(commented, "0")] == [0, 1, 0]
    assert [metrics(f"sweep/{job}")[-1]["train/bonus"] for job in "012"] == [5, 60, 60]
    assert not Path("sweep/3").exists()


TAUGHT = """
from sotarl import main
from sotarl.algos.dagger.dagger import DAgger


def expert(observation):
    return 0


if __name__ == "__main__":
    main(DAgger, "dagger")
"""


def test_an_edited_teacher_in_the_script_gets_new_folders(monkeypatch):
    keys = ["env.name=CartPole-v1", "teacher=__main__:expert", "hydra.sweep.dir=sweep"]
    for text in TAUGHT, TAUGHT.replace("return 0", "return 1"), TAUGHT:
        Path("taught.py").write_text(text)
        monkeypatch.setattr(sys, "argv", ["taught.py", "-m", *SMALL, *keys])
        runpy.run_path("taught.py", run_name="__main__")
    assert [summary(folder)["status"] for folder in Path("sweep").glob("[0-9]")] == ["finished"] * 2


@pytest.mark.slow
def test_what_a_script_sets_under_main_holds_in_joblibs_workers():
    Path("variant.py").write_text(VARIANT)
    joblib = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    subprocess.run([sys.executable, *VARIANT_SWEEP, *joblib, "seed=0,1"], check=True, env=environment())
    assert [metrics(f"sweep/{job}")[-1]["train/bonus"] for job in "01"] == [5, 5]


@pytest.mark.parametrize("launcher", ["basic", pytest.param("joblib", marks=pytest.mark.slow)])
def test_a_sweep_over_a_users_presets_and_torchrls_keys(launcher):
    Path("mine/preset").mkdir(parents=True)
    Path("mine/preset/é.yaml").write_text("# No package line\noptim.gamma: 0.5\n")
    keys = ["preset=é", "-cd", "mine", "collector.total_frames=2", "logger.test_interval=1,2"]
    sweep(*keys, f"hydra/launcher={launcher}", *["hydra.launcher.n_jobs=2"] * (launcher == "joblib"))
    configs = [read_config(Path("sweep", job)) for job in "01"]
    assert {(config["optim"]["gamma"], config["logger"]["eval_iter"]) for config in configs} == {
        (0.5, 1),
        (0.5, 2),
    }
    assert "--config-dir=mine" in summary("sweep/0")["command"]


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0/summary.json").touch()
    assert Index(tmp_path).claim(0, job_with(), []) == "1"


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
        sweep("optim.gamma=7,0.9", "collector.total_frames=16")
    assert "1 of 2 jobs failed" in capsys.readouterr().err
    assert summary("sweep/0")["status"] == "failed" and "optim.gamma=7" in summary("sweep/0")["error"]
    finished = summary("sweep/1")
    with pytest.raises(SystemExit, match="1"):
        sweep("optim.gamma=0.5", "hydra.sweep.subdir=1")
    error = capsys.readouterr().err
    assert "other settings" in error and "with hydra.sweep.dir." in error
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
