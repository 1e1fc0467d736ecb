"""Starts ranks as torchrun or srun would, on loopback."""

import contextlib
import socket
import subprocess
import sys
import time

from helpers import environment


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def rank_variables(index, count, port, slurm=False):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    if slurm:
        task = {
            "SLURM_PROCID": index,
            "SLURM_STEP_NUM_TASKS": count,
            "SLURM_LOCALID": index,
            "SLURM_JOB_ID": 7,
        }
    else:
        task = {"RANK": index, "WORLD_SIZE": count, "LOCAL_RANK": index}
    return environment(**shared, **{name: str(value) for name, value in task.items()})


@contextlib.contextmanager
def started(commands, environments, cwd):
    with contextlib.ExitStack() as cleanup:
        processes = []
        for index, (command, variables) in enumerate(zip(commands, environments, strict=True)):
            log = cleanup.enter_context((cwd / f"rank_{index}.log").open("w"))
            process = subprocess.Popen(
                list(map(str, command)), cwd=cwd, env=variables, stdout=log, stderr=log
            )
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            processes.append(process)
        yield processes


def ranks(count, *arguments, cwd, slurm=False):
    port = free_port()
    environments = [rank_variables(index, count, port, slurm) for index in range(count)]
    return started([[sys.executable, *arguments]] * count, environments, cwd)


def output(cwd, index):
    return (cwd / f"rank_{index}.log").read_text()


def run_ranks(count, *arguments, cwd, slurm=False):
    with ranks(count, *arguments, cwd=cwd, slurm=slurm) as processes:
        codes = [process.wait(600) for process in processes]
    assert codes == [0] * count, [output(cwd, index) for index in range(count)]


def wait_for_checkpoint(folder, processes):
    while not list(folder.glob("checkpoint/[0-9]*")):
        assert all(process.poll() is None for process in processes)
        time.sleep(0.02)
