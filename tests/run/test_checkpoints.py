"""Runs that are stopped, killed, damaged or continued."""

import os
import resource
import shutil
import signal
import time

import gymnasium
import pytest
from helpers import (
    assert_same_training,
    checkpoint,
    forked,
    main,
    metrics,
    summary,
    train,
    untimed_metrics,
)
from python_envs import SMOKE, Walk, make_walk

import sotarl
from sotarl.common.errors import UserError
from sotarl.common.run.folder import locked
from sotarl.common.storage import checkpoints

TASK = ["env.name=Pendulum-v1", "env.max_episode_steps=30"]
SHORT = [*TASK, "optim.utd_ratio=0.0625"]
LONGER = "collector.total_frames=384"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, budget in (("short", []), ("long", [LONGER])):
        main("sac", "budget=smoke", "device=cpu", *SHORT, *budget, f"hydra.run.dir={folder / name}")
    return folder


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs / "short", tmp_path / "my run (1), =é")


def resume(run, *overrides):
    return main("sac", f"resume={run}", *overrides)


def refused(capsys, run, *overrides):
    before = contents(run)
    with pytest.raises(SystemExit):
        resume(run, *overrides)
    assert contents(run) == before
    return capsys.readouterr().err


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_resume_takes_the_saved_config_and_a_larger_budget(run, runs):
    assert resume(run, LONGER) == summary(runs / "long")["objective"]
    assert_same_training(run, runs / "long")
    assert untimed_metrics(run) == untimed_metrics(runs / "long")


def test_resuming_a_finished_run_does_nothing(run):
    before = contents(run)
    assert resume(run) == summary(run)["objective"]
    assert contents(run) == before


@pytest.mark.parametrize("change", ["network.hidden_sizes=[8]", "seed=3", "env.seed=3", "env.kwargs.g=1"])
def test_a_changed_setting_is_refused_by_name(run, change, capsys):
    key = {"env.seed": "seed", "env.kwargs.g": "env.kwargs"}.get(typed := change.split("=")[0], typed)
    assert f"{key} was" in refused(capsys, run, LONGER, change)


def test_another_algorithm_is_refused(run, capsys):
    with pytest.raises(SystemExit):
        main("td3", f"resume={run}")
    assert "holds a run of sac, not of td3" in capsys.readouterr().err


def test_without_the_buffer_it_refills_and_does_not_catch_up(tmp_path, capsys):
    options = [*SHORT, "checkpoint.replay_buffer=false"]
    train("sac", tmp_path, *options)
    train("sac", tmp_path, *options, "collector.total_frames=448")
    assert "no buffer was saved" in capsys.readouterr().out
    assert [row["train/updates"] for row in metrics(tmp_path)][3:] == [8, 8, 8, 12]


def test_auto_keeps_its_first_choice(tmp_path, capsys):
    train("dqn", tmp_path)
    train("dqn", tmp_path, "collector.total_frames=300")
    assert "Running eager on cpu: as before this resume" in capsys.readouterr().out


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_to_any_checkpoint_file_is_found(run, damage):
    for path, whole in contents(run / "checkpoint").items():
        middle = len(whole) // 2
        path.write_bytes(
            whole[:middle] + (bytes([whole[middle] ^ 1]) + whole[middle + 1 :]) * (damage == "flip")
        )
        if damage == "delete":
            path.unlink()
        before = contents(run)
        with pytest.raises(UserError, match="The checkpoint is damaged"):
            train("sac", run, *SHORT, LONGER)
        assert contents(run) == before
        path.write_bytes(whole)


def test_a_newer_format_is_refused(run, capsys):
    path = run / "summary.json"
    path.write_text(path.read_text().replace('"format_version": 2', '"format_version": 99'))
    assert "Upgrade sotarl" in refused(capsys, run, LONGER)


def test_a_full_disk_leaves_the_last_checkpoint(run, runs):
    before = contents(run / "checkpoint")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Room for a policy, but not for a checkpoint.
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * (run / "policy.pt").stat().st_size, limits[1]))
    try:
        with pytest.raises(SystemExit):
            resume(run, LONGER)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Could not write" in summary(run)["error"]
    assert contents(run / "checkpoint") == before

    resume(run)
    assert_same_training(run, runs / "long")
    assert untimed_metrics(run) == untimed_metrics(runs / "long")


def killed_while_saving(run):
    checkpoints.sync = lambda path: os.kill(os.getpid(), signal.SIGKILL)
    resume(run, LONGER)


