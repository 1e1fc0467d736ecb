"""`make gpu-check`, on the CPU and on the pretend GPU."""

import functools
import io
import subprocess
import sys

import psutil
import pytest
import torch
from helpers import ROOT

from benchmarks.gpu_check import __main__ as gpu_check
from benchmarks.gpu_check import checks, jobs
from benchmarks.gpu_check.cases import AGREEMENT, CASES, COLUMNS, TIMING
from sotarl.common.compile.compiler import Compiler

# It stands in for each case's work. Its arguments are the case, the device and the folder.
WORKER = f"""
import json, os, pathlib, sys, time
name, _, folder = sys.argv[1:]
folder = pathlib.Path(folder)
def note(columns, passed=True, text="fine"):
    with open(folder / "cells.jsonl", "a") as cells:
        cells.writelines(json.dumps([column, passed, text]) + "\\n" for column in columns)
first, *others = {COLUMNS[AGREEMENT]}
if name == "sac_halfcheetah":
    (folder / "waiting").touch()
    sys.stdin.readline()
    note({COLUMNS[TIMING]}, text="1,234")
    sys.exit()
note([first])
if name == "offline":
    print("last words")
    os.kill(os.getpid(), 9)
if name == "images":
    time.sleep(600)
note(others, name != "transformer", "a | b")
"""


@pytest.fixture
def check(monkeypatch, tmp_path):
    monkeypatch.setattr(jobs, "WORKER", [sys.executable, "-u", "-c", WORKER])
    monkeypatch.setattr(gpu_check, "describe", lambda device: ("A machine", 2))
    report = tmp_path / "report.md"

    def check(cases, *arguments):
        children = psutil.Process().children()
        status = gpu_check.main(["--report", str(report), *arguments, "--cases", *cases.split()])
        assert set(psutil.Process().children()) <= set(children)
        return status, report.read_text()

    return check


def row(report, name):
    return next(line for line in report.splitlines() if line.startswith(f"| {name} |")).split(" | ")[2:-1]


def test_a_failure_or_a_crash_stops_no_other_case(check):
    status, report = check("offline transformer sac_halfcheetah on_policy")
    assert status == 1 and "2 of 4 cases did not pass: offline, transformer." in report
    assert row(report, "offline") == ["fine", *["**crashed (Killed)**"] * 3] and "    last words" in report
    assert row(report, "transformer")[-1] == r"**a \| b**"
    assert row(report, "on_policy")[-1] == r"a \| b"
    assert row(report, "sac_halfcheetah") == ["1,234"] * 3


@pytest.mark.slow
def test_a_hang_stops_no_other_case(check):
    status, report = check("images on_policy", "--jobs", "1", "--case-minutes", "0.1")
    assert status == 1 and "1 of 2 cases did not pass: images." in report
    assert row(report, "images") == ["fine", *["**out of time**"] * 3]


def test_there_is_a_report_when_no_time_is_left(check):
    status, report = check("on_policy", "--minutes", "0")
    assert status == 1 and row(report, "on_policy") == ["**not started**"] * 4


def test_there_is_a_report_after_ctrl_c(check, monkeypatch):
    def interrupted(job):
        raise KeyboardInterrupt

    def until_one_ends(*arguments, run=jobs.run_together):
        run(*arguments[:-1], interrupted)

    monkeypatch.setattr(gpu_check, "run_together", until_one_ends)
    status, report = check("images on_policy offline")
    assert status == 1 and row(report, "on_policy")[0] == "fine"
    assert (row(report, "images")[-1], row(report, "offline")[-1]) == ("**interrupted**", "**not started**")


@pytest.mark.parametrize(("found", "passes"), [(2.01, True), (2.1, False), (1, False), (torch.nan, False)])
def test_a_gap_is_measured_against_how_far_training_moved_the_tensor(found, passes):
    first, expected, found = ({"same": torch.ones(1), "x": torch.tensor(x)} for x in (1.0, 2.0, found))
    assert checks.judge(first, expected, found, tolerance=0.02)[0] is passes


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prioritised", "sac_halfcheetah"])
def test_the_checks_pass_on_the_pretend_gpu(name, gpu, tmp_path, monkeypatch):
    """Traces stand in for compiled graphs, as the interpreter would take minutes."""
    monkeypatch.setattr(
        Compiler, "_compile_graph", lambda _, graph, inputs: functools.partial(gpu.launch, graph)
    )
    monkeypatch.setattr("sotarl.common.compile.machine.missing_for_compiling", lambda device: None)
    monkeypatch.setattr(checks, "SECONDS_FOR_A_PATH", 0)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    case = CASES[name]
    cells = list(checks.CHECKS[case.table](case, "cuda", tmp_path))
    assert [cell[:2] for cell in cells] == [(column, True) for column in COLUMNS[case.table]], cells
    assert gpu.replays


@pytest.mark.slow
def test_make_gpu_check_runs_on_a_cpu_with_the_current_python(tmp_path):
    arguments = f"--report {tmp_path}/report.md --minutes 30 --cases prioritised ppo_tensor_cartpole"
    # With a venv to build, `make` would run this in its place.
    command = [
        "make",
        "gpu-check",
        "DEVICE=cpu",
        f"PYTHON={sys.executable}",
        f"ARGS={arguments}",
        "MAKE=false",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = (tmp_path / "report.md").read_text()
    no_graphs, compiled, _, resume = row(report, "prioritised")
    assert (no_graphs, resume) == ("needs a GPU", "identical") and compiled.startswith(("gap", "identical"))
    assert "All 2 cases passed." in report
