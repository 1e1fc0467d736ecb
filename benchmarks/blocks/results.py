"""Reads pytest-benchmark's JSON files, and formats Markdown."""

import json
from pathlib import Path


def read(path: Path) -> dict[str, dict[str, dict]]:
    """work -> contender -> the pass with the lowest median, as its `seconds` and extra information."""
    works: dict[str, dict[str, dict]] = {}
    for benchmark in json.loads(path.read_text())["benchmarks"]:
        result = {**benchmark["extra_info"], "seconds": benchmark["stats"]["median"]}
        contenders = works.setdefault(result["work"], {})
        best = contenders.get(result["contender"], result)
        contenders[result["contender"]] = min(best, result, key=lambda entry: entry["seconds"])
    return works


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
