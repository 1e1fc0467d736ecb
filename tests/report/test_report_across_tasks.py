"""Which runs a comparison across tasks counts, and what it says about the rest."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text
from report_helpers import read_csv, report, write_run

from sotarl.common.errors import UserError
from sotarl.common.storage.files import write_json
from sotarl.report import aggregates, figures
from sotarl.suites import SAVED_FILE, Task, to_save

# Their scale is 0 to 1,000.
A, B, C = "cheetah-run", "walker-walk", "finger-spin"


def write_method(method, scores, root="runs", settings=(), **more):
    """`scores` has the final return of each seed, by task."""
    for task, finals in scores.items():
        for seed, final in enumerate(finals):
            own = {"env.name": task, "seed": seed} | dict(settings)
            write_run(Path(root, method, task, str(seed)), [0, final], own, algorithm=method, **more)


def table(name, key="Method"):
    return {row[key]: row for row in read_csv(Path(f"report/{name}.csv"))}


def test_each_task_has_the_same_weight_whatever_its_number_of_seeds():
    few, many = np.array([0.1, 0.4]), np.array([0.2, 0.5, 0.7, 0.9, 1.3, 2.0])
    uneven = aggregates.aggregates([few, many])
    even = aggregates.aggregates([few.repeat(3), many])
    assert [each.value for each in uneven.values()] == pytest.approx([each.value for each in even.values()])
    assert aggregates.profile([few, many], np.array([0.3])).value == pytest.approx((1 / 2 + 5 / 6) / 2)
    assert aggregates.improvement([few, many], [many, few]).value == pytest.approx(0.5)


def test_one_seed_on_each_task_gives_no_interval(tables_only):
    write_method("sac", {A: [200], B: [400]})
    report("runs")
    assert (table("aggregate")["sac"]["Mean"], table("aggregate")["sac"]["Mean low"]) == ("0.3", "")
    assert not Path("report/improvement.md").exists() and not Path("report/warnings.md").exists()


def test_failed_missing_and_shorter_runs_are_named(tables_only, capsys):
    write_method("sac", {A: [100, 200, 300], B: [400, 500, 600], C: [900, 900, 900]})
    write_method("td3", {A: [100, 300], B: [500, 700]})
    write_run(Path("runs/failed"), [0], {"env.name": A, "seed": 2}, algorithm="td3", status="failed")
    write_run(
        Path("runs/short"), [600], {"env.name": B, "seed": 2}, algorithm="td3", stopped_by="stop.reward"
    )
    (write_run(Path("runs/refused"), status="failed") / "config.yaml").unlink()
    report("runs")

    notes = [row["Notes"] for row in table("tasks", "Task").values()]
    assert notes == ["td3: 2 of 3 seeds (1 failed)", "td3: no run", "td3: 1 shorter run (100 of 200 frames)"]
    rows = table("aggregate")
    assert [(row["Tasks"], row["Runs"], float(row["Mean"])) for row in rows.values()] == [
        ("2", "5", 0.4),
        ("2", "6", 0.35),
    ]
    assert rows["td3"]["Missing or shorter runs"] == f"{A}, {B}"
    for text in (capsys.readouterr().err, Path("report/warnings.md").read_text()):
        assert f"td3 has 2 of 3 seeds (1 failed) on {A}; no run on {C}; 1 shorter run" in text
        assert f"leave out {C}, where not every method" in text and "numbers of seeds differ" in text
        assert "in no group: runs/refused." in text


def test_a_method_on_one_task_does_not_shrink_the_others_aggregates(tables_only, capsys):
    write_method("sac", {A: [100], B: [300]})
    write_method("td3", {A: [900]})
    report("runs")
    assert list(table("aggregate")) == ["sac"] and table("tasks", "Task")[A]["td3"] == "900.0"
    assert "aggregates leave out td3" in capsys.readouterr().err


def test_a_task_with_no_reference_scores_is_in_the_table_but_not_the_aggregates(tables_only, capsys):
    write_method("sac", {A: [100], B: [300], "Mine-v0": [7]})
    report("runs")
    assert table("aggregate")["sac"]["Mean"] == "0.2" and table("tasks", "Task")["Mine-v0"]["sac"] == "7.0"
    assert "leave out Mine-v0, with no reference scores" in capsys.readouterr().err


def test_without_reference_scores_the_runs_give_the_scale(tables_only, capsys):
    write_method("sac", {"X": [10, 20], "Y": [-4, -2], "Z": [1]})
    write_method("td3", {"X": [30, 50], "Y": [-2, 0], "Z": [1]})
    report("runs")
    assert float(table("aggregate")["sac"]["Mean"]) == (0 + 0.25 + 0 + 0.5) / 4
    printed = capsys.readouterr()
    assert "Min-max normalised" in printed.out and "0 is the lowest run" in printed.err
    assert "leave out Z, where all runs have one score" in printed.err


def test_a_sweeps_own_suite_scales_every_method_unless_another_is_given(tables_only, capsys):
    write_method("sac", {A: [100], "X": [5]}, "mine")
    write_method("td3", {A: [200], "X": [10]}, "other")
    tasks = {A: Task(low=0, high=200), "X": Task(low=0, high=10), "Y": Task()}
    Path("mine/sweep.json").write_text(json.dumps({}))
    write_json(Path("mine", SAVED_FILE), to_save(tasks, Path("mine")))
    report("mine/sac", "other")
    assert {name: row["Mean"] for name, row in table("aggregate").items()} == {"td3": "1.0", "sac": "0.5"}
    assert "The report has no run on these tasks of the suite: Y." in capsys.readouterr().err

    Path("new.yaml").write_text("tasks: {X: [0, 20]}")
    report("mine", "other", "--suite", "new.yaml")
    assert [row["High"] for row in table("normalised", "Task").values()] == ["200.0", "20.0"]


@pytest.mark.parametrize(
    ("task", "key", "value", "is_named"),
    [
        ("Pendulum-v1", "env.kwargs", {"g": 2}, True),
        ("Pendulum-v1", "env.kwargs", {}, False),
        ("Pendulum-v1", "env.wrappers", ["mine:HalfReward"], True),
        ("Pendulum-v1", "env.wrappers", [], False),
        ("Pendulum-v1", "env.max_episode_steps", 50, True),
        ("Pendulum-v1", "logger.max_test_steps", 50, True),
        ("Pendulum-v1", "logger.test_env", {"name": "Hopper-v5"}, True),
        ("Pendulum-v1", "env.frame_skip", 4, True),
        ("ALE/Pong-v5", "env.frame_skip", 4, False),
        ("ALE/Pong-v5", "env.frame_skip", 1, True),
    ],
)
def test_an_env_that_its_reference_scores_may_not_fit_is_named(
    task, key, value, is_named, tables_only, capsys
):
    write_method("sac", {task: [0]}, settings={key: value})
    write_method("sac", {A: [100]})
    report("runs")
    assert (f"sac ran {task} with {key}" in capsys.readouterr().err) == is_named


def test_with_own_reference_scores_only_methods_that_differ_in_their_env_are_named(tables_only, capsys):
    Path("mine.yaml").write_text("tasks: {Pendulum-v1: [-300, 0], X: [0, 1]}")
    write_method("sac", {"Pendulum-v1": [0], "X": [1]}, settings={"env.max_episode_steps": 50})
    write_method("td3", {"Pendulum-v1": [0]}, settings={"env.max_episode_steps": 50})
    write_method("td3", {"X": [1]})
    report("runs", "--suite", "mine.yaml")
    said = capsys.readouterr().err
    assert "sac ran X with env.max_episode_steps=50. Other methods" in said and "ran Pendulum" not in said


def test_a_method_keeps_its_column_beside_anothers_interval(tables_only):
    write_method("sac", {A: [100, 100], B: [300]})
    write_method("td3", {A: [900, 900], B: [300]})
    report("runs", "--rename", "td3", "sac low")
    row = table("tasks", "Task")[A]
    assert (row["sac low"], row["sac low (method)"]) == ("100.0", "900.0")


def test_a_control_task_in_two_keys_finds_its_scale(tables_only):
    for task in ("walk", "run"):
        write_run(Path("runs", task), [500], {"env.name": "walker", "env.task": task})
    report("runs")
    assert table("aggregate")["sac"]["IQM"] == "0.5"


def test_a_label_is_one_method_on_every_task_and_other_settings_are_named(tables_only, capsys):
    write_method("sac", {A: [100]}, "runs/1", {"preset": "sac/small", "optim.lr": 1})
    write_method("sac", {B: [300]}, "runs/2", {"preset": "sac/small", "optim.lr": 2})
    write_method("sac", {A: [900]}, "runs/3")
    report("runs")
    assert list(table("aggregate")) == ["sac/small"]
    assert "differs from task to task in optim.lr" in capsys.readouterr().err


def test_tasks_with_other_budgets_are_drawn_against_a_share_of_each(tables_only):
    write_run(Path("runs/0"), [0, 400], {"env.name": A}, steps=[50, 100])
    write_run(Path("runs/1"), [200, 800], {"env.name": B}, steps=[500, 1000])
    report("runs")
    points = [list(row.values())[1:3] for row in read_csv(Path("report/efficiency.csv"))]
    assert points == [["0.5", "0.1"], ["1.0", "0.6"]]


def test_each_metric_has_its_own_files_which_the_next_report_removes(drawn, capsys):
    write_method("sac", {A: [100], B: [300]}, row={"eval/success": 0.75, "eval/cost": 9})
    report("runs", "--metric", "eval/reward", "--metric", "eval/success", "--metric", "eval/cost")
    assert (table("aggregate")["sac"]["Mean"], table("aggregate-eval-success")["sac"]["Mean"]) == (
        "0.2",
        "0.75",
    )
    assert table("tasks-eval-cost", "Task")[A]["sac"] == "9.0" and "curves-eval-cost" in drawn
    assert "eval/cost has no scale" in capsys.readouterr().err and "aggregate-eval-cost" not in drawn
    report("runs/sac/" + A)
    assert [*Path("report").glob("*eval*"), *Path("report").glob("aggregate*")] == []


def test_a_file_of_the_users_is_never_replaced(tables_only):
    write_method("sac", {A: [100], B: [300]})
    report("runs/sac/" + A)
    Path("report/tasks.md").write_text("mine")
    with pytest.raises(UserError, match=r"tasks\.md is not from a report"):
        report("runs")
    assert Path("report/tasks.md").read_text() == "mine" and Path("report/scores.md").exists()


def test_methods_names_stay_text_and_inside_the_figures(drawn):
    names = {"sac": r"=a_b|$\oops{$", "td3": "_" + "SoftActorCriticWithResets" * 4, "dqn": "Settings"}
    for method in names:
        write_method(method, {A: [100, 200], B: [300, 400]})
    report("runs", *(word for old, new in names.items() for word in ("--rename", old, new)))
    assert f"'{names['sac']} low" in table("tasks", "Task")[A]
    assert r"| =a\_b\|\$\\oops{\$ |" in Path("report/tasks.md").read_text().splitlines()[0]
    for name in ("tasks", "aggregate", "improvement"):
        latex = Path(f"report/{name}.tex").read_text()
        assert r"=a\_b\textbar{}\$\textbackslash{}oops\{\$" in latex and "Settings" in latex
    for name in ("aggregate", "profiles", "improvement", "efficiency"):
        figure = drawn[name]
        figures.lay_out(figure)
        figure.draw_without_rendering()
        assert names["sac"] in {text.get_text() for text in figure.findobj(Text)}
        box = figure.get_tightbbox()
        assert figure.bbox_inches.contains(*box.min) and figure.bbox_inches.contains(*box.max)
