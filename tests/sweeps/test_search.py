"""Optuna's sweeper, and the choice of plugins."""

import importlib.util
import shlex
from pathlib import Path

import pytest
from helpers import assert_same_training, compose, main, summary
from omegaconf import OmegaConf

from sotarl.common.run.folder import read_config
from sotarl.settings.presets import CONFIGS
from sotarl.sweeps.index import Index
from sotarl.sweeps.results import report_winner

SMALL = ["budget=smoke", "device=cpu", "hydra.sweep.dir=sweep"]


@pytest.mark.slow
def test_the_winner_is_a_command_that_repeats_it(capsys):
    fixed = ["optim.gamma=0.9", "network.hidden_sizes=[8, 8]", 'logger.exp_name="it\'s $5, a;b"']
    main("dqn", "search=dqn", "hydra.sweeper.n_trials=2", *SMALL, *fixed)
    command = Path("sweep/best_command.txt").read_text()
    assert capsys.readouterr().out.endswith(command)
    assert "optim.gamma" not in OmegaConf.load("sweep/optimization_results.yaml").best_params

    objective = main("dqn", *shlex.split(command)[2:], "hydra.run.dir=again")
    best = max(["sweep/0", "sweep/1"], key=lambda job: summary(job)["objective"])
    assert objective == summary(best)["objective"]
    assert_same_training(best, "again")
    assert read_config(Path("again"))["logger"]["exp_name"] == "it's $5, a;b"

    main("dqn", "search=dqn", "hydra.sweeper.n_trials=2", *SMALL, *fixed)
    assert capsys.readouterr().out.count("is finished") == 2


@pytest.mark.parametrize(("direction", "winner"), [("maximize", "high"), ("minimize", "low")])
def test_the_direction_decides(direction, winner, tmp_path):
    scores = {"low": -3.0, "middle": 0.0, "none": None, "high": 2.0}
    jobs = {name: {"objective": x, "command": name, "error": None, "number": 0} for name, x in scores.items()}
    report_winner(tmp_path, jobs, direction)
    assert (tmp_path / "best_command.txt").read_text() == f"{winner}\n"


@pytest.mark.slow
def test_a_diverged_trial_is_recorded_and_the_study_goes_on(capsys):
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=random", "hydra.sweeper.n_jobs=1"]
    main("dqn", "-m", *search, "hydra.sweeper.n_trials=4", "optim.lr=1e30,1e-3", *SMALL)
    reports = {read_config(Path("sweep", job))["optim"]["lr"]: summary(Path("sweep", job)) for job in "01"}
    assert (reports[1e30]["status"], reports[1e-3]["status"]) == ("failed", "finished")
    assert "optim.lr=0.001" in Path("sweep/best_command.txt").read_text()
    assert "1 of 2 jobs failed" in capsys.readouterr().out and len(Index(Path("sweep")).read()) == 2


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_the_ends_of_each_search_space_are_valid(name):
    from hydra_plugins.hydra_optuna_sweeper._impl import create_params_from_overrides

    ranges = OmegaConf.load(CONFIGS / f"search/{name}.yaml").hydra.sweeper.params
    spaces, fixed = create_params_from_overrides([f"{key}={value}" for key, value in ranges.items()])
    assert not fixed
    for end in (0, -1):
        values = {key: (getattr(x, "choices", None) or (x.low, x.high))[end] for key, x in spaces.items()}
        cfg = compose(name, "budget=full", *(f"{key}={value}" for key, value in values.items()))
        assert cfg.optim.lr == values["optim.lr"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search=dqm"], "Did you mean 'dqn'?"),
        (["search=ppo"], "loss.clip_epsilon"),
        (["hydra/launcher=submitit_slurm"], "Add -m"),
        (["-m", "hydra/launcher=submitit_slurm"], 'Could not detect "srun"'),
        (["search=dqn", "hydra.sweeper.n_trials=1", "optim.gamma=7"], "No trial has a return"),
    ],
)
def test_a_mistake_is_named(arguments, message, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match="1"):
        main("dqn", *arguments, *SMALL)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("choice", "extra"),
    [
        ("search=dqn", "optuna"),
        ("hydra/sweeper=optuna", "optuna"),
        ("hydra/launcher=submitit_slurm", "slurm"),
    ],
)
def test_a_missing_extra_is_named(choice, extra, monkeypatch, capsys):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if "hydra_plugins" in x else find(x))
    with pytest.raises(SystemExit, match="1"):
        main("dqn", "-m", choice)
    assert f"pip install '.[{extra}]'" in capsys.readouterr().err
