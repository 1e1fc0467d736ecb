"""Every script, as a user starts it."""

import math
import runpy
import sys

import pytest
from helpers import (
    ALGORITHMS,
    ROOT,
    compose,
    is_offline,
    metrics,
    run_script,
    script_path,
    slow_except,
    summary,
)

from sotarl.scripts import SCRIPTS
from sotarl.settings.presets import hint_at_preset, presets, root_for_preset


@pytest.mark.parametrize("name", SCRIPTS)
def test_smoke_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [f"{name}.py", "budget=smoke"])
    runpy.run_path(str(script_path(name)), run_name="__main__")

    assert [path.name for path in tmp_path.iterdir()] == ["outputs"]
    (folder,) = (tmp_path / "outputs" / name).iterdir()
    files = {"config.yaml", "metrics.jsonl", "summary.json", "policy.pt", "best_policy.pt", "checkpoint"}
    assert {path.name for path in folder.iterdir()} - {".lock"} == {*files, "saved_code"}
    rows = metrics(folder)
    assert all(math.isfinite(value) for row in rows for value in row.values())
    timers = ["update", "eval", "speed", *["collect"] * (not is_offline(name))]
    assert {f"time/{timer}" for timer in timers} <= set().union(*rows)
    needs_data = is_offline(name) or name in ("online_dt", "gail")
    assert ("makes its own example" in capsys.readouterr().out) == needs_data
    assert rows[-1]["train/updates"] > 0
    report = summary(folder)
    assert (report["status"], report["algorithm"], report["variant"]) == ("finished", name, None)
    assert report["objective"] == rows[-1]["eval/reward"]
    readme = (ROOT / "sota-implementations" / SCRIPTS[name].folder / "README.md").read_text()
    common = {"train/updates", "train/reward", "train/episode_length", "train/explained_variance"}
    common |= {key for key in rows[-1] if key.endswith("grad_norm")}  # docs/does-not-learn.md has these.
    assert [
        key for key in rows[-1] if key.startswith("train/") and key not in common and key not in readme
    ] == []


@pytest.mark.parametrize("name", slow_except(["sac"], SCRIPTS))
def test_smoke_run_in_a_process_of_its_own(name, tmp_path):
    result = run_script(name, "budget=smoke", "hydra.run.dir=.", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert summary(tmp_path)["status"] == "finished"


def test_the_table_lists_every_script_and_config():
    files = ROOT.glob("sota-implementations/*/*.py")
    scripts = {path.stem for path in files if 'if __name__ == "__main__":' in path.read_text()}
    assert scripts == set(SCRIPTS) == {path.stem for path in ROOT.glob("configs/*.yaml")}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_presets_are_valid_and_yield_to_the_smoke_budget(name):
    assert presets(name)
    for preset in presets(name):
        assert compose(name, f"preset={preset}", "budget=full").total_steps >= 5_000
        assert compose(name, f"preset={preset}").total_steps == 256


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_preset_is_hinted_at_and_means_the_same_with_each_script(name, capsys):
    for preset, env in presets(name).items():
        hint_at_preset(name, {"preset": None, "budget": "full", "env": {"name": env or "Own-v0"}})
        is_hinted = f"preset={preset} is tuned for {env or 'any task'}" in capsys.readouterr().out
        assert is_hinted == (preset != "ppo/robot")  # That recipe needs hundreds of envs.
        assert root_for_preset(name, preset) == SCRIPTS[name].module
    assert root_for_preset(name, "mine") == name
