"""Whatever fails in compiling, `auto` goes on with the right numbers and says so once."""

import multiprocessing
import random
import threading

import numpy as np
import pytest
import torch
from graph_helpers import Learner, assert_trains_as_eager, compiler_for, losses_of, regularised
from helpers import open_loop

from sotarl.common.compile import machine
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.private import inductor, tuned
from sotarl.common.errors import UserError


def fail_to_compile(*_):
    raise RuntimeError("C++ compile error\n\nCommand: g++ kernel.cpp\nkernel.cpp:1: error: no such header")


def fail_after_running(compiler, graph, inputs):
    def run(*tensors):
        with torch.no_grad():
            graph(*tensors)
        raise RuntimeError("a kernel would not load")

    return run


FAILURES = [(fail_to_compile, "error: no such header"), (fail_after_running, "a kernel would not load")]


@pytest.mark.parametrize(("failure", "cause"), FAILURES)
def test_auto_goes_on_eager_with_no_update_lost_or_repeated(failure, cause, monkeypatch, capsys):
    monkeypatch.setattr(Compiler, "_compile_graph", failure)
    compiler = assert_trains_as_eager(Learner(regularised), "auto")

    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("Fell back to eager: ") and cause in line
    assert compiler.cfg.compile.compile is False


@pytest.mark.parametrize(("failure", "cause"), FAILURES)
def test_true_is_one_error(failure, cause, monkeypatch):
    monkeypatch.setattr(Compiler, "_compile_graph", failure)
    with pytest.raises(UserError, match=f"compile.compile=true, but .*{cause}.*compile.compile=false"):
        assert_trains_as_eager(Learner())


def test_one_step_that_cannot_be_traced_makes_them_all_eager(replayed, capsys):
    agent = Learner()
    compiler = compiler_for(agent, "auto")
    steps = [compiler(agent.update), compiler(lambda: agent.batch * float(agent.batch.sum()))]
    compiler.finish()
    assert losses_of(steps[0]) == losses_of(Learner().update)
    assert not replayed and len(capsys.readouterr().out.splitlines()) == 1


def test_a_torch_that_cannot_trace_runs_eager(monkeypatch, capsys):
    monkeypatch.delattr("sotarl.common.compile.private.tracing.get_decompositions")
    assert_trains_as_eager(Learner(), "auto")
    assert capsys.readouterr().out.startswith("Fell back to eager: tracing a step failed")


@pytest.mark.parametrize("cause", ["this is 2.99.0", "they failed"])
def test_the_plain_path_stands_in_for_the_tuned_one(cause, replayed, monkeypatch, capsys):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(tuned.TESTED_VERSIONS[0]))
    if cause == "this is 2.99.0":
        monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99.0+cpu"))
    else:
        monkeypatch.setattr(tuned.TunedInductor, "build", fail_to_compile)
    compiler = assert_trains_as_eager(Learner())

    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("Fell back to plain Inductor") and cause in line
    assert type(compiler.inductor) is inductor.PlainInductor and compiler.cfg.compile.compile is True


@pytest.mark.parametrize("path", ["tuned", pytest.param("plain", marks=pytest.mark.slow)])
def test_inductor_agrees_with_eager_and_leaves_the_process_as_it_was(path, monkeypatch):
    if path == "plain":
        monkeypatch.setattr(tuned, "TESTED_VERSIONS", ())
    agent = Learner(regularised).eval()

    def process_state():
        threads = {thread.name for thread in threading.enumerate()}
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return threads, multiprocessing.active_children(), generators

    before = process_state()
    compiler = compiler_for(agent)
    step = compiler(agent.update)
    compiler.finish()
    assert process_state() == before

    twin = Learner(regularised)
    assert losses_of(step) == pytest.approx(losses_of(twin.update), rel=1e-4)
    torch.testing.assert_close(agent.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)


def test_a_compiler_without_the_needed_standard_is_found_at_once(tmp_path, monkeypatch, capsys):
    old = tmp_path / "g++-9"
    old.write_text('#!/bin/sh\necho "unrecognized command line option" >&2\nexit 1\n')
    old.chmod(0o755)
    monkeypatch.setenv("CXX", str(old))
    monkeypatch.setattr(machine, "UPDATES_TO_REPAY_COMPILING", 0)
    with open_loop("dqn", "compile.compile=auto") as loop:
        loop.iterate()
    assert f"Running eager on cpu: {old} cannot compile C++" in capsys.readouterr().out


@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune"])
def test_gpu_kernels_are_never_run_on_made_up_inputs(mode):
    section = compiler_for(Learner()).cfg.compile.model_copy(update={"compile_mode": mode})
    assert (
        inductor.inductor_options(section, torch.device("cuda"))["triton.autotune_at_compile_time"] is False
    )


@pytest.mark.cuda
@pytest.mark.parametrize("fault", ["in the trial", "in the capture"])
def test_a_failed_capture_leaves_the_run_compiled_and_the_gpu_usable(fault, monkeypatch, capsys):
    def waiting_graph(compiler, graph, inputs, compile_graph=Compiler._compile_graph):
        compiled = compile_graph(compiler, graph, inputs)

        def run(*tensors):
            result = compiled(*tensors)
            if fault == "in the trial" or torch.cuda.is_current_stream_capturing():
                result[0].item()
            return result

        return run

    monkeypatch.setattr(Compiler, "_compile_graph", waiting_graph)
    stream = torch.cuda.current_stream()
    compiler = assert_trains_as_eager(Learner(regularised).cuda(), "auto")

    assert capsys.readouterr().out.startswith("Fell back to compiled, without CUDA graphs: capturing")
    assert compiler.cfg.compile.compile is True and torch.cuda.current_stream() == stream
    torch.cuda.empty_cache()
    monkeypatch.undo()
    assert assert_trains_as_eager(Learner(regularised).cuda(), "auto").cfg.compile.cudagraphs is True


def test_gpu_kernels_are_not_chosen_by_timing():
    section = compiler_for(Learner()).cfg.compile
    options = inductor.inductor_options(section, torch.device("cuda"))
    assert options["deterministic"] is True
    assert set(options) <= set(torch._inductor.list_options())
