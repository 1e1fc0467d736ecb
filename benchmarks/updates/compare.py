"""Times each algorithm's update on one core, beside TorchRL's loss and the update's matrix products alone."""

import argparse
import contextlib
import statistics
import traceback
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.loops import COMPILED, EAGER, open_loop
from benchmarks.method import command_line, pinned, print_header, print_row, ratio, take_turns
from benchmarks.updates.cases import CASES, Case
from benchmarks.updates.products import products_of
from sotarl.common.compile.machine import keep_freed_memory
from sotarl.common.loops.on_policy import OnPolicyLoop

MODES = {
    "eager": EAGER,
    "compiled": COMPILED,
    "reduce-overhead": [*COMPILED, "compile.compile_mode=reduce-overhead"],
    "cuda-graphs": ["compile.compile=true", "compile.cudagraphs=true"],
}
WARM_UP_CALLS = 4  # A CUDA graph is captured after three.
Period = Callable[[], object]


def our_period(loop: Any) -> tuple[Period, int]:
    """The shortest run of updates that repeats, and its length: a delay, a period or an epoch."""
    while not loop.updates:
        loop.iterate()
    if not isinstance(loop, OnPolicyLoop):
        length = loop.agent.delay or loop.agent.period or 1
        return lambda: loop.learner.run(0, length), length
    if loop.prepare is None:
        return loop.update, 1

    def epoch() -> None:
        loop.cursor.zero_()
        for _ in range(loop.minibatches):
            loop.update()

    return epoch, loop.minibatches


def torchrl_period(case: Case, agent: Any, compiled: bool) -> Period:
    with agent.device:
        batches, learn = case.torchrl(agent)
    learn = torch.compile(learn) if compiled else learn
    return lambda: [learn(*arguments) for arguments in batches()]


def warmed_up(period: Period, device: str) -> Period:
    for _ in range(WARM_UP_CALLS):
        period()
    return period if device == "cpu" else lambda: (period(), torch.cuda.synchronize())


def measure(case: Case, options: argparse.Namespace) -> list[str]:
    device = options.device
    contenders = {}
    tried = "eager (the only one tried)"
    with contextlib.ExitStack() as cleanup:
        for mode in dict.fromkeys(["eager", *options.modes]):
            loop = open_loop(case.script, [*case.overrides, *MODES[mode], f"device={device}"], cleanup)
            period, length = our_period(loop)
            contenders[mode] = warmed_up(period, device)
        contenders["products"] = warmed_up(products_of(contenders["eager"]), device)
        if case.torchrl:
            contenders["TorchRL eager"] = warmed_up(torchrl_period(case, loop.agent, False), device)
        if case.torchrl and options.torchrl == "both":
            torch.compiler.reset()  # The cases share code, and would use up its allowance of recompiles.
            try:
                contenders["TorchRL compiled"] = warmed_up(torchrl_period(case, loop.agent, True), device)
            except Exception:
                traceback.print_exc()
                tried = "eager (compiling fails)"
        with pinned():
            turns = take_turns(contenders, options.seconds)

    times = {name: statistics.median(seconds) / length for name, seconds in turns.items()}
    cells = {name: f"{1000 * seconds:.{3 if seconds < 1e-3 else 2}f}" for name, seconds in times.items()}
    peers = sorted((name for name in times if name.startswith("TorchRL")), key=times.__getitem__)
    if len(peers) == 2:
        tried = f"{peers[0]} ({peers[1]}: {cells[peers[1]]})".replace("TorchRL ", "")
    ours = turns[options.modes[-1]]
    return [
        case.title,
        *(cells[name] for name in options.modes),
        cells[peers[0]] if peers else "",
        cells["products"],
        ratio(turns["eager"], ours),
        ratio(turns[peers[0]], ours) if peers else "",
        ratio(ours, turns["products"]),
        tried if peers else "",
        case.note,
    ]


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--modes", nargs="+", choices=MODES, help="the ratios are of the last one")
    parser.add_argument("--torchrl", choices=["eager", "both"], default="eager", help="both compiles it too")
    parser.add_argument("--seconds", type=float, default=1.5, help="for each contender")
    options = parser.parse_args()
    options.modes = options.modes or (["eager", "compiled"] if options.device == "cpu" else list(MODES))
    keep_freed_memory()  # As the command line does.
    torch.distributions.Distribution.set_default_validate_args(False)  # They would slow TorchRL down.

    times = [f"{name}, ms" for name in [*map(str.capitalize, options.modes), "TorchRL", "Products"]]
    ratios = ["Speed to eager", "Speed to TorchRL", "Time to products"]
    print_header(["Update"], [*times, *ratios], "TorchRL's mode", "Notes")
    for name in options.cases:
        print_row(*measure(CASES[name], options))


if __name__ == "__main__":
    main()
