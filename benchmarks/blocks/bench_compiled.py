"""The estimators and the buffer under `torch.compile`, beside TorchRL's under the same."""

import functools

import pytest
import torch
from bench_estimators import ESTIMATORS, rollout
from half_cheetah import BATCH_SIZE, SIZE, filled, rows
from torchrl import data
from torchrl.objectives.value import functional

from sotarl.common import gae
from sotarl.common.replay import ReplayBuffer

ESTIMATES = [
    (name, shape, contender)
    for name, shape in [("GAE", (32, 512)), ("GAE", (4096, 32)), ("TD(λ)", (32, 512))]
    for contender in ("sotarl", "TorchRL vectorised")
]
# Compiling unrolls TorchRL's loop, which is practical only over few steps.
ESTIMATES.append(("GAE", (4096, 32), "TorchRL loop"))
both = pytest.mark.parametrize("contender", ["sotarl", "TorchRL"])


@functools.cache
def compiled(function, contender):
    is_buffer = hasattr(function, "__self__")  # With fixed sizes, TorchRL's would compile for each cursor.
    # TorchRL's code may break its graph. Ours must not.
    return torch.compile(function, fullgraph=contender == "sotarl", dynamic=None if is_buffer else False)


@functools.cache
def full_buffer(contender):
    if contender == "sotarl":
        return filled(ReplayBuffer(SIZE, BATCH_SIZE))
    storage = data.LazyTensorStorage(SIZE, compilable=True)
    return filled(data.ReplayBuffer(storage=storage, batch_size=BATCH_SIZE, compilable=True))


def warmed_up(call):
    """TorchRL's buffer compiles again as its cursor moves."""
    for _ in range(3):
        call()
    return call


@pytest.mark.parametrize(("name", "shape", "contender"), ESTIMATES, ids=str)
def test_compiled_estimator(measure, name, shape, contender):
    function, rates = ESTIMATORS[name]
    module = gae if contender == "sotarl" else functional
    prefix = "vec_" if contender == "TorchRL vectorised" else ""
    estimate = compiled(getattr(module, prefix + function), contender)
    inputs = rollout(*shape)
    measure(
        f"{name}, {shape[0]} x {shape[1]:,}, compiled",
        contender,
        warmed_up(lambda: estimate(*rates, *inputs)),
    )


@both
def test_compiled_sample(measure, contender):
    sample = compiled(full_buffer(contender).sample, contender)
    measure("Uniform sample, compiled", contender, warmed_up(sample))


@both
def test_compiled_extend(measure, contender):
    extend = compiled(full_buffer(contender).extend, contender)
    row = rows(1)
    measure("Extend by one row, compiled", contender, warmed_up(lambda: extend(row)))
