"""Each family's steps become Triton kernels, which build for an H100 and do what the eager code does."""

import contextlib
import re

import pytest
import torch
from helpers import compose
from torch import nn

from benchmarks.gpu_check import checks
from benchmarks.gpu_check.cases import FAMILIES
from benchmarks.loops import open_loop
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.private import inductor
from sotarl.common.config import CompileConfig
from sotarl.common.errors import UserError

pytestmark = pytest.mark.slow
# What a CUDA graph cannot hold, or would freeze: work on the CPU, and copies to or from it.
HOST_WORK = re.compile(
    r"cpp_fused|empty_strided_cpu\w*\(|\.item\(|\.copy_\(|type='cpu'|masked_fill_?\.Tensor"
)
# The interpreter is slow, so each run is as small and short as it can be.
REPLAY = "network.hidden_sizes=[8] optim.batch_size=8 collector.init_random_frames=12"
ROLLOUT = "network.hidden_sizes=[8] collector.frames_per_batch=16"
TINY = {
    "off_policy": REPLAY,
    "prioritised": f"{REPLAY} replay_buffer.size=32",
    "on_policy": f"{ROLLOUT} optim.batch_size=8 optim.epochs=1",
    "recurrent": f"{ROLLOUT} optim.sequence_length=4",
    "tensor_envs": REPLAY,
    "offline": "network.hidden_sizes=[8] optim.batch_size=8 optim.gradient_steps=2 loss.policy_delay=1",
    "transformer": "optim.batch_size=2 network.hidden_sizes=[8] network.context=3 optim.gradient_steps=2",
    "world_model": "optim.batch_size=2 optim.sequence_length=3 loss.horizon=2 optim.utd_ratio=1 "
    "collector.init_random_frames=12",
    "images": REPLAY,
}


def host_work(triton):
    return [line for source in triton.sources for line in source.splitlines() if HOST_WORK.search(line)]


@pytest.mark.parametrize("name", TINY)
def test_a_familys_kernels_agree_with_eager_and_build_for_an_h100(name, triton):
    case = FAMILIES[name]._replace(overrides=f"{FAMILIES[name].overrides} {TINY[name]}")
    first, expected = checks.after_updates(case, "cuda", "Eager", updates=2)
    _, found = checks.after_updates(case, "cuda", "Compiled", updates=2)

    passed, gap = checks.judge(first, expected, found, tolerance=0.02)
    assert passed, gap
    assert triton.kernels
    assert host_work(triton) == []
    for kernel in triton.kernels.values():
        assert len(kernel.tuner.configs) == 1  # With more, the kernel is timed on copies of its tensors.
        assert kernel.binary.startswith(b"\x7fELF")


def test_tuning_on_made_up_inputs_would_trip_the_samplers_assert(triton, monkeypatch):
    monkeypatch.delitem(inductor.COMMON_OPTIONS, "triton.autotune_at_compile_time")
    monkeypatch.setattr(Compiler, "_compile_and_heal", Compiler._compile)  # It need not try twice.
    with pytest.raises(UserError, match="index out of bounds"), contextlib.ExitStack() as cleanup:
        open_loop("dqn", ["budget=smoke", "device=cuda", "compile.compile=true"], cleanup)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.ones(4, 3))

    def step(self):
        self.counts.mul_(1.5).masked_fill_(self.counts > 4, 0.25)
        padded = self.counts + torch.tensor([1.0, 2.0, 3.0], device=self.counts.device)
        padded[0] = 7.0
        padded[1, 2] = 8.0
        padded[self.counts.argmax(0), 1] = -1.0
        padded[padded > 6] = 0.5
        return padded.clamp(max=9.5).sum()


def compiled_step(agent):
    section = CompileConfig(compile=True, compile_mode=None, cudagraphs=True)
    cfg = compose("sac").model_copy(update={"compile": section, "device": "cuda:0"})
    return Compiler(cfg, agent, section)(agent.step)


def test_python_numbers_and_constants_need_no_work_on_the_host(triton):
    step = compiled_step(Counter().cuda())
    twin = Counter().cuda()
    assert [step().item() for _ in range(5)] == pytest.approx([twin.step().item() for _ in range(5)])
    assert host_work(triton) == []


def test_a_wrong_kernel_is_found(triton, monkeypatch):
    make = triton.kernel
    monkeypatch.setattr(triton, "kernel", lambda name, code, **_: make(name, code.replace(" > ", " < ")))
    with pytest.raises(UserError, match="a graph and the eager code differ"):
        compiled_step(Counter().cuda())()
