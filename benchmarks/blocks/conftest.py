"""Each benchmark names a piece of work and a contender; table.py pairs them up."""

import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True, params=range(5), ids="pass{}".format)
def alternating_passes():
    """Contenders take turns, so that a busy spell on the machine does not fall on one of them alone."""
    torch.manual_seed(0)


@pytest.fixture
def measure(benchmark):
    def run(work, contender, function, once=False):
        benchmark.group = work
        benchmark.extra_info.update(work=work, contender=contender, torch=torch.__version__)
        if once:
            benchmark.pedantic(function)
        else:
            function()  # fills caches
            benchmark(function)

    return run
