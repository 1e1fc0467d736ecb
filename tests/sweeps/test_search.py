"""A search from the command line, and the choice of plugins."""

import importlib.util
import os
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import (
    TESTS,
    assert_same_training,
    compose,
    environment,
    main,
    metrics,
    script_path,
    summary,
    train,
    untimed_metrics,
)
from one_node_slurm import wait_until

from sotarl.common.run.folder import locked, read_config
from sotarl.jobs import run_job
from sotarl.scripts import Script
from sotarl.sweeps.search.runs import Goal, read_result, train_to_bar

SMALL = ["budget=smoke", "device=cpu", "hydra.sweep.dir=sweep"]
OWN_RANGES = ["-m", "hydra/sweeper=optuna"]
# Each step pays `pay`, so the order of the trials is known.
PAID = ["env.name=sweep_envs:Paid-v0", "logger.eval_iter=64", "logger.num_test_episodes=1"]
PAY = "env.kwargs.pay=interval(0,1)"


@pytest.fixture(autouse=True)
def own_env(tmp_path):
    shutil.copy(Path(__file__).with_name("sweep_envs.py"), tmp_path)


def results(folder="sweep"):
    return yaml.safe_load(Path(folder, "optimization_results.yaml").read_text())


def run_files(folder="sweep"):
    return {path: path.read_bytes() for path in Path(folder).glob("[0-9]*/**/?*.*")}


def to_bar(bars, cfg, folder):
    train_to_bar(lambda on_log: run_job(Script("dqn"), cfg, folder, None, on_log), Goal(), bars, cfg, folder)
    return read_result(Goal(), cfg, folder, None)


def test_a_run_that_pauses_at_each_rung_equals_an_unbroken_one(tmp_path):
    keys = ["logger.eval_iter=48", "collector.init_random_frames=32"]
    cfg = compose("dqn", *keys)
    folder = tmp_path / "paused"
    for bars, step, count in [([np.inf] * 2, 96, 1), ([np.inf] * 2, 96, 1), ([0, np.inf], 144, 2)]:
        assert len(to_bar(bars, cfg, folder).values) == count
        report = summary(folder)
        assert (report["status"], report["step"], report["objective"]) == ("interrupted", step, None)
    values = to_bar([0, 0], cfg, folder).values
    train("dqn", "alone", *keys)
    assert_same_training(folder, "alone")
    assert untimed_metrics(folder) == untimed_metrics("alone")
    assert values == [row["eval/reward"] for row in metrics("alone") if row["step"] in (96, 144, 256)]


@pytest.mark.slow
def test_a_run_waits_for_a_job_that_outlived_its_launcher(tmp_path, capsys):
    has_lock = threading.Event()

    def hold():
        with locked(tmp_path / "run"):
            has_lock.set()
            wait_until(lambda: "Waiting for another process" in capsys.readouterr().out)

    holder = threading.Thread(target=hold)
    holder.start()
    has_lock.wait()
    assert len(to_bar([], compose("dqn"), tmp_path / "run").values) == 3
    holder.join()


@pytest.mark.slow
def test_the_winner_is_a_command_that_repeats_it(capsys):
    fixed = ["optim.gamma=0.9", "network.hidden_sizes=[8, 8]", 'logger.exp_name="it\'s $5, a;b"']
    search = ["search=dqn", "hydra.sweeper.n_trials=2", "hydra.sweeper.confirm_seeds=[7]", *SMALL, *fixed]
    main("dqn", *search)
    command = Path("sweep/best_command.txt").read_text()
    assert capsys.readouterr().out.endswith(command)
    assert "optim.gamma" not in results()["best_params"]

    objective = main("dqn", *shlex.split(command)[2:], "hydra.run.dir=again")
    (best,) = (trial for trial in results()["trials"] if trial["params"] == results()["best_params"])
    assert objective == best["score"]
    assert_same_training(Path("sweep", best["folders"][0]), "again")
    assert read_config(Path("again"))["logger"]["exp_name"] == "it's $5, a;b"

    before = run_files()
    main("dqn", *search)
    assert capsys.readouterr().out.count("is finished") == 6 and run_files() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pay", "verdict"), [(PAY, "no better than"), ("env.kwargs.pay=2,3", "is better than")]
)
def test_the_winner_is_compared_with_the_defaults_on_new_seeds(pay, verdict, capsys):
    keys = ["hydra.sweeper.n_trials=1", "hydra.sweeper.seeds=2", "hydra.sweeper.confirm_seeds=2", "seed=5"]
    main("dqn", *OWN_RANGES, *SMALL, *PAID, pay, *keys, "hydra.sweep.subdir=job${hydra.job.num}")
    assert verdict in capsys.readouterr().out and verdict in results()["verdict"]
    winner, defaults = results()["confirmation"]
    for entry, seeds in [(results()["trials"][0], [5, 6]), (winner, [7, 8]), (defaults, [7, 8])]:
        folders = [Path("sweep", name) for name in entry["folders"]]
        assert [read_config(folder)["seed"] for folder in folders] == seeds
        assert entry["score"] == statistics.fmean(summary(folder)["objective"] for folder in folders)
    assert defaults["score"] == 10 and results()["best_value"] == winner["score"]


