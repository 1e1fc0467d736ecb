import logging
import os
import sys

import absl.logging
import pytest
import torch

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
torch.set_num_threads(1)
# dm_control brings absl, whose handler closes its stream when Hydra sets up logging. Keep it off pytest's.
absl.logging.get_absl_handler().python_handler.stream = sys.__stderr__
# pytest listens to each logger that does not propagate. With a listener, torch prints every graph many times.
logging.getLogger("torch.__trace").propagate = True


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    # An earlier test's run turned flushing on for the process, and hypothesis refuses to work under it.
    torch.set_flush_denormal(False)
