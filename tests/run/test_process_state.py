"""What importing sotarl, and training, leave behind in a new process."""

import subprocess
import sys

from helpers import environment

PROGRAM = """
import multiprocessing, os, warnings
import gymnasium, tensordict, torch

def state():
    start_method = multiprocessing.get_start_method(allow_none=True)
    validates = torch.distributions.Distribution._validate_args
    return start_method, dict(os.environ), list(warnings.filters), validates

before = state()
from sotarl import train
assert state() == before
train("dqn", {"budget": "smoke", "compile.compile": False, "logger.backend": "csv"}, folder="run")
assert state() == before
multiprocessing.set_start_method("fork")
"""


def test_torchrl_and_tqdm_change_nothing_for_the_rest_of_the_program(tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment(), check=True, timeout=300)
