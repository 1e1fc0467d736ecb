"""Whole commands, with the signals that a terminal or a scheduler sends."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import environment, script_path, summary

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("mode", ["parallel", "async"])]
SAC = (sys.executable, str(script_path("sac")))
SOTARL = (str(Path(sys.executable).with_name("sotarl")), "train", "sac")
SMALL = ("budget=smoke", "device=cpu", "compile.compile=false", "collector.env_per_collector=2")
VARIABLES = {"PYTHONPATH": str(Path(__file__).parent)}


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline, "This would wait for ever."
        time.sleep(0.1)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def endless_run(folder, mode, *overrides):
    """The run and its descendants, once its envs are stepping. All of them must end by themselves."""
    keys = "env.name=probe_envs:ProbeWithSimulator-v0", "collector.total_frames=1000000", "hydra.run.dir=run"
    command = [*SAC, *SMALL, *keys, "logger.eval_iter=1000000", f"collector.mode={mode}", *overrides]
    with (folder / "log").open("w") as log:
        run = psutil.Popen(
            command, cwd=folder, env=environment(**VARIABLES), stdout=log, stderr=log, start_new_session=True
        )
    descendants = []
    try:
        wait_until((folder / "stepping").exists)
        descendants = run.children(recursive=True)
        yield run, descendants
        wait_until(lambda: all(map(has_ended, descendants)))
    finally:
        for process in (run, *descendants):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_saves_and_exits(mode, number, tmp_path):
    with endless_run(tmp_path, mode) as (run, descendants):
        os.killpg(run.pid, number)
        for process in descendants:  # As a scheduler does.
            process.send_signal(number)
        assert run.wait(180) == 128 + number
    assert summary(tmp_path / "run")["status"] == "interrupted"
    log = (tmp_path / "log").read_text()
    assert "Saved at step" in log and "Traceback" not in log


def test_nothing_outlives_a_killed_run_even_if_its_env_hangs(mode, tmp_path):
    with endless_run(tmp_path, mode, "env.kwargs.hang=true") as (run, descendants):
        assert len(descendants) >= 2
        run.kill()


def test_a_second_signal_ends_a_run_whose_env_hangs(mode, tmp_path):
    with endless_run(tmp_path, mode, "env.kwargs.hang=true") as (run, _):
        run.send_signal(signal.SIGTERM)
        time.sleep(1)  # Two signals that arrive together count as one.
        run.send_signal(signal.SIGTERM)
        assert run.wait(180) == 128 + signal.SIGTERM


def run_to_the_end(folder, *command):
    result = subprocess.run(
        command, cwd=folder, env=environment(**VARIABLES), capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr


def test_a_copied_script_with_its_own_env_under_joblib(mode, tmp_path):
    registration = "import gymnasium\ngymnasium.register('Mine-v0', 'probe_envs:Counter')\n\nclass Mine("
    source = (
        script_path("sac").read_text().replace("class SAC(", registration).replace("main(SAC,", "main(Mine,")
    )
    (tmp_path / "mine.py").write_text(source)
    command = (
        sys.executable,
        "mine.py",
        *SMALL,
        "env.name=Mine-v0",
        "env.kwargs.length=5",
        f"collector.mode={mode}",
    )
    run_to_the_end(tmp_path, *command, "hydra.run.dir=alone")
    sweep = "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=sweep"
    run_to_the_end(tmp_path, *command, *sweep, "-m")
    assert [summary(tmp_path / name)["objective"] for name in ("alone", "sweep/0", "sweep/1")] == [5, 5, 5]


def test_the_sotarl_command(mode, tmp_path):
    keys = "env.name=probe_envs:ProbeCounter-v0", "env.kwargs.length=5", f"collector.mode={mode}"
    run_to_the_end(tmp_path, *SOTARL, *SMALL, *keys, "hydra.run.dir=run")
    assert summary(tmp_path / "run")["objective"] == 5
