"""The `sotarl` command's quick answers, and a script's `--help`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, main
from pydantic import Field

from sotarl import cli
from sotarl.cli.help import meanings
from sotarl.cli.parser import parse_command
from sotarl.common.config import OnPolicyConfig, OptimConfig
from sotarl.common.config.keys import dotted
from sotarl.common.config.validation import keys_of
from sotarl.deploy.scoring import LOGGER_KEYS
from sotarl.scripts import SCRIPTS, Script
from sotarl.settings.compose import from_dict
from sotarl.settings.presets import CONFIGS, values_in

QUICK = """
import contextlib, sys
from sotarl.cli import main
for sys.argv[1:] in [["list"], ["--help"], *([name, "--help"] for name in sys.argv[1:])]:
    with contextlib.suppress(SystemExit):
        main()
heavy = {"torch", "hydra", "gymnasium", "numpy", "matplotlib"} & set(sys.modules)
assert not heavy, heavy
"""


def config_type(name):
    return Script(name).load().config_type


def test_help_and_list_import_nothing_heavy():
    commands = ["train", "eval", "estimate", "video", "export", "collect", "report"]
    said = subprocess.check_output([sys.executable, "-c", QUICK, *commands], text=True)
    assert all(f"usage: sotarl {command}" in said for command in commands)
    assert all(re.search(rf"^{name} +\w", said, re.MULTILINE) for name in SCRIPTS)
    for preset in (ROOT / "configs/preset").glob("*/*.yaml"):
        assert f"preset={preset.parent.name}/{preset.stem} " in said
    assert re.search(r"preset=ppo/hopper +Hopper-v5\n", said) and re.search(r"\nppo_atari +Breakout", said)


def test_words_after_a_flag(monkeypatch, capsys):
    seen = []
    monkeypatch.setattr("sotarl.cli.commands.report", seen.append)
    monkeypatch.setattr(sys, "argv", ["sotarl", "report", "a", "--x", "time", "b"])
    cli.main()
    assert [folder.name for folder in seen[0].folders] == ["a", "b"]
    for arguments in (["list", "sac"], ["eval", "run", "--episode-count=3"]):
        monkeypatch.setattr(sys, "argv", ["sotarl", *arguments])
        with pytest.raises(SystemExit):
            cli.main()
        assert f"unrecognized arguments: {arguments[-1]}" in capsys.readouterr().err


def test_a_home_folder_in_a_flag(monkeypatch):
    seen = []
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setattr("sotarl.cli.commands.export", seen.append)
    monkeypatch.setattr(sys, "argv", ["sotarl", "export", "--output=~/é, [1].onnx", "--trust", "~/lr=1"])
    cli.main()
    assert (seen[0].policy, seen[0].output, seen[0].trust) == (
        "/home/me/lr=1",
        Path("/home/me/é, [1].onnx"),
        True,
    )


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_key_has_a_meaning(name):
    assert meanings(config_type(name)).keys() == keys_of(config_type(name)).keys()


def test_the_help_of_eval_names_each_key_that_it_takes(capsys):
    with pytest.raises(SystemExit):
        parse_command(["eval", "--help"])
    said = capsys.readouterr().out
    assert [key for key in LOGGER_KEYS if f"logger.{key}" not in said] == []


def test_help_gives_every_key_with_its_default(capsys):
    with pytest.raises(SystemExit, match="0"):
        main("ppo_atari", "--help")
    said = capsys.readouterr().out
    assert all(f"\n{key}=" in said for key in keys_of(config_type("ppo_atari"))) and "???" not in said
    for line in (
        "budget=full",
        "seed=${env.seed}",
        "network.hidden_sizes=[512]",
        "optim.epochs=4",
        "device=null",
    ):
        assert f"\n{line}\n" in said
    assert "optim.gamma=0.99\n    The discount.\n" in said


def test_the_nearest_class_explains_a_key():
    class OwnOptim(OptimConfig):
        gamma: float = 0.5
        lr: float = Field(description="Mine.")

    class OwnConfig(OnPolicyConfig):
        optim: OwnOptim

    found = meanings(OwnConfig)
    assert (found["optim.gamma"], found["optim.lr"]) == ("The discount.", "Mine.")


@pytest.mark.parametrize(
    "name", [name if name == "ppo_atari" else pytest.param(name, marks=pytest.mark.slow) for name in SCRIPTS]
)
def test_the_quick_reading_of_a_yaml_agrees_with_hydra(name):
    composed = dotted(from_dict(Script(name), {}))
    quick = values_in(CONFIGS / f"{name}.yaml")
    keys = composed.keys() - {"preset", "budget", "seed", "collector.frames_per_batch"}
    assert {key: quick[key] for key in keys} == {key: composed[key] for key in keys}
