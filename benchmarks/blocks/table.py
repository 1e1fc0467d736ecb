"""Prints the speed table from the suite's JSON files. A later file replaces the work that it repeats."""

import argparse
from pathlib import Path

from results import duration, markdown, read

# Work: the least speed-up over the faster of TorchRL's paths, or over the one named.
TARGETS: dict[str, tuple[int | None, str]] = {
    "GAE, 32 x 512": (15, "TorchRL vectorised"),
    "GAE, 1 x 512": (3, "TorchRL"),
    "GAE, 1 x 2,048": (3, "TorchRL"),
    "GAE, 4096 x 32": (3, "TorchRL"),
    "GAE, 1 x 100,000": (3, "TorchRL"),
    "TD(1), 32 x 512": (3, "TorchRL"),
    "TD(λ), 32 x 512": (3, "TorchRL"),
    "Uniform sample": (3, "TorchRL"),
    "Extend by one row": (3, "TorchRL"),
    "Extend by one row, as a dict of arrays": (None, "TorchRL"),
    "Prioritised sample and update": (2, "TorchRL"),
    "Slice sample, 8 x 32": (2, "TorchRL"),
    "Memory-mapped sample": (2, "TorchRL"),
}
MODE = "eager"  # the suite compiles nothing, on either side


def speed_row(work: str, results: dict[str, dict]) -> list[str]:
    target, peer_name = TARGETS[work]
    ours = results["sotarl"]["seconds"]
    peers = [result for name, result in results.items() if name.startswith(peer_name)]
    if not peers:
        return [work, MODE, duration(ours), "not run" if target else "", "", f"{target}x" if target else ""]
    peer = min(peers, key=lambda result: result["seconds"])
    ratio = peer["seconds"] / ours
    path = peer["contender"].removeprefix("TorchRL")
    verdict = _verdict(f"{target}x", ratio >= target) if target else ""
    return [work, MODE, duration(ours), duration(peer["seconds"]) + path, f"{ratio:.1f}x", verdict]


def growth_rows(work: str, small: dict, large: dict) -> list[list[str]]:
    measures = [("time", "seconds", duration, 15 if "peak_bytes" in small else 2)]
    if "peak_bytes" in small:
        measures.append(("memory", "peak_bytes", lambda size: f"{size / 1e3:,.0f} kB", 11))
    rows = []
    for name, key, show, limit in measures:
        ratio = large[key] / small[key]
        verdict = _verdict(f"within {limit}x", ratio <= limit)
        rows.append([f"{work}: {name}", MODE, show(small[key]), show(large[key]), f"{ratio:.1f}x", verdict])
    return rows


def _verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    works = {work: results for path in parser.parse_args().files for work, results in read(path).items()}
    speed = [speed_row(work, works[work]) for work in TARGETS if work in works]
    growth = [
        row for work, results in works.items() if "large" in results for row in growth_rows(work, **results)
    ]
    print(markdown(["Work", "Mode", "sotarl", "TorchRL", "Speed-up", "Target"], speed), end="\n\n")
    print(markdown(["Ten times the size", "Mode", "Small", "Large", "Growth", "Target"], growth))


if __name__ == "__main__":
    main()
