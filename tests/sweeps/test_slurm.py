"""The submitit launcher, against a real Slurm."""

import shutil
import sys
import tempfile
from pathlib import Path

import one_node_slurm
import pytest
from helpers import assert_same_training, environment, script_path, summary, train, untimed_metrics
from one_node_slurm import wait_until

pytestmark = pytest.mark.slow
TASK = ["budget=smoke", "device=cpu", "env.name=sweep_envs:Pole-v0", "collector.total_frames=512"]


@pytest.fixture
def slurm():
    if reason := one_node_slurm.missing():
        pytest.skip(reason)
    variables = environment()
    variables.pop("TORCHINDUCTOR_CACHE_DIR", None)
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, one_node_slurm.running(Path(folder), variables) as cluster:
        yield cluster


def test_a_job_that_is_preempted_and_then_times_out_equals_an_unbroken_run(slurm, tmp_path):
    shutil.copy(Path(__file__).with_name("sweep_envs.py"), tmp_path)
    folder = tmp_path / "sweep/0"

    def logs():
        jobs = [path.read_text()[-3000:] for path in tmp_path.glob("sweep/.submitit/*/*log.*")]
        return "\n".join([*jobs, slurm.logs()])

    def wait_for_job(condition):
        wait_until(lambda: condition() or launcher.poll() is not None, logs)
        assert condition(), logs()

    def wait_for_requeue():
        wait_for_job(lambda: slurm.call("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
        assert summary(folder)["status"] == "interrupted", logs()
        return summary(folder)["step"]

    def start_now():
        slurm.call("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm would wait two minutes.

    (tmp_path / "hold-170").touch()
    arguments = ["-m", "hydra/launcher=submitit_slurm", *TASK, "seed=3", "hydra.sweep.dir=sweep"]
    launcher = slurm.start(sys.executable, script_path("dqn"), *arguments, cwd=tmp_path)
    wait_for_job(lambda: len(list(tmp_path.glob("held-*"))) == 1)
    job = slurm.call("squeue", "-h", "-o", "%i")

    slurm.call("sbatch", "--partition=urgent", "--wrap=true")
    preempted_at = wait_for_requeue()
    start_now()
    wait_for_job(lambda: len(list(tmp_path.glob("held-*"))) == 2)

    (tmp_path / "hold-170").unlink()
    slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=2")  # The warning is due two minutes before.
    timed_out_at = wait_for_requeue()
    slurm.call("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    start_now()
    assert launcher.wait(timeout=400) == 0, logs()

    assert 128 < preempted_at < timed_out_at < 512
    output = "".join(path.read_text() for path in tmp_path.glob("sweep/.submitit/*/*log.out"))
    assert all(f"Resuming from step {step}." in output for step in (preempted_at, timed_out_at))
    train("dqn", tmp_path / "unbroken", *TASK, "seed=3")
    assert_same_training(folder, tmp_path / "unbroken")
    assert untimed_metrics(folder) == untimed_metrics(tmp_path / "unbroken")
