"""Prints the speed table from the suite's JSON files. A later file replaces the work that it repeats."""

import argparse
from pathlib import Path

from results import duration, markdown, read

# The rows of the speed table, in order.
WORKS = (
    "GAE, 32 x 512",
    "GAE, 1 x 512",
    "GAE, 1 x 2,048",
    "GAE, 4096 x 32",
    "GAE, 1 x 100,000",
    "TD(1), 32 x 512",
    "TD(λ), 32 x 512",
    "Uniform sample",
    "Extend by one row",
    "Extend by one row, as a dict of arrays",
    "Prioritised sample and update",
    "Slice sample, 8 x 32",
    "Memory-mapped sample",
    "GAE, 32 x 512, compiled",
    "GAE, 4096 x 32, compiled",
    "TD(λ), 32 x 512, compiled",
    "Uniform sample, compiled",
    "Extend by one row, compiled",
)
# Every other row is compared with the faster of TorchRL's paths.
NAMED_PEERS = {"GAE, 32 x 512": "TorchRL vectorised"}


def speed_row(work: str, results: dict[str, dict]) -> list[str]:
    ours = results["sotarl"]["seconds"]
    peer_name = NAMED_PEERS.get(work, "TorchRL")
    peers = [result for name, result in results.items() if name.startswith(peer_name)]
    if not peers:
        return [work, duration(ours), "", ""]
    peer = min(peers, key=lambda result: result["seconds"])
    path = peer["contender"].removeprefix("TorchRL")
    return [work, duration(ours), duration(peer["seconds"]) + path, f"{peer['seconds'] / ours:.1f}x"]


def growth_rows(work: str, small: dict, large: dict) -> list[list[str]]:
    measures = [("time", "seconds", duration), ("memory", "peak_bytes", kilobytes)]
    return [
        [f"{work}: {name}", show(small[key]), show(large[key]), f"{large[key] / small[key]:.1f}x"]
        for name, key, show in measures
        if key in small
    ]


def kilobytes(size: int) -> str:
    return f"{size / 1e3:,.0f} kB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    works = {}
    for path in parser.parse_args().files:
        works |= read(path)
    speed = [speed_row(work, works[work]) for work in WORKS if work in works]
    growth = []
    for work, results in works.items():
        if "large" in results:
            growth += growth_rows(work, results["small"], results["large"])
    print(markdown(["Work", "sotarl", "TorchRL", "Speed-up"], speed), end="\n\n")
    print(markdown(["Ten times the size", "Small", "Large", "Growth"], growth))


if __name__ == "__main__":
    main()
