"""What each library costs beside its training: start-up, compiling with an empty cache, and memory."""

import json
import tempfile
from pathlib import Path

from benchmarks.method import command_line, pinned, print_header, print_row
from benchmarks.peers.cases import CASES
from benchmarks.peers.compare import PEERS
from benchmarks.peers.contender import Contender, training_command


def measure(name: str, library: str) -> list[str]:
    with pinned(), tempfile.TemporaryDirectory() as folder:
        contender = Contender(training_command(name, library), Path(folder, library), cold=True)
        while contender.process.poll() is None:
            contender.take_turn()
        result = json.loads((contender.folder / "result.json").read_text())
    return [f"{result['start_up']:.1f}", f"{result['compile']:.1f}", f"{result['memory']:,.0f}"]


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.set_defaults(cases=["sac", "sac-small"])
    options = parser.parse_args()
    print_header(["Workload", "Library"], ["Start-up, s", "Compile, s", "Peak memory, MB"])
    for name in options.cases:
        for library in ("sotarl", *CASES[name].peers):
            print_row(CASES[name].title, PEERS.get(library, library), *measure(name, library))


if __name__ == "__main__":
    main()
