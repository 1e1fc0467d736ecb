"""The replay buffer beside TorchRL's, full of HalfCheetah-shaped rows."""

import functools

import pytest
from half_cheetah import BATCH_SIZE, SIZE, filled, rows
from torchrl import data

from sotarl.common.replay import ReplayBuffer

SLICES = 8
SLICE_LENGTH = 32
both = pytest.mark.parametrize("contender", ["sotarl", "TorchRL"])


@functools.cache
def ours(size=SIZE, **options):
    return filled(ReplayBuffer(size, SLICES if "slice_length" in options else BATCH_SIZE, **options), size)


@functools.cache
def theirs(slice_length=None, scratch_dir=None):
    storage = (
        data.LazyMemmapStorage(SIZE, scratch_dir=scratch_dir) if scratch_dir else data.LazyTensorStorage(SIZE)
    )
    sampler = None
    if slice_length:
        sampler = data.SliceSampler(slice_len=slice_length, end_key=("next", "done"), cache_values=True)
    # The plain class: TensorDictReplayBuffer does more work on each call.
    return filled(data.ReplayBuffer(storage=storage, sampler=sampler, batch_size=BATCH_SIZE))


BUFFERS = {"sotarl": ours, "TorchRL": theirs}


@both
def test_uniform_sample(measure, contender):
    measure("Uniform sample", contender, BUFFERS[contender]().sample)


@both
def test_extend(measure, contender):
    buffer = BUFFERS[contender]()
    row = rows(1)
    measure("Extend by one row", contender, lambda: buffer.extend(row))


def test_extend_with_arrays(measure):
    buffer = ours()
    row = {key: leaf[None].numpy() for key, leaf in rows(1).items(True, True)}
    measure("Extend by one row, as a dict of arrays", "sotarl", lambda: buffer.extend(row))


@both
def test_slice_sample(measure, contender):
    measure("Slice sample, 8 x 32", contender, BUFFERS[contender](slice_length=SLICE_LENGTH).sample)


@both
def test_memory_mapped_sample(measure, contender, tmp_path_factory):
    buffer = BUFFERS[contender](scratch_dir=tmp_path_factory.getbasetemp() / contender)
    measure("Memory-mapped sample", contender, buffer.sample)


@pytest.mark.parametrize("contender", ["small", "large"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("Uniform", {}), ("Prioritised", {"prioritized": True}), ("Slice", {"slice_length": SLICE_LENGTH})],
    ids=["uniform", "prioritised", "slice"],
)
def test_ten_times_the_capacity(measure, kind, options, contender):
    buffer = ours(SIZE // 10, **options) if contender == "small" else ours(**options)
    measure(f"{kind} sample, 100,000 to 1M rows", contender, buffer.sample)
