"""Policy files, `sotarl eval`, and a user's own copy of a script."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import forked, metrics, script_path, summary, train

import sotarl
from sotarl import cli
from sotarl.deploy.scoring import score_policy


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has a copy of its policy at step 128."""
    folder = tmp_path_factory.mktemp("run")
    far_from_zero = ["env.name=tiny_envs:Steady-v0", "env.kwargs={centre:1000,spread:1}"]
    keys = [*far_from_zero, "env.normalize_observation=true", "optim.utd_ratio=0.0625"]
    train("sac", folder, *keys, "collector.total_frames=128")
    early = (folder / "policy.pt").read_bytes()
    train("sac", folder, *keys)
    (folder / "early_policy.pt").write_bytes(early)
    return folder


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["sotarl", *map(str, arguments)])
    cli.main()


def test_each_policy_carries_a_frozen_normaliser(run):
    """Every evaluation scores 5, and the latest of a tie is the best."""
    program = (
        "import json, sys, sotarl; policies = map(sotarl.load_policy, sys.argv[1:]);"
        "print(json.dumps([[p([x, x]).item() for x in (999, 1001, 5000, 999)] for p in policies]))"
    )
    files = [run / "early_policy.pt", run / "best_policy.pt", run / "policy.pt"]
    output = subprocess.run([sys.executable, "-c", program, *files], capture_output=True, check=True).stdout

    for file, frames, (low, high, _, low_again) in zip(
        files, (128, 256, 256), json.loads(output), strict=True
    ):
        weights = torch.load(file, weights_only=True)["weights"]
        assert weights["normalizer.states.count"] == frames
        np.testing.assert_allclose(weights["normalizer.states.mean"], 1000, atol=0.5)
        assert low == low_again != high and abs(low) < 0.99
        assert low == sotarl.load_policy(file)([999, 999]).item()


def test_eval_imports_a_policys_env_only_when_told_to(run, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        command(monkeypatch, "eval", run)
    assert "add --trust" in capsys.readouterr().err
    for consent in ("--trust", "env.name=tiny_envs:Steady-v0"):
        command(monkeypatch, "eval", run, "--episodes", 3, consent, "env.max_episode_steps=7")
        result = json.loads(capsys.readouterr().out)
        assert (result["episodes"], result["eval/reward"]) == (3, 7)


@pytest.mark.parametrize(
    ("override", "message"), [("optim.lr=1", "cannot use"), ("env.kwargs.bound=2", "spaces of .* differ")]
)
def test_eval_refuses_what_the_policy_cannot_do(run, override, message):
    with pytest.raises(sotarl.UserError, match=message):
        score_policy(run, [override], None, True)


def test_an_observation_of_the_wrong_shape(run):
    with pytest.raises(sotarl.UserError, match=r"shape \(3,\), but its space says \(2,\)"):
        sotarl.load_policy(run)(np.zeros(3))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_files_that_are_not_whole_policies_are_refused(run, tmp_path):
    file = tmp_path / "policy.pt"
    whole = (run / "policy.pt").read_bytes()
    with pytest.raises(sotarl.UserError, match="does not exist"):
        sotarl.load_policy(tmp_path)
    weight = whole.index(torch.load(run / "policy.pt")["weights"]["actor.layers.1.weight"].numpy().tobytes())
    for content in (b"", whole[:-100], whole[:weight] + b"oops" + whole[weight + 4 :]):
        file.write_bytes(content)
        with pytest.raises(sotarl.UserError, match="is damaged"):
            sotarl.load_policy(file)
    torch.save({"format_version": 1, "weights": Payload(tmp_path / "ran")}, file)
    with pytest.raises(sotarl.UserError, match="not written by sotarl"):
        sotarl.load_policy(file)
    assert not (tmp_path / "ran").exists()


def run_as_main(*arguments):
    sys.argv = list(arguments)
    runpy.run_path(arguments[0], run_name="__main__")


def test_an_edited_copy_of_a_script_trains_resumes_and_loads(tmp_path, monkeypatch):
    source = script_path("sac").read_text()
    source = source.replace("    learn_alpha: bool", "    penalty: float = 0.0\n    learn_alpha: bool")
    source = source.replace(
        'return loss, {"actor_loss": loss,',
        "penalty = self.cfg.loss.penalty * action.square().mean()\n"
        '        return loss + penalty, {"penalty": penalty, "actor_loss": loss,',
    )
    (tmp_path / "my_sac.py").write_text(source)
    first = ["budget=smoke", "env.name=Pendulum-v1", "loss.penalty=2", "hydra.run.dir=run"]
    monkeypatch.chdir(tmp_path)
    for arguments in ([*first, "optim.utd_ratio=0.0625"], ["resume=run", "collector.total_frames=300"]):
        # In another process, as a class that this one has defined would be found without its script.
        process = forked(run_as_main, "my_sac.py", *arguments)
        process.join()
        assert process.exitcode == 0

    run = tmp_path / "run"
    assert metrics(run)[-1]["step"] == 300 and metrics(run)[-1]["train/penalty"] > 0
    with pytest.raises(sotarl.UserError, match=r"trained by my_sac\.py"):
        sotarl.load_policy(run)
    assert score_policy(run, [], tmp_path / "my_sac.py", False)["eval/reward"] == summary(run)["objective"]
