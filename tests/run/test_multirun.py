"""Jobs of a sweep share nothing, and loggers get what metrics.jsonl gets."""

import pytest
from helpers import assert_same_training, main, metrics, run_script, summary, train, untimed_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchrl.record.loggers import CSVLogger

from sotarl.common.timing import timeit

TASK = ["budget=smoke", "device=cpu", "env.name=Pendulum-v1", "env.max_episode_steps=30"]
TASK += ["collector.total_frames=160"]


@pytest.mark.parametrize("launcher", ["basic", pytest.param("joblib", marks=pytest.mark.slow)])
def test_a_job_gives_the_same_numbers_alone_and_in_a_sweep(launcher, tmp_path):
    arguments = ["-m", f"hydra/launcher={launcher}", *TASK, "seed=0,1", f"hydra.sweep.dir={tmp_path}"]
    if launcher == "basic":
        main("sac", *arguments)
    else:
        result = run_script("sac", *arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    objective = main("sac", *TASK, "env.seed=1", f"hydra.run.dir={tmp_path / 'alone'}")

    assert_same_training(tmp_path / "1", tmp_path / "alone")
    assert (
        untimed_metrics(tmp_path / "1")
        == untimed_metrics(tmp_path / "alone")
        != untimed_metrics(tmp_path / "0")
    )
    assert objective == summary(tmp_path / "1")["objective"]


def test_a_diverged_job_is_recorded_and_the_next_has_its_own_wandb_run(tmp_path, capsys):
    with pytest.raises(SystemExit):
        logger = ["logger.backend=wandb", "logger.mode=offline"]
        main("sac", "-m", *TASK, *logger, "optim.lr=1e6,3e-4", f"hydra.sweep.dir={tmp_path}")

    assert "Job 0 failed" in capsys.readouterr().err
    reports = [summary(tmp_path / job) for job in "01"]
    assert [report["status"] for report in reports] == ["failed", "finished"]
    assert "non-finite" in reports[0]["error"] and reports[0]["id"] != reports[1]["id"]
    for job, report in zip("01", reports, strict=True):
        (log,) = (tmp_path / job).glob("wandb/offline-run-*/*.wandb")
        assert report["id"] in log.name
        assert b"eval/reward" in log.read_bytes()
        assert tmp_path.name.encode() in log.read_bytes()
    # The failed job's last updates were timed, but never logged.
    assert "time/update" not in metrics(tmp_path / "1")[0]


def test_a_users_timer_is_logged_and_an_earlier_jobs_is_not(tmp_path, monkeypatch):
    from sotarl.algos.dqn.dqn import DQN

    with timeit("stale"):
        pass
    monkeypatch.setattr(DQN, "q_loss", timeit("mine")(DQN.q_loss))
    train("dqn", tmp_path)
    logged = set().union(*metrics(tmp_path))
    assert "time/mine" in logged and "time/stale" not in logged


def read_csv(folder):
    lines = (folder / "csv/scalars/eval/reward.csv").read_text().split()
    return [tuple(map(float, line.split(","))) for line in lines]


def read_tensorboard(folder):
    return [
        (e.step, e.value)
        for e in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("eval/reward")
    ]


@pytest.mark.parametrize(("backend", "read"), [("csv", read_csv), ("tensorboard", read_tensorboard)])
def test_a_logger_mirrors_the_metrics_across_a_resume(backend, read, tmp_path):
    for frames in (256, 384):
        train("dqn", tmp_path, f"logger.backend={backend}", f"collector.total_frames={frames}")
    expected = [(row["step"], row["eval/reward"]) for row in metrics(tmp_path) if "eval/reward" in row]
    assert read(tmp_path) == expected and len(expected) == 3


def test_a_failing_logger_does_not_end_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(CSVLogger, "log_metrics", lambda *args, **kwargs: 1 / 0)
    train("dqn", tmp_path, "logger.backend=csv")
    assert summary(tmp_path)["status"] == "finished" and "training goes on" in capsys.readouterr().out


def test_a_run_that_starts_over_does_not_continue_the_old_curves(tmp_path):
    options = ["env.name=tiny_envs:Steady-v0", "logger.backend=csv", "checkpoint.interval=1000"]
    with pytest.raises(RuntimeError):
        train("sac", tmp_path, *options, "env.kwargs={fault:crash,fault_at:150}")
    train("sac", tmp_path, *options, "env.max_episode_steps=3")
    (old,) = tmp_path.glob("abandoned-*")
    assert (read_csv(old), read_csv(tmp_path)) == ([(128, 5)], [(128, 3), (256, 3)])
    assert summary(old)["id"] != summary(tmp_path)["id"]
