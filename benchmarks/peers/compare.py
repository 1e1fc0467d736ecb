"""Whole training loops on one core: sotarl beside each peer that has the algorithm, and beside the peak."""

import functools
import itertools
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.method import command_line, print_header, print_row, rate, ratio
from benchmarks.peak import peak_operations_per_second
from benchmarks.peers import robot_cases
from benchmarks.peers.cases import CASES
from benchmarks.peers.contender import Contender, python_of, side_by_side, training_command
from benchmarks.peers.tensor_cases import PEER_CASES, TURNS

PEERS = {"sb3": "SB3", "sbx": "SBX", "rltools": "RLtools", "rejax": "Rejax", "rsl_rl": "rsl_rl"}
# The sizes of an observation and of the policy's output.
TENSOR_SIZES = {"cartpole": (4, 2), "pendulum": (3, 1)}


class Workload(NamedTuple):
    title: str
    turn: int
    turns: int
    command: Callable[[str], list[str]]
    peers: tuple[str, ...]
    operations_for_a_frame: Callable[[], float]


def counted_operations(name: str) -> float:
    """Those of the products and convolutions in one turn of an eager run."""
    with tempfile.TemporaryDirectory() as folder:
        counter = Contender(training_command(name, "sotarl-count"), Path(folder, "count"))
        counter.take_turn()
        return json.loads((counter.folder / "result.json").read_text())["operations"] / CASES[name].turn


def ppo_operations(inputs: int, hidden: list[int], actions: int, epochs: int) -> int:
    """The products that no library can leave out: both networks once, and then in each epoch's steps."""
    shapes = [itertools.pairwise([inputs, *hidden, outputs]) for outputs in (actions, 1)]
    weights = sum(rows * columns for rows, columns in itertools.chain(*shapes))
    first_layers = 2 * inputs * hidden[0]  # Their inputs need no gradient.
    return 2 * (weights + epochs * (3 * weights - first_layers))


def tensor_command(name: str, library: str) -> list[str]:
    module = "rejax_ppo" if library == "rejax" else "tensor_ppo"
    return [python_of(library), "-m", f"benchmarks.peers.{module}", name]


def workloads() -> dict[str, Workload]:
    found = {}
    for name, case in CASES.items():
        command = functools.partial(training_command, name)
        count = functools.partial(counted_operations, name)
        found[name] = Workload(case.title, case.turn, case.turns, command, case.peers, count)
    for name, case in PEER_CASES.items():
        inputs, actions = TENSOR_SIZES[name]
        command = functools.partial(tensor_command, name)
        count = functools.partial(ppo_operations, inputs, [64, 64], actions, case.epochs)
        title = f"PPO, tensor {case.env.partition('-')[0]}"
        found[f"tensor-{name}"] = Workload(title, case.turn, TURNS, command, ("rejax",), count)
    found["robot"] = Workload(
        "PPO, robot",
        robot_cases.ROLLOUT,
        TURNS // 2,
        lambda library: [sys.executable, "-m", "benchmarks.peers.robot_ppo", library],
        ("rsl_rl",),
        lambda: ppo_operations(
            robot_cases.INPUTS, robot_cases.HIDDEN, robot_cases.ACTIONS, robot_cases.EPOCHS
        ),
    )
    return found


def compare(workload: Workload) -> list[str]:
    commands = {library: workload.command(library) for library in ("sotarl", *workload.peers)}
    turns: dict[str, list[float]] = {library: [] for library in commands}
    peaks = []
    with side_by_side(commands, meanwhile=workload.operations_for_a_frame) as (calls, operations):
        for _ in range(workload.turns):
            peaks.append(peak_operations_per_second())
            for library, take_turn in calls.items():
                turns[library].append(take_turn())
    ours = turns["sotarl"]
    fastest = min(workload.peers, key=lambda peer: statistics.median(turns[peer]))
    peak = statistics.median(peaks)
    share = operations * workload.turn / statistics.median(ours) / peak
    return [
        workload.title,
        PEERS[fastest],
        *(rate(workload.turn, turns[library]) for library in ("sotarl", fastest)),
        ratio(turns[fastest], ours),
        ratio(turns["sb3"], ours) if "sb3" in turns else "",
        f"{share:.0%} of {peak / 1e9:.0f}",
    ]


def main() -> None:
    found = workloads()
    options = command_line(__doc__, found).parse_args()
    figures = ["sotarl, frames/s", "That peer", "To that peer", "To SB3", "Share of the peak GFLOP/s"]
    print_header(["Workload", "Fastest peer"], figures)
    for name in options.cases:
        print_row(*compare(found[name]))


if __name__ == "__main__":
    main()
