"""docs/reports.md, followed from the variant to the paper's files."""

from pathlib import Path

import pytest
import test_docs
from report_helpers import read_csv

from sotarl.suites import read_suite


@pytest.mark.slow
def test_the_page_leads_to_a_table_and_a_figure(monkeypatch):
    run = test_docs.run

    def run_fewer(words):
        if "suite=mujoco" in words:
            words = [word for word in words if not word.startswith("seed=")]
            words += ["seed=0,1", "env.name=Hopper-v5,InvertedPendulum-v5"]
            words += ["logger.max_test_steps=10000"]  # A report warns of the smoke budget's cut episodes.
        run(words)

    monkeypatch.setattr(test_docs, "run", run_fewer)
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.syspath_prepend(Path.cwd())
    test_docs.follow("reports.md")
    rows = read_csv(Path("report/aggregate.csv"))
    assert {(row["Method"], row["Runs"]) for row in rows} == {("SAC", "4"), ("SAC with resets", "4")}
    assert "Task & SAC & SAC with resets" in Path("report/tasks.tex").read_text()
    assert Path("report/aggregate.pdf").is_file() and not Path("report/warnings.md").exists()
    assert len(read_suite("mine.yaml").tasks) == 2
