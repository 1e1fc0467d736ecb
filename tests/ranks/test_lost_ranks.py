"""The launchers, and ranks that die or lose their link."""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid

import pytest
from helpers import assert_same_training, environment, script_path, summary, untimed_metrics
from launching import free_port, output, rank_variables, ranks, run_ranks, started, wait_for_checkpoint

pytestmark = pytest.mark.slow

PPO = [script_path("ppo"), "budget=smoke", "device=cpu", "compile.compile=false"]
LONG = [*PPO, "collector.total_frames=20480", "logger.eval_iter=10240", "checkpoint.interval=1024"]
# The promise to users. It bounds a wait, and measures no speed.
MINUTE = 60


def test_torchrun_makes_one_folder(tmp_path):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=1",
        "--nproc-per-node=2",
        *address,
        *PPO,
    ]
    subprocess.run(command, cwd=tmp_path, env=environment(GLOO_SOCKET_IFNAME="lo"), check=True, timeout=300)
    (folder,) = tmp_path.glob("outputs/ppo/*")
    assert (summary(folder)["status"], summary(folder)["ranks"]) == ("finished", 2)


def test_slurms_tasks_join_one_run(tmp_path):
    run_ranks(2, *PPO, "hydra.run.dir=run", cwd=tmp_path, slurm=True)
    assert summary(tmp_path / "run")["ranks"] == 2


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run_ranks(2, *LONG, "hydra.run.dir=run", cwd=folder)
    return folder / "run"


def assert_resumes_exactly(tmp_path, unbroken):
    assert summary(tmp_path / "run")["status"] != "finished"
    run_ranks(2, *LONG, "hydra.run.dir=run", cwd=tmp_path)
    assert "Resuming from step" in output(tmp_path, 0)
    assert_same_training(tmp_path / "run", unbroken)
    assert untimed_metrics(tmp_path / "run") == untimed_metrics(unbroken)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_ends_the_other_and_the_run_resumes_exactly(victim, unbroken, tmp_path):
    with ranks(2, *LONG, "hydra.run.dir=run", cwd=tmp_path) as processes:
        wait_for_checkpoint(tmp_path / "run", processes)
        processes[victim].kill()
        assert processes[1 - victim].wait(MINUTE) == 1
    assert "Another rank has ended" in output(tmp_path, 1 - victim)
    assert "Cause: " in output(tmp_path, 1 - victim)
    assert "Traceback" not in output(tmp_path, 1 - victim)
    assert_resumes_exactly(tmp_path, unbroken)


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def two_linked_hosts():
    """Two network namespaces, which reach nothing but each other."""
    names = [f"sotarl-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    with contextlib.ExitStack() as cleanup:
        for name in names:
            ip("netns", "add", name)
            cleanup.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1])
        for index, name in enumerate(names):
            ip("-n", name, "address", "add", f"192.0.2.{index + 1}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_a_cut_link_ends_both_machines_and_the_run_resumes_exactly(unbroken, tmp_path):
    with two_linked_hosts() as hosts:
        network = {"MASTER_ADDR": "192.0.2.1", "GLOO_SOCKET_IFNAME": "wire", "LOCAL_RANK": "0"}
        environments = [rank_variables(index, 2, "29500") | network for index in range(2)]
        commands = [
            ["ip", "netns", "exec", host, sys.executable, *LONG, "hydra.run.dir=run"] for host in hosts
        ]
        with started(commands, environments, tmp_path) as processes:
            wait_for_checkpoint(tmp_path / "run", processes)
            ip("-n", hosts[1], "link", "set", "wire", "down")
            assert [processes[0].wait(MINUTE), processes[1].wait(5)] == [1, 1]
    assert all("cannot be reached" in output(tmp_path, index) for index in range(2))
    assert_resumes_exactly(tmp_path, unbroken)