@pytest.mark.slow
def test_trials_are_scored_in_the_test_env_and_not_by_a_reward_that_they_shape():
    keys = ["env.kwargs.pay=2,3", "logger.test_env.kwargs.pay=7", "collector.total_frames=8"]
    main(
        "dqn", *OWN_RANGES, *SMALL, *PAID, *keys, "hydra.sweeper.n_trials=1", "hydra.sweeper.confirm_seeds=0"
    )
    assert results()["trials"][0]["score"] == 70


@pytest.mark.slow
def test_a_suites_scores_are_normalised_and_a_stopped_trial_is_not_finished():
    Path("mine.yaml").write_text(
        "tasks:\n  sweep_envs:Paid-v0: {low: 0, high: 10}\n  sweep_envs:LongPaid-v0: {low: 0, high: 20}\n"
    )
    keys = ["hydra.sweeper.n_trials=5", "hydra.sweeper.n_jobs=5", "hydra.sweeper.confirm_seeds=0"]
    main("dqn", *OWN_RANGES, *SMALL, *PAID[1:], "suite=mine.yaml", PAY, *keys)
    trials = sorted(results()["trials"], key=lambda trial: trial["params"]["env.kwargs.pay"])
    assert [trial["state"] for trial in trials] == ["stopped"] * 2 + ["finished"] * 3
    assert trials[-1]["score"] == pytest.approx(results()["best_params"]["env.kwargs.pay"])
    assert trials[0]["score"] is None
    assert {summary(Path("sweep", name))["status"] for name in trials[0]["folders"]} == {"interrupted"}

    main("dqn", *shlex.split(results()["command"])[2:], "hydra.sweep.dir=again")
    for number, name in enumerate(trials[-1]["folders"]):
        assert_same_training(Path("sweep", name), Path("again", str(number)))


@pytest.mark.slow
def test_a_diverged_trial_is_recorded_and_the_search_goes_on(capsys):
    search = [*OWN_RANGES, "hydra/sweeper/sampler=random", "hydra.sweeper.n_jobs=1", "optim.lr=1e30,1e-3"]
    main("dqn", *search, "hydra.sweeper.confirm_seeds=0", *SMALL)
    reports = {read_config(Path("sweep", job))["optim"]["lr"]: summary(Path("sweep", job)) for job in "01"}
    assert (reports[1e30]["status"], reports[1e-3]["status"]) == ("failed", "finished")
    assert "optim.lr=0.001" in Path("sweep/best_command.txt").read_text()
    assert "1 of 2 jobs failed" in capsys.readouterr().out
    before = run_files()
    main("dqn", *search, "hydra.sweeper.confirm_seeds=0", *SMALL)
    assert run_files() == before


@pytest.mark.slow
def test_a_trial_that_breaks_its_cost_limit_cannot_win():
    keys = ["env.kwargs.pay=1,3", "loss.cost_limit=20", "hydra.sweeper.confirm_seeds=0"]
    main("ppo_lagrangian", *OWN_RANGES, *SMALL, *PAID, *keys)
    assert results()["best_params"] == {"env.kwargs.pay": 1}
    assert {trial["state"] for trial in results()["trials"]} == {"finished", "failed"}


