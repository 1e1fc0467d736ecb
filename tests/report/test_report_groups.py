"""Which runs go together, what they are called, and which of them count."""

from pathlib import Path

import pytest
from report_helpers import read_csv, report, write_run

from sotarl import UserError

pytestmark = pytest.mark.usefixtures("tables_only")


def scores(*columns, options=()):
    report("runs", *options)
    return [tuple(row[name] for name in columns) for row in read_csv(Path("report/scores.csv"))]


def write_runs(*settings):
    for seed, each in enumerate(settings):
        algorithm = each.pop("algorithm", "sac")
        write_run(Path(f"runs/{seed}"), settings={"seed": seed} | each, algorithm=algorithm)


def test_incidental_keys_do_not_split_a_group():
    incidental = {"env.seed": 4, "resume": "x", "logger.backend": "csv", "checkpoint.interval": 5}
    write_runs({"device": "cuda:0"}, {"device": "cuda:1", "replay_buffer.scratch_dir": "x"} | incidental)
    config = Path("runs/0/config.yaml")
    config.write_text(config.read_text().replace("0.001", "1e-3"))
    assert scores("Group", "Seeds") == [("sac", "2")]


def test_hardware_and_scoring_keys_split_groups_unless_ignored():
    write_runs({}, {"device": "cuda"}, {"logger.test_epsilon": 0.05})
    assert len(scores("Group")) == 3
    assert scores("Seeds", options=["--ignore", "device", "--ignore", "logger"]) == [("3",)]
    with pytest.raises(UserError, match="Did you mean 'device'"):
        report("runs", "--ignore", "devise")


def test_labels_name_only_what_tells_groups_apart():
    write_runs(
        {"optim.batch_size": 128},
        {"optim.batch_size": 64},
        {"algorithm": "ppo", "preset": "ppo/pendulum", "optim.lr": 1.0},
        {"algorithm": "ppo", "optim.lr": 2.0},
        {"algorithm": "dqn_atari", "loss.double": True},
        {"env.name": "walker", "env.task": "run", "optim.batch_size": 64},
    )
    assert scores("Task", "Group") == [
        ("Pendulum-v1", "dqn"),
        ("Pendulum-v1", "ppo (no preset)"),
        ("Pendulum-v1", "ppo/pendulum"),
        ("Pendulum-v1", "sac batch_size=64"),
        ("Pendulum-v1", "sac batch_size=128"),
        ("walker run", "sac batch_size=64"),
    ]


def test_labels_stay_short_and_distinct_when_many_keys_differ_or_values_round_alike():
    write_runs(*({f"loss.key{n}": 1 for n in range(8) if n != odd} for odd in range(8)))
    for n in (1, 2):
        write_run(Path(f"runs/td3-{n}"), settings={"optim.lr": 0.0012345 + n * 1e-9}, algorithm="td3")
    labels, settings = zip(*scores("Group", "Settings"), strict=True)
    assert len(set(labels)) == len(set(settings)) == 10
    assert max(label.count("=") for label in labels) == 3
    assert all(", ..." in label for label in labels if label.startswith("sac"))


def test_offline_runs_are_told_apart_by_dataset_and_may_have_no_score(capsys):
    offline = {"collector.total_frames": None, "optim.gradient_steps": 200}
    write_run(Path("runs/0"), settings=offline | {"replay_buffer.dataset": "/data/a.hdf5"})
    write_run(Path("runs/1"), [None], offline | {"replay_buffer.dataset": "b.hdf5", "env.name": None})
    assert scores("Task", "Updates", "Mean") == [
        ("b.hdf5", "100", ""),
        ("Pendulum-v1 (a.hdf5)", "200", "1.0"),
    ]
    assert "sac on b.hdf5 logs no eval/reward" in capsys.readouterr().err


def test_only_finished_runs_with_a_finite_last_value_count(capsys):
    write_run(Path("runs/0"), [1, 2])
    write_run(Path("runs/0/abandoned-x"), [50], {"seed": 7})
    write_run(Path("runs/1"), [60], {"seed": 1}, status="failed", error="diverged")
    write_run(Path("runs/2"), [70], {"seed": 2}, status="running")
    write_run(Path("runs/3"), [80, float("nan")], {"seed": 3})
    Path("runs/4").mkdir()
    Path("runs/4/summary.json").write_text('{"format_version": 1, "status": "failed", "error": "bad key"}')
    assert scores("Mean", "Left out") == [("2.0", "1 failed, 1 running, 1 unscored")]
    printed = capsys.readouterr()
    assert "diverged" in printed.out and "bad key" in printed.out
    assert "runs/3 ends with no finite eval/reward" in printed.err


