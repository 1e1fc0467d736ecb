"""Whole training loops on each compile path, with two threads, and in bf16 where the core has it."""

from benchmarks.method import command_line, print_header, print_row, rate, ratio, take_turns
from benchmarks.peers.cases import CASES, HAS_BF16
from benchmarks.peers.contender import side_by_side, training_command

# Each column's library, and the one that it is compared with.
COLUMNS = {
    "Tuned to eager": ("sotarl", "sotarl-eager"),
    "Tuned to plain": ("sotarl", "sotarl-plain"),
    "Two threads to one": ("sotarl-threads", "sotarl"),
} | ({"bf16 to fp32": ("sotarl-bf16", "sotarl")} if HAS_BF16 else {})


def measure(name: str) -> list[str]:
    case = CASES[name]
    commands = {library: training_command(name, library) for pair in COLUMNS.values() for library in pair}
    with side_by_side(commands, on_two_cores="sotarl-threads") as (calls, _):
        turns = take_turns(calls, seconds=0, rounds=min(case.turns, 5))
    ratios = [ratio(turns[other], turns[library]) for library, other in COLUMNS.values()]
    return [case.title, rate(case.turn, turns["sotarl"]), *ratios]


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.set_defaults(cases=["sac", "sac-small", "ppo-atari"])
    options = parser.parse_args()
    print_header(["Workload"], ["Tuned, frames/s", *COLUMNS])
    for name in options.cases:
        print_row(*measure(name))


if __name__ == "__main__":
    main()