@pytest.mark.slow
def test_with_no_env_another_metric_can_be_minimised():
    states = np.random.default_rng(0).uniform(-1, 1, (256, 3)).astype("f")
    steps = {"observations": states, "next_observations": states, "actions": states[:, :1] / 2}
    np.savez("data.npz", **steps, rewards=np.ones(256, "f"), terminals=np.arange(256) % 8 == 7)
    goal = ["hydra.sweeper.metric=train/cloning_loss", "hydra.sweeper.direction=minimize"]
    keys = ["replay_buffer.dataset=data.npz", "optim.lr=0,1e-3", "hydra.sweeper.confirm_seeds=0"]
    main("bc", *OWN_RANGES, *SMALL, *goal, *keys)
    assert results()["best_params"] == {"optim.lr": 1e-3}
    assert results()["best_value"] == min(metrics(f"sweep/{job}")[-1]["train/cloning_loss"] for job in "01")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_killed_search_ends_as_an_unbroken_one(launcher, tmp_path):
    def search(trials, folder):
        counts = [f"hydra.sweeper.n_trials={trials}", "hydra.sweeper.confirm_seeds=0"]
        return [*OWN_RANGES, *SMALL[:2], *PAID, PAY, *counts, f"hydra.sweep.dir={folder}"]

    main("dqn", *search(8, "unbroken"))
    assert {trial["state"] for trial in results("unbroken")["trials"]} == {"finished", "stopped"}

    main("dqn", *search(4, "sweep"))
    (tmp_path / "hold-170").touch()
    launch = [f"hydra/launcher={launcher}", *["hydra.launcher.n_jobs=2"] * (launcher == "joblib")]
    command = [sys.executable, script_path("dqn"), *search(8, "sweep"), *launch]
    with subprocess.Popen(command, env=environment(), start_new_session=True) as process:
        wait_until(lambda: any(tmp_path.glob("held-*")) or process.poll() is not None)
        assert process.poll() is None
        os.killpg(process.pid, signal.SIGKILL)
    (tmp_path / "hold-170").unlink()
    subprocess.run(command, env=environment(), check=True)

    for trial, unbroken in zip(results()["trials"], results("unbroken")["trials"], strict=True):
        folders = Path("sweep", *trial.pop("folders")), Path("unbroken", *unbroken.pop("folders"))
        assert trial == unbroken
        assert untimed_metrics(folders[0]) == untimed_metrics(folders[1])
        if trial["state"] == "finished":
            assert_same_training(*folders)


def test_an_earlier_releases_search_is_not_trained_again(capsys):
    shutil.copytree(TESTS / "stored/2-395d4a5/search", "sweep")
    before = run_files()
    winner = shlex.split(Path("sweep/best_command.txt").read_text())[3:]
    main("dqn", "search=dqn", "hydra.sweeper.n_trials=3", *SMALL, "network.hidden_sizes=[4]")
    assert "not checked on new seeds" in capsys.readouterr().out
    assert run_files() == before
    assert shlex.split(results()["command"])[2:] == winner


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search=dqm"], "Did you mean 'dqn'?"),
        (["search=ppo"], "loss.clip_epsilon"),
        (["hydra/launcher=submitit_slurm"], "Add -m"),
        (["-m", "hydra/launcher=submitit_slurm"], 'Could not detect "srun"'),
        (["search=dqn", "hydra.sweeper.seeds=0"], "hydra.sweeper.seeds=0 is not allowed"),
        *(
            pytest.param(["search=dqn", *arguments], message, marks=pytest.mark.slow)
            for arguments, message in [
                (["optim.gamma=7"], "optim.gamma=7 is not allowed"),
                (
                    ["hydra.sweeper.n_trials=1", "optim.gamma=7,0.5", "env.name=None-v0"],
                    "No trial has a return",
                ),
                (["hydra.sweeper.n_trials=1", "hydra.sweeper.metric=eval/rewart"], "mean 'eval/reward'?"),
                (["hydra.sweeper.confirm_seeds=[0,1]"], "must be new"),
                (["hydra.sweeper.rungs=[1]"], "hydra.sweeper.rungs=1 is not allowed"),
                (["+hydra.sweeper.storage=x"], "Unknown key 'hydra.sweeper.storage'"),
                (["seed=range(0,900)"], "20,000 runs at most"),
                (["logger.num_test_episodes=0"], "another metric with hydra.sweeper.metric"),
                (["optim.lr=1e30,1e31", "hydra.sweeper.max_failure_rate=0.5"], "More trials failed"),
            ]
        ),
    ],
)
def test_a_mistake_is_named(arguments, message, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match="1"):
        main("dqn", *arguments, *SMALL)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("choice", "extra"),
    [
        ("search=dqn", "optuna"),
        ("hydra/sweeper=optuna", "optuna"),
        ("hydra/launcher=submitit_slurm", "slurm"),
    ],
)
def test_a_missing_extra_is_named(choice, extra, monkeypatch, capsys):
    find = importlib.util.find_spec
    missing = ("optuna", "hydra_plugins")
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x.startswith(missing) else find(x))
    with pytest.raises(SystemExit, match="1"):
        main("dqn", "-m", choice)
    assert f"pip install '.[{extra}]'" in capsys.readouterr().err