def test_a_repeated_seed_counts_once_with_a_warning(capsys):
    write_run(Path("runs/monday"), [1])
    write_run(Path("runs/tuesday"), [2])
    assert scores("Seeds", "Mean", "Left out") == [("1", "2.0", "1 repeated")]
    assert "runs/monday repeats seed 0" in capsys.readouterr().err


def test_a_run_reached_twice_is_read_once():
    write_run(Path("runs/0"))
    Path("runs/loop").symlink_to(Path("runs").resolve())
    report("runs", "runs/0")
    assert len(read_csv(Path("report/runs.csv"))) == 1


def test_a_half_written_last_line_is_skipped_quietly_and_other_damage_is_shown(capsys):
    write_runs({}, {}, {}, {})
    for seed, tail in enumerate(['{"step": 300, "eval/rew', '{"step": 3\0\0\n']):
        with Path(f"runs/{seed}/metrics.jsonl").open("a") as file:
            file.write(tail)
    Path("runs/2/summary.json").write_text("{")
    Path("runs/3/config.yaml").unlink()
    assert scores("Seeds", "Mean") == [("2", "1.0")]
    (warning,) = capsys.readouterr().err.splitlines()
    assert "runs/1/metrics.jsonl" in warning and "line 3" in warning
    errors = [row["Error"] for row in read_csv(Path("report/runs.csv")) if row["Status"] == "damaged"]
    assert [error.split()[0] for error in errors] == ["summary.json", "config.yaml:"]


def test_bad_input_is_refused_before_anything_is_written():
    write_run(Path("runs/0"))
    write_run(Path("newer/0"), format_version=99)
    Path("mine").mkdir()
    Path("mine/scores.csv").write_text("mine")
    for words, message in [
        (["missing"], "not a folder"),
        (["mine"], "no run in mine"),
        (["newer"], "format version 99"),
        (["runs", "--metric", "eval/rewards"], "Did you mean 'eval/reward'"),
        (["runs", "--out", "mine"], "would be replaced"),
        (["runs", "--out", "mine/scores.csv"], "Cannot write"),
    ]:
        with pytest.raises(UserError, match=message):
            report(*words)
    assert not Path("report").exists() and Path("mine/scores.csv").read_text() == "mine"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_published_figures_match_by_preset_or_by_task_and_algorithm(encoding, capsys):
    write_runs({"preset": "sac/pendulum"}, {"algorithm": "td3"}, {"algorithm": "ppo"})
    text = "sac/pendulum: 4,747 ± 345\r\nPendulum-v1:\r\n  td3: 1.50\r\n  td4: 2\r\n"
    Path("published.yaml").write_bytes(text.encode(encoding))
    assert scores("Published", options=["--published", "published.yaml"]) == [
        ("",),
        ("4,747 ± 345",),
        ("1.50",),
    ]
    assert "match no group: Pendulum-v1: td4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("preset,score\nsac,1", "not a YAML mapping"),
        ("a: 1\na: 2", "line 2: a is given twice"),
        ("a: [1, 2]", "line 1: a needs one text"),
        ("a:", "line 1: a has no figure"),
        ("a: Zoo: 1", "Quote a text"),
    ],
)
def test_an_unclear_published_file_is_refused(text, message):
    Path("published.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        report("runs", "--published", "published.yaml")


def test_runs_of_a_changed_script_are_pooled_only_on_purpose(capsys):
    write_run(Path("runs/old"), settings={"seed": 0})
    write_run(Path("runs/a"), settings={"seed": 1}, script_hash="a" * 64)
    assert scores("Group", "Seeds") == [("sac", "2")]
    assert capsys.readouterr().err == ""

    write_run(Path("runs/b"), settings={"seed": 2}, script_hash="b" * 64)
    labels = ["sac script=aaaaaaaa", "sac script=bbbbbbbb", "sac script=unknown"]
    assert scores("Group", "Seeds") == [(label, "1") for label in labels]
    assert "The script of sac changed" in capsys.readouterr().err
    assert scores("Group", "Seeds", options=["--ignore", "script_hash"]) == [("sac", "3")]
    assert capsys.readouterr().err == ""


def test_a_comment_in_a_users_script_does_not_split_its_runs():
    for seed, (text, code) in enumerate([("a", "x"), ("b", "x"), ("c", "y")]):
        stored = {"variant": "my.py:Mine", "script_hash": text, "identity": {"code": {"my.py:Mine": code}}}
        write_run(Path(f"runs/{seed}"), settings={"seed": seed}, **stored)
    assert scores("Seeds") == [("2",), ("1",)]


@pytest.mark.parametrize("part", ["teacher_code", "teacher_in_main", "teacher_weights"])
def test_runs_with_another_teacher_of_the_same_name_are_not_pooled(part):
    for seed, digest in enumerate("aab"):
        write_run(Path(f"runs/{seed}"), settings={"seed": seed}, identity={"code": {}, part: {"x": digest}})
    assert sorted(scores("Seeds")) == [("1",), ("2",)]


def test_a_changed_script_is_named_even_where_the_settings_differ_too():
    write_run(Path("runs/a"), settings={"optim.lr": 1}, script_hash="a")
    write_run(Path("runs/b"), settings={"optim.lr": 2}, script_hash="a+b")
    assert scores("Group") == [("sac lr=1, script=a",), ("sac lr=2, script=a+b",)]


def test_an_old_run_joins_a_new_one_whose_new_keys_are_at_their_defaults():
    new_keys = {"network.layer_norm": False, "network.encoder": "auto", "logger.test_sample": False}
    write_run(Path("runs/old"), settings={"seed": 0, "loss.weights": [1, 2], "env.library": "gym"})
    same = {"loss.weights": [1.0, 2.0], "env.library": "gymnasium"} | new_keys
    write_run(Path("runs/new"), settings={"seed": 1} | same, at_default=list(new_keys))
    write_run(Path("runs/norm"), settings=same | {"network.layer_norm": True}, at_default=list(new_keys)[1:])
    assert scores("Group", "Seeds") == [("sac layer_norm=false", "2"), ("sac layer_norm=true", "1")]


def test_a_default_does_not_replace_a_null_that_an_old_run_chose():
    write_run(Path("runs/old"))
    with Path("runs/old/config.yaml").open("a") as file:
        file.write("clip: null\n")
    write_run(Path("runs/new"), settings={"seed": 1, "clip": 5}, at_default=["clip"])
    assert scores("Group") == [("sac clip=5",), ("sac clip=null",)]


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ({"stop.reward": 5}, "sac stop.reward=5"),
        ({"pretrained": "teacher"}, "sac pretrained=teacher"),
        ({"logger.test_env": {"kwargs": {"g": 5}}}, "sac test_env.kwargs.g=5"),
        ({"logger.test_sample": True}, "sac test_sample=true"),
        ({"logger.num_test_envs": 0}, "sac evaluation=training env"),
        ({"logger.num_test_episodes": 0}, "sac evaluation=off"),
        ({"env.library": "python"}, "sac library=python"),
        ({"logger.info_keys": ["distance"], "logger.num_test_envs": 3}, None),
    ],
)
def test_keys_that_change_learning_or_scoring_split_groups(settings, label):
    write_runs({}, dict(settings))
    labels = [name for (name,) in scores("Group")]
    assert label in labels if label else labels == ["sac"]
    assert len(scores("Group", options=[f"--ignore={key}" for key in settings])) == 1


