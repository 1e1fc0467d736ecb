"""Programs written against a release keep working: its keys, its presets, and copies of its scripts."""

import inspect
import json

import pytest
from helpers import TESTS, assert_same_training, budget, compose, open_loop, small_task, summary

from sotarl.algos.sac.sac import SAC
from sotarl.common.config.validation import validate
from sotarl.jobs import run_job
from sotarl.scripts import SCRIPTS, Script, import_script
from sotarl.settings.compose import from_overrides

STORED = TESTS / "stored/1"


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


@pytest.mark.parametrize("script", stored("defaults"))
def test_every_released_key_keeps_its_default(script):
    config = compose(script, "budget=full", "device=null").model_dump(mode="json")
    for key, default in stored("defaults")[script].items():
        section, _, item = key.partition(".")
        assert (config[section][item] if item else config[section]) == default, key


def test_every_released_preset_is_still_there():
    assert all((TESTS.parent / f"configs/preset/{name}.yaml").is_file() for name in stored("presets"))


def released_copy(name):
    module = import_script(next(TESTS.glob(f"stored/1-more/*/saved_code/{name}.py")))
    return Script.of(getattr(module, SCRIPTS[name].class_name), name)


@pytest.mark.parametrize("name", ["sac", "ppo", "mappo", "pqn", "rainbow", "flashsac", "fql", "mrq"])
def test_a_released_copy_knows_every_key_of_todays_defaults(name):
    """So a new key needs its default in its config class, and not in the YAML."""
    assert from_overrides(released_copy(name), [])["optim"]["lr"] > 0


@pytest.mark.parametrize("name", ["tqc", "rlpd", "xqc", "rebrac"])
def test_a_released_copy_that_overrides_its_parents_methods_trains_as_our_script_does(name, tmp_path):
    config = compose(name, *small_task(name), budget(name, 136), "logger.num_test_episodes=0").model_dump()
    scripts = {"ours": Script(name), "copy": released_copy(name)}
    for folder, script in scripts.items():
        (tmp_path / folder).mkdir()
        run_job(script, validate(script.config_type, config), tmp_path / folder)
    assert summary(tmp_path / "copy")["variant"]
    assert_same_training(tmp_path / "ours", tmp_path / "copy")


def test_sac_calls_each_method_that_a_copy_of_its_variants_may_override(monkeypatch):
    methods = [name for name, value in vars(SAC).items() if inspect.isfunction(value)]
    called = set()
    for name in ["default_target_entropy", *methods]:

        def spy(*arguments, name=name, method=getattr(SAC, name)):  # noqa: B008
            called.add(name)
            return method(*arguments)

        monkeypatch.setattr(SAC, name, spy)
    with open_loop("sac", *small_task("sac")) as loop:
        while not loop.updates:
            loop.iterate()
    assert called >= {
        *methods,
        "default_target_entropy",
        "trained_policy",
        "entropy_for_alpha",
        "backup_alpha",
    }


def test_a_copy_that_lacks_a_newer_key_still_takes_the_preset(tmp_path, capsys):
    source = inspect.getsource(inspect.getmodule(Script("dreamer_v3").load()))
    older = "".join(line for line in source.splitlines(keepends=True) if "reward_coeff: " not in line)
    (tmp_path / "older_dreamer.py").write_text(older)
    script = Script.of(import_script(tmp_path / "older_dreamer.py").DreamerV3, "dreamer_v3")
    loss = from_overrides(script, ["preset=dreamer_v3/small"])["loss"]
    assert loss["reconstruction_coeff"] == 200 and "reward_coeff" not in loss
    assert "has no key loss.reward_coeff" in capsys.readouterr().out
