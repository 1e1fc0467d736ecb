"""The report's numbers, against scipy and sums done by hand."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from report_helpers import read_csv, report, write_run
from scipy import stats

from sotarl.common.errors import number
from sotarl.report.estimates import estimate
from sotarl.report.metrics import read_metrics

STATISTICS = {"mean": np.mean, "iqm": lambda values, axis: stats.trim_mean(values, 0.25, axis=axis)}


def test_scores_and_intervals_match_scipy(tables_only):
    scores = np.random.default_rng(1).lognormal(size=14) * 100
    for seed, score in enumerate(scores.tolist()):
        write_run(Path(f"runs/{seed}"), [9999.0, score], {"seed": seed})
    report("runs")
    (row,) = read_csv(Path("report/scores.csv"))
    assert (row["Seeds"], row["Frames"]) == ("14", "200")
    for column, function in zip(("Mean", "IQM"), STATISTICS.values(), strict=True):
        low, high = stats.bootstrap(
            (scores,), function, method="percentile", n_resamples=50_000, rng=5
        ).confidence_interval
        assert float(row[column]) == pytest.approx(function(scores, axis=0))
        assert float(row[f"{column} low"]) == pytest.approx(low, abs=0.03 * (high - low))
        assert float(row[f"{column} high"]) == pytest.approx(high, abs=0.03 * (high - low))


@pytest.mark.parametrize("statistic", STATISTICS)
def test_a_curve_is_estimated_like_each_of_its_points_in_any_order_of_seeds(statistic):
    values = np.random.default_rng(0).normal(size=(9, 3))
    by_point = [estimate(column[::-1], statistic) for column in values.T]
    np.testing.assert_allclose(np.transpose(estimate(values, statistic)), by_point)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_one_seed_has_no_interval_and_equal_seeds_have_an_empty_one(statistic):
    assert estimate([3.0], statistic) == (3.0, None, None)
    assert estimate([500.0] * 7, statistic) == (500.0, 500.0, 500.0)


def test_curves_are_interpolated_but_never_extrapolated(drawn):
    write_run(Path("runs/0"), [0, 20, 40], {"seed": 0}, steps=[100, 300, 500])
    write_run(Path("runs/1"), [100, 200], {"seed": 1}, steps=[200, 400])
    write_run(Path("runs/2"), [-5], {"seed": 2}, status="failed")
    report("runs")
    (axes,) = drawn["curves"].axes
    mean, failed = axes.lines
    assert mean.get_xydata().tolist() == [[200, 55], [300, 85], [400, 115]]
    assert failed.get_xydata().tolist() == [[100, -5]]
    band = axes.collections[0].get_paths()[0].vertices
    assert {tuple(corner) for corner in band if corner[0] == 400} == {(400, 30), (400, 200)}


def test_curves_of_another_metric_against_time_with_the_iqm(drawn):
    for seed, value in enumerate([1, 2, 4, 100]):
        write_run(Path(f"runs/{seed}"), settings={"seed": seed}, row={"eval/normalized_score": value})
    report("runs", "--x", "time", "--statistic", "iqm", "--metric", "eval/normalized_score")
    assert drawn["curves"].axes[0].lines[0].get_xydata().tolist() == [[4, 3], [8, 3]]


def test_cpu_time_is_an_axis_in_minutes_and_not_a_timer(drawn, capsys):
    write_run(Path("runs/0"), [7], row={"time/cpu": 90})
    write_run(Path("runs/1"), [9], {"optim.lr": 1})
    report("runs", "--x", "cpu")
    assert [line.get_xydata().tolist() for line in drawn["curves"].axes[0].lines] == [[[1.5, 7]]]
    assert "cpu" not in read_metrics(Path("runs/0/metrics.jsonl"), []).seconds
    assert "Runs that do not log time/cpu" in "".join(capsys.readouterr())


def test_seeds_that_share_no_stretch_of_the_axis_are_drawn_alone(drawn):
    write_run(Path("runs/0"), [1], {"seed": 0}, steps=[100])
    write_run(Path("runs/1"), [3], {"seed": 1}, steps=[200])
    report("runs")
    assert [line.get_xydata().tolist() for line in drawn["curves"].axes[0].lines] == [[[100, 1]], [[200, 3]]]


def test_a_timer_inside_another_is_not_counted_twice(drawn):
    write_run(Path("runs/0"), row={"time/update/actor": 1.5, "time/planning": 0.5})
    write_run(Path("runs/1"), [0] * 9, {"seed": 1}, status="interrupted")
    report("runs")
    (row,) = read_csv(Path("report/time.csv"))
    assert {name: float(cell) for name, cell in list(row.items())[2:] if cell} == {
        **{"Total": 8, "collect": 2, "update": 4, "other": 2},
        **{"of which planning": 1, "of which update/actor": 3},
    }
    assert sum(bar.get_width() for bar in drawn["time"].axes[0].patches) == 8


def test_success_rates_have_their_own_column_and_interval(tables_only, capsys):
    write_run(Path("plain/0"))
    report("plain")
    assert "Success" not in read_csv(Path("report/scores.csv"))[0]
    for seed, rate in enumerate([0.92, 0.96, 1.0]):
        write_run(Path(f"runs/{seed}"), settings={"seed": seed}, row={"eval/success": rate})
    report("runs")
    (row,) = read_csv(Path("report/scores.csv"))
    assert [float(row[f"Success{end}"]) for end in ("", " low", " high")] == pytest.approx([0.96, 0.92, 1])
    assert "0.960 [0.920, 1.00]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("metric", "name"),
    [("eval/success", "Evaluation success rate"), ("train/goal_distance", "Training goal distance")],
)
def test_success_and_info_keys_can_be_the_metric(metric, name, drawn):
    write_run(Path("runs/0"), row={metric: 0.25})
    report("runs", "--metric", metric)
    (axes,) = drawn["curves"].axes
    assert axes.get_ylabel() == name
    assert axes.lines[0].get_ydata().tolist() == [0.25, 0.25]
    assert read_csv(Path("report/scores.csv"))[0]["Mean"] == "0.25"


def test_rows_with_the_same_step_are_merged(drawn):
    rows = [
        {"step": 100, "eval/reward": 1, "time/eval": 1},
        {"step": 100, "train/reward": 5, "time/update": 2, "time/elapsed": 3},
        {"step": 200, "eval/reward": 9, "time/update": 2, "time/elapsed": 5},
        {"step": 200, "eval/reward": 2, "time/eval": 1},
        {"step": 200, "time/update": 1, "time/elapsed": 7},
    ]
    folder = write_run(Path("runs/0"))
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    report("runs", "--x", "time")
    assert drawn["curves"].axes[0].lines[0].get_xydata().tolist() == [[3, 1], [7, 2]]
    (times,) = read_csv(Path("report/time.csv"))
    assert (times["Total"], times["update"], times["eval"]) == ("7.0", "5.0", "2.0")


def test_a_seed_that_stopped_early_counts_and_keeps_its_final_value(drawn):
    write_run(Path("runs/0"), [0, 10], {"seed": 0}, stopped_by="stop.reward")
    write_run(Path("runs/1"), [0, 2, 4, 6], {"seed": 1})
    report("runs")
    (row,) = read_csv(Path("report/scores.csv"))
    assert (row["Mean"], row["Frames"], row["Stopped early"]) == ("8.0", "400", "1 by stop.reward at 200")
    assert drawn["curves"].axes[0].lines[0].get_ydata().tolist() == [0, 6, 7, 8]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
        lambda text: text.replace(b"\n", b"\n\0\0\0", 1) + b"\0\0\n\0",
        lambda text: text.rstrip(),
    ],
    ids=["BOM and CRLF", "blank lines", "NULs", "no last newline"],
)
def test_the_bytes_around_the_rows_change_nothing(change, tables_only, capsys):
    path = write_run(Path("runs/0"), range(300)) / "metrics.jsonl"
    report("runs")
    before = capsys.readouterr()
    path.write_bytes(change(path.read_bytes()))
    report("runs")
    assert capsys.readouterr() == before


def test_a_long_log_is_not_held_in_memory_and_damage_costs_only_its_line():
    path = write_run(Path("runs/0"), range(20_000)) / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    lines[700:704] = ["[1]\n", '{"step": null}\n', '{"step": 1}, {"step": 2}\n', '{"step"\n']
    path.write_text("".join(lines))
    tracemalloc.start()
    metrics = read_metrics(path, ["eval/reward"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 150 * len(lines)  # A row as a dict takes over 300.
    assert metrics.series["eval/reward"].values.tolist() == [*range(700), *range(704, 20_000)]
    assert (metrics.first_damaged_line, metrics.seconds["collect"]) == (701, 19_996)


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.96, "0.960"), (-12.345, "-12.3"), (99.96, "100"), (4747.2, "4,747"), (0.0, "0"), (7, "7")],
)
def test_a_number_has_three_significant_digits(value, text):
    assert number(value) == text