def test_runs_with_no_evaluation_report_their_training_return(capsys):
    write_run(Path("runs/0"), [None, None], row={"train/reward": 7})
    assert scores("Mean") == [("7.0",)]
    printed = capsys.readouterr()
    assert "Final train/reward" in printed.out and "No run was evaluated" in printed.err

    write_run(Path("runs/1"), algorithm="td3")
    assert scores("Group", "Mean") == [("sac", ""), ("td3", "1.0")]


def test_tasks_algorithms_and_groups_can_be_renamed():
    write_run(Path("runs/0"), settings={"replay_buffer.dataset": "a"}, variant="my.py:Mine")
    for lr in (1, 2):
        write_run(Path(f"runs/lr{lr}"), settings={"optim.lr": lr})
    Path("published.yaml").write_text("Pendulum-v1: {sac: 5}")
    names = [("Pendulum-v1", "Swing"), ("my.py:Mine", "Ours"), ("sac", "SAC"), ("sac lr=2", "Fast")]
    options = ["--published", "published.yaml", *(word for pair in names for word in ("--rename", *pair))]
    assert scores("Task", "Group", "Published", options=options) == [
        ("Swing", "Fast", "5"),
        ("Swing", "SAC lr=1", "5"),
        ("Swing (a)", "Ours", ""),
    ]
    with pytest.raises(UserError, match="Did you mean 'Pendulum-v1'"):
        report("runs", "--rename", "Pendulum", "Swing")
    with pytest.raises(UserError, match="would call 2 groups 'sac lr=2'"):
        report("runs", "--rename", "sac lr=1", "sac lr=2")


def test_a_config_that_expands_without_end_is_a_damaged_run():
    write_runs({}, {}, {})
    lines = ["a0: &a0 [1]", *(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]" for n in range(1, 12))]
    Path("runs/1/config.yaml").write_text("\n".join(lines))
    Path("runs/2/config.yaml").write_text("a: " + "[" * 3000 + "]" * 3000)
    assert scores("Seeds") == [("1",)]
    assert [row["Status"] for row in read_csv(Path("report/runs.csv"))] == ["finished", "damaged", "damaged"]