def test_a_kill_during_a_save_leaves_the_last_checkpoint(run, runs):
    process = forked(killed_while_saving, run)
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert checkpoint(run)["loop"]["collector"]["frames"] == 256

    resume(run)
    assert_same_training(run, runs / "long")
    assert untimed_metrics(run) == untimed_metrics(runs / "long")
    assert len(list((run / "checkpoint").iterdir())) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits_and_until_then_the_folder_is_locked(number, tmp_path, capfd):
    arguments = [
        "budget=smoke",
        "device=cpu",
        "compile.compile=false",
        *SHORT,
        "collector.total_frames=1000000",
    ]
    process = forked(main, "sac", *arguments, f"hydra.run.dir={tmp_path}")
    try:
        while not (tmp_path / "policy.pt").exists() and process.is_alive():
            time.sleep(0.05)
        with pytest.raises(UserError, match="Another process is writing"), locked(tmp_path):
            pass
        os.kill(process.pid, number)
        process.join(timeout=120)
    finally:
        process.kill()

    assert process.exitcode == 128 + number and "Traceback" not in capfd.readouterr().err
    step = summary(tmp_path)["step"]
    assert summary(tmp_path)["status"] == "interrupted"
    assert checkpoint(tmp_path)["loop"]["collector"]["frames"] == step
    resume(tmp_path, f"collector.total_frames={step + 5}")
    assert summary(tmp_path)["status"] == "finished"


def test_a_second_process_leaves_a_locked_folder_alone(run, capsys):
    with locked(run):
        assert refused(capsys, run, LONGER).startswith("Error: Another process is writing")


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [("gamma: 0.99", "gamma: 0.5", "optim.gamma"), ("- 32", "- 8", "network.hidden_sizes")],
)
@pytest.mark.parametrize("has_policy", [True, False])
def test_an_edited_config_file_is_refused_by_name(run, old, new, key, has_policy, capsys):
    path = run / "config.yaml"
    path.write_text(path.read_text().replace(old, new))
    if not has_policy:
        (run / "policy.pt").unlink()
    assert f"{key} was" in refused(capsys, run, LONGER)


def test_a_run_without_its_checkpoint_says_that_it_starts_over(run, capsys):
    path = run / "summary.json"
    path.write_text(path.read_text().replace("finished", "interrupted"))
    old_rows = (run / "metrics.jsonl").read_text()
    shutil.rmtree(run / "checkpoint")
    resume(run)
    assert "starts over" in capsys.readouterr().out
    assert [file.read_text() for file in run.glob("abandoned-*/metrics.jsonl")] == [old_rows]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text + b"\n",
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text + b"\0" * 100 + b"\n",
        lambda text: text + b'{"step": 300, "tr',
        lambda text: text.rstrip(),
    ],
)
def test_a_resaved_metrics_file_resumes_with_every_row(run, runs, resave):
    path = run / "metrics.jsonl"
    path.write_bytes(resave(path.read_bytes()))
    train("sac", run, *SHORT, LONGER)
    assert untimed_metrics(run) == untimed_metrics(runs / "long")


@pytest.mark.parametrize("name", ["config.yaml", "policy.pt", "metrics.jsonl", "summary.json"])
def test_a_users_own_file_is_never_overwritten(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=name):
        train("sac", tmp_path, *TASK)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


@pytest.mark.parametrize(
    ("space", "word"), [("action_space", "action"), ("observation_space", "observation")]
)
def test_an_env_whose_spaces_changed_is_refused_on_resume(space, word, tmp_path, monkeypatch):
    config = SMOKE | {"collector.total_frames": 8}
    sotarl.train("sac", config, env=make_walk, folder=tmp_path)
    monkeypatch.setattr(Walk, space, gymnasium.spaces.Box(-3, 3, (1 if word == "action" else 2,)))
    with pytest.raises(UserError, match=f"(?i)differ from those.*{word}"):
        sotarl.train("sac", SMOKE, env=make_walk, folder=tmp_path)


def test_a_second_sigterm_ends_a_step_that_hangs(tmp_path, monkeypatch):
    def hang(*_):
        for _ in range(100):
            signal.raise_signal(signal.SIGTERM)
            time.sleep(0.05)

    monkeypatch.setattr(Walk, "step", hang)
    with pytest.raises(SystemExit) as ending:
        train("sac", tmp_path, "env.name=python_envs:make_walk")
    assert ending.value.code == 143 and summary(tmp_path)["status"] == "interrupted"
