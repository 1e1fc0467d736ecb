"""Arguments work as they are typed."""

from pathlib import Path

import pytest
from helpers import compose, main, refusal, shown_settings, summary, train

from sotarl.algos.dqn.dqn import DQNConfig
from sotarl.common.run.folder import read_config
from sotarl.settings.overrides import for_hydra, parse

TEXTS = [
    "é",
    "a,b",
    "a=b",
    "a[1]",
    "[a]",
    "a~",
    "a b",
    "(a)",
    "it's",
    "{a}",
    "a#b&c!",
    "1e3",
    "1_0",
    "true",
    "a\\",
]
SHORT = ["budget=smoke", "device=cpu", "collector.total_frames=8"]


def value_of(word, sweeping=False):
    override = parse(for_hydra(word, DQNConfig, (), sweeping))
    return list(override.sweep_iterator()) if override.is_sweep_override() else override.value()


@pytest.mark.parametrize(
    "key", ["replay_buffer.scratch_dir", "pretrained", "hydra.sweep.dir", "logger.exp_name"]
)
def test_text_stays_text(key):
    assert [value_of(f"{key}={text}") for text in TEXTS] == TEXTS
    assert [value_of(f"{key}={text}") for text in ("'a,b'", r"a\,b", "a/${seed}")] == [
        "a,b",
        "a,b",
        "a/${seed}",
    ]


def test_in_a_sweep_a_comma_parts_values_unless_the_path_exists():
    Path("a,b").mkdir()
    assert (
        value_of("pretrained=a,b", sweeping=True) == value_of("hydra.sweep.dir=a,b", sweeping=True) == "a,b"
    )
    assert [getattr(part, "text", part) for part in value_of("pretrained=é,c=1", sweeping=True)] == [
        "é",
        "c=1",
    ]


def test_nulls_and_new_keys(capsys):
    nulls = ["logger.backend=", "replay_buffer.scratch_dir=None", "optim.max_grad_norm=None", "preset="]
    new = [
        "logger.test_env.kwargs.file=é.xml",
        "env.kwargs.mode=None",
        "+stop.reward=5",
        "network.encoder=a.b:C",
    ]
    config = shown_settings(capsys, "dqn_cartpole", *nulls, *new)
    assert config["logger"]["backend"] is config["replay_buffer"]["scratch_dir"] is None
    assert config["optim"]["max_grad_norm"] is config["preset"] is config["env"]["kwargs"]["mode"] is None
    assert config["logger"]["test_env"] == {"kwargs": {"file": "é.xml"}}
    assert (config["stop"]["reward"], config["network"]["encoder"]) == (5, "a.b:C")


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("(4,4)", [4, 4]),
        ("((1,), (2, -3))", [[1], [2, -3]]),
        ("[None,1,'None',a/None]", [None, 1, "None", "a/None"]),
        ('{"g": 9.8, "name": "(a)", b:None}', {"g": 9.8, "name": "(a)", "b": None}),
        ("'(4,4)'", "(4,4)"),
        ("(a)", "(a)"),
        ("none", "none"),
    ],
)
def test_values_in_pythons_style(typed, value):
    assert value_of(f"env.kwargs.x={typed}") == value


def test_a_list_that_the_shell_split_and_other_words_for_null(capsys):
    lists = ["network.hidden_sizes=(64,", "32)", "env.kwargs.x=[1,", "-2]"]
    nulls = ["logger.backend=none", "buffer.scratch_dir=none", "pretrained=false", "resume=none"]
    config = shown_settings(capsys, "dqn", *lists, *nulls, "logger.exp_name=none")
    assert (config["network"]["hidden_sizes"], config["env"]["kwargs"]) == ([64, 32], {"x": [1, -2]})
    assert config["logger"]["backend"] is config["replay_buffer"]["scratch_dir"] is None
    assert config["pretrained"] is config["resume"] is None
    assert config["logger"]["exp_name"] == "none"
    assert compose("dqn", "replay_buffer.scratch_dir=false").replay_buffer.scratch_dir is None


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("checkpoint/partial/model.pt", ["hydra.run.dir=mine"]),
        ("checkpoint/1000/model.pt", ["hydra.run.dir=mine"]),
        ("multirun.yaml", ["-m", "hydra.sweep.dir=mine"]),
    ],
)
def test_a_users_file_is_not_taken_for_ours(file, words, capsys):
    path = Path("mine", file)
    path.parent.mkdir(parents=True)
    path.write_text("a: 1")
    assert "Choose a new or empty folder" in refusal(capsys, "dqn", *words)
    assert path.read_text() == "a: 1"


def test_an_awkward_folder_trains_and_resumes(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    name = "é, lr=[1] (it's)"
    main("dqn", *SHORT, f"hydra.run.dir=~/{name}")
    (tmp_path / "home" / name).rename(f"{name} ${{x}}")
    main("dqn", f"resume={name} ${{x}}", "collector.total_frames=16", "stop.patience=3")
    assert summary(f"{name} ${{x}}")["step"] == 16
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", f"{name} ${{x}}"]


def test_hydras_chdir_moves_no_relative_path():
    Path("launch_folder_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Beside-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    keys = [
        "env.name=launch_folder_envs:Beside-v0",
        "replay_buffer.scratch_dir=scratch",
        "hydra.job.chdir=true",
    ]
    main("dqn", *SHORT, *keys, "hydra.run.dir=run")
    assert summary("run")["status"] == "finished"
    assert Path("scratch").is_dir() and not Path("run/scratch").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--seed", "1"], "There is no flag --seed"),
        (["seed", "=", "1"], "'seed' sets nothing"),
        (["--config-dir", "nowhere"], "--config-dir nowhere is not a folder"),
        (["hydra.run.dir="], "hydra.run.dir is empty"),
        (["env=Pendulum-v1"], "Write env.name=Pendulum-v1"),
        (["replay_buffer.scratch_dir=true"], "Give a path"),
        (["-m", "seed=range(1000000000)"], "may have 10,000 jobs"),
        (["optim.lr="], "optim.lr=null is not allowed"),
        ([f"network.hidden_sizes={'[' * 3000}"], "20 levels"),
    ],
)
def test_mistakes(words, message, capsys):
    assert message in refusal(capsys, "dqn", *words)


def test_resuming_with_a_damaged_config(capsys):
    train("dqn", "run", *SHORT)
    file = Path("run/config.yaml")
    text = file.read_text()
    assert "leave out hydra.run.dir" in refusal(capsys, "dqn", "resume=run", "hydra.run.dir=other")
    for damaged, message in {
        "": "line 1: the file is empty",
        text[: text.index("network:")]: "is damaged",
    }.items():
        file.write_text(damaged)
        error = refusal(capsys, "dqn", "resume=run")
        assert "run/config.yaml" in error and message in error


def test_resuming_does_not_import_a_module_from_the_run_folder(capsys):
    train("dqn", "shared_run", *SHORT)
    Path("shared_run/own_envs.py").write_text("open('imported', 'w').close()\n")
    file = Path("shared_run/config.yaml")
    file.write_text(file.read_text().replace("CartPole-v1", "shared_run.own_envs:CartPole-v1"))
    assert "--trust" in refusal(capsys, "dqn", "resume=shared_run")
    assert not Path("imported").exists()
    trusted = shown_settings(capsys, "dqn", "resume=shared_run", "--trust")
    assert trusted["env"] == read_config(Path("shared_run"))["env"]
