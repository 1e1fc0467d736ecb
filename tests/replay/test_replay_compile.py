"""Compiled calls give what eager calls give, from one graph each."""

import math
import re

import pytest
import torch
from replay_model import Model, assert_same, numbered
from tensordict import TensorDict
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code

from sotarl.common.compile.trace import trace
from sotarl.common.errors import UserError
from sotarl.common.replay import ReplayBuffer, frames, tree

EVERYTHING = {"prioritized": True, "n_step": 3, "frame_stack": 2}
OPTIONS = {
    "uniform": {},
    "epochs": {"replacement": False},
    "slices": {"slice_length": 2},
    "everything": EVERYTHING,
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Small buffers get a tree with levels, and run out of frames."""
    monkeypatch.setattr(tree, "MAX_TOP_WIDTH", 2)
    monkeypatch.setattr(frames, "MIN_SPARE_FRAMES", 0)
    torch.compiler.reset()


def twins(options, **second_only):
    """A model, and two buffers that hold its first rows."""
    model = Model(45, 2, options.get("frame_stack", 1))
    options = {"seed": 0, "num_envs": 2, "gamma": 0.5, **options}
    buffers = ReplayBuffer(45, 4, **options), ReplayBuffer(45, 4, **options, **second_only)
    rows = model.play(4)
    for buffer in buffers:
        buffer.extend(rows)
    return model, *buffers


def learn(buffer):
    batch = buffer.sample()
    if "index" in batch:
        buffer.update_priority(batch["index"], batch["number"] % 5 + 0.5)
    return batch


pytestmark = pytest.mark.filterwarnings("ignore:The replay buffer is out of frames")


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OPTIONS)
def test_extend_sample_and_update_compile_once_through_fill_and_wrap(name, backend, tmp_path):
    model, eager, buffer = twins(OPTIONS[name], scratch_dir=tmp_path if name == "everything" else None)
    counter = CompileCounterWithBackend(backend)
    extend = torch.compile(buffer.extend, backend=counter, fullgraph=True)
    compiled_learn = torch.compile(learn, backend=counter, fullgraph=True)
    for step in range(50):
        rows = TensorDict(model.play(2), [2, 2])
        eager.extend(rows)
        extend(rows)
        for twin in (eager, buffer):
            twin.beta.fill_(step / 50)
        batch = compiled_learn(buffer)
        model.assert_matches(batch, OPTIONS[name].get("n_step", 1))
        assert_same(batch, learn(eager))
        assert len(buffer) == len(eager)
    assert counter.frame_count == 2


def test_extending_and_sampling_in_one_graph_draws_the_new_rows():
    buffer = ReplayBuffer(7, 200, seed=0)
    counter = CompileCounterWithBackend("aot_eager")
    buffer.allocate(numbered(0, 1))

    @torch.compile(backend=counter, fullgraph=True)
    def step(rows):
        buffer.extend(rows)
        return buffer.sample()

    for written in range(3, 153, 3):
        assert set(step(numbered(written - 3, 3))["number"].tolist()) == set(range(written)[-7:])
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", OPTIONS)
def test_a_traced_step_follows_eager_extends_and_a_load(name, tmp_path):
    model, eager, buffer = twins(OPTIONS[name])
    graph, inputs = trace(lambda: learn(buffer)["next", "observation"])
    assert len({tensor.untyped_storage().data_ptr() for tensor in inputs}) == len(inputs)
    for step in range(30):
        rows = model.play(1)
        eager.extend(rows)
        buffer.extend(rows)
        if step == 10:
            learn(eager)
            eager.save(tmp_path)
            buffer.load(tmp_path)
        assert torch.equal(graph(*inputs)[0], learn(eager)["next", "observation"])


@pytest.mark.slow
@pytest.mark.parametrize("part", ["extend", "learn"])
def test_compiled_code_copies_neither_the_rows_nor_the_tree(monkeypatch, part):
    monkeypatch.undo()
    model = Model(1, 2, 2)
    buffer = ReplayBuffer(1_000_000, 32, num_envs=2, **EVERYTHING)
    buffer.extend(model.play(20))
    rows = model.play(1)
    # This loss tempts the compiler to read the weights only after the priorities have changed.
    graph, inputs = trace(lambda: learn(buffer)["priority_weight"].sum())

    def compile_part():
        if part == "extend":
            return torch.compile(buffer.extend, fullgraph=True)(rows)
        return torch._inductor.compile(graph, inputs)

    _, (source,) = run_and_get_code(compile_part)
    assert largest_allocation(source) < 10_000


def largest_allocation(source):
    shapes = re.findall(r"empty_strided_cpu\(\(([\d, ]*)\)", source)
    return max(math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes)


def test_compiled_code_refuses_what_eager_code_refuses():
    buffer = ReplayBuffer(10, 4, replacement=False)
    sample = torch.compile(buffer.sample, backend="eager")
    with pytest.raises(UserError, match="empty"):
        sample()
    torch.compiler.reset()
    buffer.extend(numbered(0, 3))
    with pytest.raises(RuntimeError, match="too few rows"):
        sample()


@pytest.mark.cuda
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_gpu_buffer_draws_what_a_cpu_buffer_does(name, on_disk, tmp_path):
    model, cpu, gpu = twins(OPTIONS[name], device="cuda", scratch_dir=tmp_path if on_disk else None)
    for _ in range(30):
        rows = {key: leaf.numpy() for key, leaf in model.play(2).items()}
        cpu.extend(rows)
        gpu.extend(rows)
        gpu.save(tmp_path)
        gpu.load(tmp_path)
        batch = learn(gpu)
        assert all(leaf.is_cuda for leaf in batch.values(True, True))
        assert_same(batch.cpu(), learn(cpu))
