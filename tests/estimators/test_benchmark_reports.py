"""The benchmark table and the pull-request report, on made-up timings."""

import json
import subprocess
import sys
from pathlib import Path

SUITE = Path(__file__).parents[2] / "benchmarks" / "blocks"


def results(path, *timings):
    benchmarks = [
        {"extra_info": {"work": work, "contender": contender}, "stats": {"median": microseconds / 1e6}}
        for work, contender, microseconds in timings
    ]
    path.write_text(json.dumps({"benchmarks": benchmarks}))
    return path


def output_of(script, *arguments):
    return subprocess.check_output([sys.executable, SUITE / script, *arguments], text=True)


def test_the_table_compares_with_torchrls_faster_path(tmp_path):
    work = "GAE, 1 x 512"
    timings = [("sotarl", 150), ("sotarl", 100), ("TorchRL vectorised", 900), ("TorchRL loop", 250)]
    table = output_of("table.py", results(tmp_path / "run.json", *[(work, *timing) for timing in timings]))
    assert f"| {work} | 100 µs | 250 µs loop | 2.5x |" in table.splitlines()


def test_the_report_lists_only_changes_of_over_five_percent(tmp_path):
    head_times = {"slower": 106, "faster": 94, "steady": 104}
    base = results(tmp_path / "base.json", *[(work, "sotarl", 100) for work in [*head_times, "gone"]])
    head = results(tmp_path / "head.json", *[(work, "sotarl", time) for work, time in head_times.items()])
    report = output_of("compare.py", "--base", base, "--head", head)
    assert "| slower | 100 µs | 106 µs | +6% | worse |" in report
    assert "| faster | 100 µs | 94 µs | -6% | better |" in report
    assert "steady" not in report
    assert "one side only: gone" in report
