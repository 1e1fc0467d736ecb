"""The report's numbers, against scipy and sums done by hand."""

from pathlib import Path

import numpy as np
import pytest
from report_helpers import read_csv, report, write_run
from scipy import stats

from sotarl.report.estimates import estimate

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
