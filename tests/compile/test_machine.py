"""The device, the process's settings, and what `auto` decides."""

import sys

import pytest
import torch
from helpers import compose

from sotarl.common.compile import machine
from sotarl.common.errors import UserError


@pytest.fixture
def old_driver(monkeypatch):
    def ones(*size, device):
        raise RuntimeError("The NVIDIA driver on your system is too old.\nMore advice.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)


def test_an_unusable_gpu_gives_the_cpu_and_the_reason(old_driver, capsys):
    cfg = machine.resolve_auto(compose("sac", "device=null"), None)
    assert (cfg.device, cfg.compile.cudagraphs) == ("cpu", False)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.endswith("The GPU cannot be used: The NVIDIA driver on your system is too old.")


def test_an_unusable_gpu_that_was_asked_for_is_refused(old_driver):
    with pytest.raises(UserError, match=r"device=cuda cannot be used: .*too old.*device=cpu"):
        machine.choose_device("cuda")


@pytest.mark.parametrize(("trial", "count"), [("/usr/bin/true", 2), ("/usr/bin/false", 0)])
def test_gpus_are_tried_in_another_process(trial, count, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", None)  # Calling it would spoil later forks.
    monkeypatch.setattr(sys, "executable", trial)
    assert machine.usable_gpu_count() == count


@pytest.mark.parametrize("flushing", [False, True])
def test_torchs_settings_are_put_back(flushing):
    def settings():
        return torch.get_num_threads(), (torch.tensor(1e-30) * 1e-10).item() == 0

    torch.set_flush_denormal(flushing)
    with pytest.raises(KeyError), machine.torch_settings(3, torch.device("cpu")):
        assert settings() == (3, True)
        raise KeyError
    assert settings() == (1, flushing)


def test_a_reason_to_run_eager_decides_auto_and_refuses_true(capsys):
    cfg = machine.resolve_auto(compose("sac", "compile.compile=auto"), True, "it is so")
    assert cfg.compile.compile is False
    assert capsys.readouterr().out == "Running eager on cpu: it is so.\n"
    with pytest.raises(UserError, match=r"compile\.compile=true, but it is so"):
        machine.resolve_auto(compose("sac", "compile.compile=true"), None, "it is so")


@pytest.mark.parametrize("has_bf16", [False, True])
def test_a_cpu_without_bf16_instructions_says_so(has_bf16, monkeypatch, capsys):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": has_bf16})
    assert machine.resolve_auto(compose("sac", "precision=bf16"), None).precision == "bf16"
    assert ("no bf16 instructions" in capsys.readouterr().out) != has_bf16
