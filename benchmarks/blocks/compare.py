"""Reports which of sotarl's timings improved or worsened by over 5% between two versions."""

import argparse
from pathlib import Path

from results import duration, markdown, read

THRESHOLD = 0.05


def best_times(paths: list[Path]) -> dict[str, float]:
    times: dict[str, float] = {}
    for path in paths:
        for work, results in read(path).items():
            for contender, result in results.items():
                if not contender.startswith("TorchRL"):
                    name = work if contender == "sotarl" else f"{work} ({contender})"
                    times[name] = min(result["seconds"], times.get(name, result["seconds"]))
    return times


def report(base: dict[str, float], head: dict[str, float]) -> str:
    changes = {name: head[name] / base[name] - 1 for name in head if name in base}
    rows = [
        [
            name,
            duration(base[name]),
            duration(head[name]),
            f"{change:+.0%}",
            "worse" if change > 0 else "better",
        ]
        for name, change in sorted(changes.items(), key=lambda entry: -entry[1])
        if abs(change) > THRESHOLD
    ]
    parts = [f"{len(rows)} of {len(changes)} timings changed by over {THRESHOLD:.0%}."]
    if rows:
        parts.append(markdown(["Work", "Base", "Pull request", "Time", "Verdict"], rows))
    if unmatched := sorted(base.keys() ^ head.keys()):
        parts.append(f"Measured on one side only: {'; '.join(unmatched)}.")
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", nargs="+", type=Path, required=True)
    parser.add_argument("--head", nargs="+", type=Path, required=True)
    arguments = parser.parse_args()
    print(report(best_times(arguments.base), best_times(arguments.head)))


if __name__ == "__main__":
    main()
