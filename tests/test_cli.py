"""The `sotarl` command's quick answers, a script's `--help`, and TorchRL's spellings."""

import re
import subprocess
import sys

import hydra
import pytest
import yaml
from helpers import ROOT, compose
from omegaconf import OmegaConf

from sotarl import UserError, cli
from sotarl.cli.help import ROW, defaults_of, describe, meanings
from sotarl.common.config.spellings import SPELLINGS, VALUES
from sotarl.common.config.validation import flatten, keys_of
from sotarl.scripts import SCRIPTS, Script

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


def every_key():
    return {key for name in SCRIPTS for key in keys_of(config_type(name))}


def test_help_and_list_import_nothing_heavy():
    commands = ["train", "eval", "video", "export", "collect", "report"]
    said = subprocess.check_output([sys.executable, "-c", QUICK, *commands], text=True)
    assert all(f"usage: sotarl {command}" in said for command in commands)
    assert all(re.search(rf"^{name} +\w", said, re.MULTILINE) for name in SCRIPTS)
    for preset in (ROOT / "configs/preset").glob("*/*.yaml"):
        assert f"preset={preset.parent.name}/{preset.stem} " in said
    assert re.search(r"preset=ppo/hopper +Hopper-v5\n", said) and re.search(r"\nppo_atari +Breakout", said)


def test_words_after_a_flag(monkeypatch, capsys):
    seen = []
    monkeypatch.setattr(cli.report, "run", seen.append)
    monkeypatch.setattr(sys, "argv", ["sotarl", "report", "a", "--x", "time", "b"])
    cli.main()
    assert [folder.name for folder in seen[0].folders] == ["a", "b"]
    for arguments in (["list", "sac"], ["eval", "run", "--episode-count=3"]):
        monkeypatch.setattr(sys, "argv", ["sotarl", *arguments])
        with pytest.raises(SystemExit):
            cli.main()
        assert f"unrecognized arguments: {arguments[-1]}" in capsys.readouterr().err


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_key_has_a_meaning_and_a_default(name):
    kind = config_type(name)
    assert keys_of(kind).keys() - meanings(name, kind).keys() == set()
    said = describe(name, kind)
    assert all(f"{key}=" in said for key in keys_of(kind)) and "???" not in said


@pytest.mark.parametrize(
    "name",
    [name if name == "ppo_atari" else pytest.param(name, marks=pytest.mark.slow) for name in SCRIPTS],
)
def test_the_defaults_are_those_that_hydra_composes(name):
    with hydra.initialize_config_module("sotarl.configs", version_base="1.3"):
        composed = flatten(OmegaConf.to_container(hydra.compose(name)))
    shown = defaults_of(name, config_type(name))
    assert {key: yaml.safe_load(shown[key]) for key in composed} == composed


def test_the_nearest_readme_explains_a_key():
    ppo, cql = (meanings(name, config_type(name)) for name in ("ppo", "cql_offline"))
    assert "minibatch" in ppo["optim.batch_size"] and "minibatch" not in cql["optim.batch_size"]
    assert "temperature" in cql["loss.alpha_init"]


def test_the_shared_tables_explain_only_real_keys_and_each_once():
    rows = ROW.findall((ROOT / "configs/README.md").read_text())
    explained = [key for keys, _ in rows for key in re.findall(r"`(.+?)`", keys)]
    assert len(explained) == len(set(explained)) and set(explained) <= every_key()


@pytest.mark.parametrize(
    ("name", "typed", "message"),
    [
        ("ppo", "loss.ppo_epochs=3", "Did you mean 'optim.epochs'"),
        ("dqn", "+buffer.buffer_size=9", "Did you mean 'replay_buffer.size'"),
        ("iql_offline", "loss.tau=0.005", "'optim.target_update_polyak', which takes 1 - tau"),
        ("sac", "loss.ppo_epochs=3", r"^Unknown key 'loss.ppo_epochs'\.(?!.*optim.epochs)"),
    ],
)
def test_torchrls_spelling_is_answered_with_ours(name, typed, message):
    with pytest.raises(UserError, match=message):
        compose(name, typed)


def test_the_docs_show_every_spelling():
    assert VALUES.keys() <= SPELLINGS.keys() <= every_key()
    rows = []
    for ours, theirs in SPELLINGS.items():
        value = f": {VALUES[ours]}" if ours in VALUES else ""
        rows.append(f"| `{'`, `'.join(theirs)}` | `{ours}`{value} |\n")
    assert "|---|---|\n" + "".join(rows) in (ROOT / "docs/configuration.md").read_text()
