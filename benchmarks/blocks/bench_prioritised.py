"""Prioritised replay. TorchRL's needs its C++ extension, which loads with torch 2.14.1 but not with 2.13."""

import functools

import pytest
import torch
from half_cheetah import BATCH_SIZE, SIZE, filled
from torchrl import data

from sotarl.common.replay import ReplayBuffer

needs_extension = pytest.mark.skipif(torch.__version__ < "2.14", reason="TorchRL needs torch 2.14.1 for this")


@functools.cache
def sample_and_update(contender):
    errors = torch.rand(BATCH_SIZE)
    if contender == "sotarl":
        ours = filled(ReplayBuffer(SIZE, BATCH_SIZE, prioritized=True, alpha=0.6, beta=0.4))
        return lambda: ours.update_priority(ours.sample()["index"], errors)
    storage = data.LazyTensorStorage(SIZE)
    theirs = filled(data.PrioritizedReplayBuffer(storage=storage, batch_size=BATCH_SIZE, alpha=0.6, beta=0.4))
    return lambda: theirs.update_priority(theirs.sample(return_info=True)[1]["index"], errors)


@pytest.mark.parametrize("contender", ["sotarl", pytest.param("TorchRL", marks=needs_extension)])
def test_sample_and_update(measure, contender):
    measure("Prioritised sample and update", contender, sample_and_update(contender))
