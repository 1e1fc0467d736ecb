"""Programs written against a release keep working: its names, its keys, and copies of its scripts."""

import json
import pkgutil
import runpy
import sys

import pytest
from helpers import TESTS, compose, metrics, small_task, summary
from signatures import accepts

import sotarl

STORED = TESTS / "stored/1"


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


def test_every_released_name_takes_the_calls_that_it_took():
    broken = []
    for name, members in stored("api").items():
        owner = pkgutil.resolve_name(name)
        for member, parameters in members.items():
            if member and not hasattr(owner, member):
                broken.append(f"{name}.{member} is gone")
            elif parameters and not accepts(getattr(owner, member) if member else owner, parameters):
                broken.append(f"{name}.{member} takes other arguments")
    assert broken == []


@pytest.mark.parametrize("script", stored("defaults"))
def test_every_released_key_keeps_its_default(script):
    config = compose(script, "budget=full", "device=null").model_dump(mode="json")
    for key, default in stored("defaults")[script].items():
        section, _, item = key.partition(".")
        assert (config[section][item] if item else config[section]) == default, key


def test_every_released_preset_is_still_there():
    assert all((TESTS.parent / f"configs/preset/{name}.yaml").is_file() for name in stored("presets"))


@pytest.mark.parametrize("script", ["sac", "ppo", "iql_offline", "dreamer", "crossq", "dt"])
def test_a_copy_of_a_released_script_trains_resumes_and_loads(script, tmp_path, monkeypatch):
    copy = tmp_path / f"my_{script}.py"
    source = (STORED / f"scripts/{script}.py").read_text()
    copy.write_text(source.replace("sotarl.algos.dreamer.world_model", "world_model") + "# A copy.\n")
    monkeypatch.syspath_prepend(STORED / "scripts")
    folder = tmp_path / "run"
    budget = "optim.gradient_steps" if script in ("iql_offline", "dt") else "collector.total_frames"
    first = ["budget=smoke", "device=cpu", *small_task(script), f"hydra.run.dir={folder}"]
    for arguments in (first, [f"resume={folder}", f"{budget}=384"]):
        monkeypatch.setattr(sys, "argv", [str(copy), *arguments])
        runpy.run_path(str(copy), run_name="__main__")

    assert summary(folder)["status"] == "finished" and summary(folder)["variant"].startswith(copy.name)
    assert metrics(folder)[-1]["step"] == 384 and metrics(folder)[-1]["train/updates"] > 0
    assert abs(sotarl.load_policy(folder, copy)([1.0, 0.0, 0.0]).item()) <= 2
