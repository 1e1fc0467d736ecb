"""Runs with no env, which `sotarl estimate` has scored."""

import json
from pathlib import Path

import pytest
from report_helpers import read_csv, report, write_run

OFFLINE = {"env.name": None, "collector.total_frames": None, "replay_buffer.dataset": "/data/logs.csv"}
ESTIMATE = {"format_version": 1, "step": 200, "spread": 2.0, "data_return": -7.0, "warning": None}
ESTIMATE |= {"gamma": 0.99, "horizon": 200, "dataset": "/data/held out.csv", "dataset_checksum": "9-0"}

pytestmark = pytest.mark.usefixtures("tables_only")


def estimated_run(seed, value, rewards=(None, None), **changes):
    folder = write_run(Path("runs", str(seed)), rewards, OFFLINE | {"seed": seed}, algorithm="bc")
    (folder / "estimate.json").write_text(json.dumps(ESTIMATE | {"estimated_return": value} | changes))


def test_estimates_have_columns_of_their_own(capsys):
    estimated_run(0, 10)
    estimated_run(1, 20, spread=4.0, warning="The policy acts far from the data.")
    report("runs")
    (row,) = read_csv(Path("report/scores.csv"))
    assert (row["Seeds"], row["Mean"], row["Left out"]) == ("2", "", "")
    assert (row["Estimated return"], row["Estimate's spread"], row["Data's return"]) == (
        "15.0",
        "3.0",
        "-7.0",
    )
    assert row["Estimated on"] == "held out.csv, discount 0.99; 1 with a warning"
    said = capsys.readouterr()
    assert "No env measured it" in said.out and "acts far from the data" in said.err
    assert "logs no eval/reward" not in said.err


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"step": 100}, "is of the earlier policy at step 100"),
        ({"gamma": 0.9}, "was estimated on other data or settings"),
        ({"data_return": "x"}, "estimate.json is damaged"),
    ],
)
def test_an_estimate_that_does_not_belong_is_left_out(changes, warning, capsys):
    estimated_run(0, 10)
    estimated_run(1, 20)
    estimated_run(2, 1000, **changes)
    report("runs")
    (row,) = read_csv(Path("report/scores.csv"))
    assert (row["Estimated return"], row["Left out"]) == ("15.0", "1 unscored")
    assert warning in capsys.readouterr().err


def test_a_measured_return_needs_no_estimate():
    estimated_run(0, 10, rewards=(1.0, 2.0))
    report("runs")
    (row,) = read_csv(Path("report/scores.csv"))
    assert row["Mean"] == "2.0" and "Estimated return" not in row
