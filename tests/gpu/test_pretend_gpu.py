"""Whole runs with `device=cuda`, and captures that fail, on the pretend GPU."""

import pytest
import torch
import yaml
from helpers import (
    ALGORITHMS,
    assert_same_training,
    budget,
    compose,
    constant_rates,
    normalized,
    slow_except,
    small_task,
    summary,
    train,
)
from pretend_gpu import DeviceFault
from torch import nn

import sotarl
from sotarl.common.compile import cuda_graph
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config import CompileConfig
from sotarl.common.run import state

CUDA_GRAPHS = ["device=cuda", "compile.compile=false", "compile.cudagraphs=true"]
TENSOR = ["env.library=tensor", "env.task=null"]
OTHER_TASKS = [
    ("sac", TENSOR),
    ("ppo", TENSOR),
    ("sac", ["env.name=tiny_envs:Side-v0"]),
    ("dqn", ["env.name=Taxi-v4", "env.action_mask=true", "replay_buffer.prb=true", "replay_buffer.n_step=3"]),
    ("ppo", ["teacher=random", "logger.baseline=random"]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [*((name, []) for name in ALGORITHMS), *OTHER_TASKS])
def test_a_whole_run_keeps_to_the_gpu_and_every_step_can_be_captured(name, options, gpu, tmp_path):
    """With its evaluations, checkpoints, diagnostics, verdict and saved policy."""
    train(name, tmp_path, *small_task(name), *normalized(name), *CUDA_GRAPHS, *options)
    assert gpu.replays > 100 and summary(tmp_path)["status"] == "finished"
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["device"] == "cuda:0"
    assert sotarl.load_policy(tmp_path)._agent.device.type == "cpu"


def train_whole_and_split(name, folder):
    settings = [*small_task(name), *constant_rates(name)]
    train(name, folder / "whole", *settings, "device=cuda", "compile.cudagraphs=false")
    train(name, folder / "split", *settings, *CUDA_GRAPHS, budget(name, 171))
    train(name, folder / "split", *settings, *CUDA_GRAPHS)


@pytest.mark.parametrize("name", slow_except(["dqn"], ["dqn", "td3", "ppo"]))
def test_a_resumed_run_in_cuda_graphs_equals_a_whole_eager_one(name, gpu, tmp_path):
    train_whole_and_split(name, tmp_path)
    assert_same_training(tmp_path / "whole", tmp_path / "split")


@pytest.mark.slow
def test_that_needs_the_saved_state_of_the_gpus_generator(gpu, tmp_path, monkeypatch):
    def restore_without_it(run, saved, folder, restore=state.restore_checkpoint):
        del saved["random"]["cuda"]
        return restore(run, saved, folder)

    monkeypatch.setattr("sotarl.common.run.resume.restore_checkpoint", restore_without_it)
    train_whole_and_split("dqn", tmp_path)
    with pytest.raises(AssertionError):
        assert_same_training(tmp_path / "whole", tmp_path / "split")


class Walk(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("place", torch.zeros(3))

    def step(self):
        return self.place.add_(torch.randn_like(self.place)).sum()


def after_three_steps(step):
    torch.manual_seed(0)
    return [step().item() for _ in range(3)]


@pytest.mark.parametrize("fault", ["waits in the trial", "waits in the capture", "raises in the capture"])
def test_a_failed_capture_leaves_the_run_compiled_and_nothing_in_capture_mode(
    fault, gpu, monkeypatch, capsys
):
    def faulty_graph(compiler, graph, inputs):
        def run(*tensors):
            if gpu.capturing and fault == "raises in the capture":
                raise torch.OutOfMemoryError
            if gpu.capturing or fault == "waits in the trial":
                tensors[0].tolist()
            return graph(*tensors)

        return run

    monkeypatch.setattr(Compiler, "_compile_graph", faulty_graph)
    section = CompileConfig(compile=True, compile_mode=None, cudagraphs=True)
    agent = Walk().cuda()
    compiler = Compiler(compose("sac").model_copy(update={"compile": section, "device": "cuda:0"}), agent)
    stream = torch.cuda.current_stream()

    assert after_three_steps(compiler(agent.step)) == after_three_steps(Walk().cuda().step)
    assert capsys.readouterr().out.startswith("Fell back to compiled, without CUDA graphs: capturing")
    assert compiler.steps[0].run is compiler.steps[0].compiled
    assert torch.cuda.current_stream() is stream and not torch.cuda.get_sync_debug_mode()
    assert not (gpu.capturing or gpu.generator_is_captured or gpu.pools_in_capture)

    later = Walk().cuda()
    replay = cuda_graph.capture(later.step, [later.place], later.place.device)
    assert after_three_steps(replay) == after_three_steps(Walk().cuda().step)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: x.numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_pretend_gpu_refuses_what_a_real_one_does(mistake, gpu):
    with pytest.raises(DeviceFault):
        mistake(torch.ones(3, device="cuda"))


@pytest.mark.parametrize(
    "waits", [lambda x: x * x[0].item(), lambda x: x[x > 0], lambda x: x[[0, 1]], lambda x: x.new_tensor(1)]
)
def test_the_pretend_gpu_refuses_to_capture_a_wait(waits, gpu):
    x = torch.ones(3, device="cuda")
    with pytest.raises(DeviceFault, match="makes the host wait"):
        cuda_graph.capture(lambda: waits(x), [], x.device)
