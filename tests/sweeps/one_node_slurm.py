"""A one-node Slurm of the test's own. It lives in new namespaces, whose only network is loopback."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "unshare", "nsenter", "ip", "hostname")
NAMESPACES = {"net": "net", "uts": "uts", "mount": "mnt"}
# When the first process of the PID namespace ends, the daemons and the jobs end with it.
UNSHARE = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=120
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=low Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
"""
START = """
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mungekey --create --keyfile "$PWD/munge.key"
munged --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" --pid-file "$PWD/munge.pid" \\
    --log-file "$PWD/munge.log" --seed-file "$PWD/munge.seed"
slurmctld
slurmd
touch started
read -r until_stdin_closes
"""


def missing():
    """Why it cannot run here, or None."""
    if absent := [name for name in PROGRAMS if shutil.which(name, path=PATH) is None]:
        return f"needs {', '.join(absent)}: apt install slurmctld slurmd slurm-client munge iproute2"
    probe = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return f"needs root, to make network and PID namespaces: {probe.stderr}" if probe.returncode else None


def wait_until(condition, describe=str):
    deadline = time.monotonic() + 400
    while not condition():
        assert time.monotonic() < deadline, describe()
        time.sleep(0.2)


class Slurm:
    def __init__(self, folder, process, variables):
        self.folder = folder
        self.variables = variables
        namespaces = f"/proc/{process.pid}/ns"
        self.enter = ["nsenter", f"--pid={namespaces}/pid_for_children"]
        self.enter += [f"--{kind}={namespaces}/{name}" for kind, name in NAMESPACES.items()]

    def start(self, *command, cwd, **options):
        command = [*self.enter, f"--wd={cwd}", *map(str, command)]
        return subprocess.Popen(command, env=self.variables, text=True, **options)

    def call(self, *command):
        return self.start(*command, cwd=self.folder, stdout=subprocess.PIPE).communicate()[0].strip()

    def logs(self):
        return "\n".join(path.read_text()[-3000:] for path in self.folder.glob("*.log"))


@contextlib.contextmanager
def running(folder: Path, variables):
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    variables = variables | {"PATH": PATH, "SLURM_CONF": str(folder / "slurm.conf")}
    command = [*UNSHARE, "bash", "-ec", START]
    with subprocess.Popen(command, cwd=folder, env=variables, stdin=subprocess.PIPE) as process:
        slurm = Slurm(folder, process, variables)
        wait_until(lambda: (folder / "started").exists() or process.poll() is not None, slurm.logs)
        assert process.poll() is None, slurm.logs()
        wait_until(lambda: slurm.call("sinfo", "-h", "-p", "low", "-o", "%T") == "idle", slurm.logs)
        yield slurm
