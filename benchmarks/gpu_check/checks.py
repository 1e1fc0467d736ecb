"""The work of one case, in a process of its own. Each check yields the cells of its row as it finds them."""

import contextlib
import copy
import faulthandler
import functools
import importlib.util
import json
import math
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from traceback import print_exc
from typing import Any

import torch
import yaml

import sotarl
from benchmarks.gpu_check.cases import AGREEMENT, CASES, COLUMNS, LEARNING, PATHS, TESTS, TIMING, Case
from benchmarks.loops import open_loop
from benchmarks.method import rate, take_turns
from sotarl.common.storage.checkpoints import STATE, Checkpoints

# A column, whether it passed, and what to show. None is for a check that this machine cannot make.
Cell = tuple[str, bool | None, str]
UPDATES = 12
STEP_OF_INTERRUPTION = 192
SECONDS_FOR_A_PATH = 3
NO_GPU = None, "needs a GPU"


def check_agreement(case: Case, device: str, folder: Path) -> Iterator[Cell]:
    first, expected = after_updates(case, device, "Eager")

    def compare(path: str) -> tuple[bool, str]:
        return judge(first, expected, after_updates(case, device, path)[1], case.number)

    for path in list(PATHS)[1:]:
        yield path, *(attempt(compare, path) if can_run(path, device) else NO_GPU)
    yield "Resume", *attempt(compare_a_resume, case, device, folder, first)


def after_updates(case: Case, device: str, path: str, updates: int = UPDATES) -> tuple[dict, dict]:
    """The agent's state before and after. A graph that fails or is given up raises an error."""
    with contextlib.ExitStack() as cleanup:
        loop = open_loop(case.script, overrides(case, device, path), cleanup)
        first = copy.deepcopy(loop.agent.state_dict())
        while loop.updates < updates:
            loop.iterate()
        loop.read_metrics()
        if reason := loop.compiler.check():
            raise RuntimeError(reason)
        return first, loop.agent.state_dict()


def judge(first: dict, expected: dict, found: dict, tolerance: float) -> tuple[bool, str]:
    """A tensor's gap is measured against how far training moved it, so that a lost write cannot pass."""

    def distance(state: dict, key: str) -> float:
        return torch.dist(state[key].cpu().double(), expected[key].cpu().double()).item()

    if all(torch.equal(found[key], expected[key]) for key in expected):
        return True, "identical"
    gaps = {key: distance(found, key) / (distance(first, key) + 1e-6 / tolerance) for key in expected}
    worst = max(gaps, key=lambda key: math.inf if math.isnan(gaps[key]) else gaps[key])
    passed = gaps[worst] <= tolerance
    return passed, f"gap {gaps[worst]:.0e}" if passed else f"gap {gaps[worst]:.0e} in {worst}"


def compare_a_resume(case: Case, device: str, folder: Path, first: dict) -> tuple[bool, str]:
    def interrupt(row: dict[str, float]) -> None:
        if row["step"] >= STEP_OF_INTERRUPTION:
            signal.raise_signal(signal.SIGINT)

    def saved_agent(name: str) -> dict:
        return torch.load(Checkpoints(folder / name).latest() / STATE, map_location="cpu")["loop"]["agent"]

    train(case, device, folder / "whole")
    with contextlib.suppress(KeyboardInterrupt):
        train(case, device, folder / "split", interrupt)
        return False, "the run was not interrupted"
    train(case, device, folder / "split")
    return judge(first, saved_agent("whole"), saved_agent("split"), case.number)


def check_learning(case: Case, device: str, folder: Path) -> Iterator[Cell]:
    on_device, on_cpu = COLUMNS[LEARNING]
    score = train(case, device, folder / "run").objective
    yield on_device, score > case.number, f"{score:.0f} (needs {case.number})"
    score = sotarl.evaluate(sotarl.load_policy(folder / "run"), episodes=20)["eval/reward"]
    yield on_cpu, score > case.number, f"{score:.0f}"


def check_speed(case: Case, device: str, folder: Path) -> Iterator[Cell]:
    """Compiles beside the other cases, and is timed when it has the machine to itself."""
    contenders = {}

    def prepare(path: str) -> tuple[bool, str]:
        endless = [*overrides(case, device, path), f"collector.total_frames={2**30}"]
        loop = open_loop(case.script, endless, cleanup)
        while loop.updates < 2:
            loop.iterate()
        contenders[path] = functools.partial(advance, loop, case.number)
        return True, ""

    with contextlib.ExitStack() as cleanup:
        for path in COLUMNS[TIMING]:
            passed, text = attempt(prepare, path) if can_run(path, device) else NO_GPU
            if not passed:
                yield path, passed, text
        wait_for_its_turn(folder)
        for path, turns in take_turns(contenders, SECONDS_FOR_A_PATH, rounds=3).items():
            yield path, True, rate(int(case.number), turns)


def advance(loop: Any, frames: int) -> None:
    end = loop.frames + frames
    while loop.frames < end:
        loop.iterate()
    if loop.compiler.device.type == "cuda":
        torch.cuda.synchronize()


def wait_for_its_turn(folder: Path) -> None:
    (folder / "waiting").touch()
    if not sys.stdin.readline():
        sys.exit("The check has ended.")


def check_tests(case: Case, device: str, folder: Path) -> Iterator[Cell]:
    """The tests of single parts that need a GPU, such as a failed capture."""
    if device == "cpu" or not importlib.util.find_spec("pytest"):
        yield "Result", None, "needs a GPU and pytest"
        return
    # The other files may import packages that only the `dev` extra brings.
    files = [path for path in Path("tests").rglob("test_*.py") if "mark.cuda" in path.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "--continue-on-collection-errors", *files]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(result.stdout)
    yield "Result", result.returncode == 0, result.stdout.strip().rpartition("\n")[2]


def can_run(path: str, device: str) -> bool:
    return device != "cpu" or "CUDA" not in path


def overrides(case: Case, device: str, path: str) -> list[str]:
    return f"{case.overrides} device={device} {PATHS[path]}".split()


def train(case: Case, device: str, folder: Path, on_log: Callable | None = None) -> sotarl.Run:
    """On the fastest path."""
    path = [path for path in PATHS if can_run(path, device)][-1]
    pairs = (word.split("=") for word in overrides(case, device, path))
    return sotarl.train(case.script, {k: yaml.safe_load(v) for k, v in pairs}, folder=folder, on_log=on_log)


def attempt(check: Callable[..., tuple[bool, str]], *arguments: Any) -> tuple[bool, str]:
    try:
        return check(*arguments)
    except Exception as error:
        print_exc()
        return False, f"{type(error).__name__}: {error}"


CHECKS = {AGREEMENT: check_agreement, LEARNING: check_learning, TIMING: check_speed, TESTS: check_tests}


def main(name: str, device: str, folder: Path) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, chain=True)  # A case that is out of time shows where it was.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    case = CASES[name]
    with (folder / "cells.jsonl").open("w", buffering=1) as cells:
        for cell in CHECKS[case.table](case, device, folder):
            cells.write(json.dumps(cell) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
