"""`sotarl.train`, `sotarl.evaluate` and the run that they share."""

import gc
import json
import random
import signal
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
import torch
from helpers import assert_same_training, main, metrics, summary, untimed_metrics
from python_envs import SMOKE, Walk, make_walk

import sotarl
from sotarl import UserError, cli
from sotarl.algos.sac.sac import SAC
from sotarl.common import free_memory
from sotarl.common.process_state import collection_paused
from sotarl.common.timing import timeit


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(monkeypatch, capsys, *arguments):
    capsys.readouterr()
    monkeypatch.setattr(sys, "argv", ["sotarl", *map(str, arguments)])
    cli.main()
    return capsys.readouterr().out


def test_python_and_the_command_line_train_the_same_run():
    config = SMOKE | {"preset": "sac/pendulum", "optim.lr": 3e-3, "env": {"max_episode_steps": 20}}
    run = sotarl.train("sac", config, folder="python")
    typed = ["budget=smoke", "device=cpu", "preset=sac/pendulum", "optim.lr=3e-3", "env.max_episode_steps=20"]
    assert main("sac", *typed, "hydra.run.dir=command") == run.objective
    assert_same_training(run.folder, "command")
    assert run.metrics == metrics("python")
    assert sotarl.evaluate(run.policy)["eval/reward"] == run.objective


def test_a_run_frees_the_memory_of_those_before_it(monkeypatch):
    monkeypatch.setattr(free_memory, "SECONDS_BETWEEN_COLLECTIONS", 0)
    counts = []
    with collection_paused():
        for folder in "abc":
            sotarl.train("sac", SMOKE, env=make_walk, folder=folder)
            counts.append(sum(type(each) is SAC for each in gc.get_objects()))
    assert counts[2] == counts[1]


def process_state():
    denormals_are_kept = (torch.tensor(1e-40) * 1).item() != 0
    handlers = [signal.getsignal(kind) for kind in (signal.SIGINT, signal.SIGTERM)]
    generators = [random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()]
    timers = list(timeit.todict())
    return (
        [*sys.argv],
        handlers,
        threading.enumerate(),
        torch.get_num_threads(),
        denormals_are_kept,
        generators,
        timers,
    )


def test_it_leaves_the_process_as_it_found_it():
    with timeit("mine"):
        pass
    before = process_state()
    run = sotarl.train("ppo", SMOKE | {"threads": 2}, env=make_walk)
    sotarl.evaluate(run.policy, make_walk)
    assert process_state() == before
    assert run.folder.parent.parts[-2:] == ("outputs", "ppo") and "time/mine" not in run.metrics[0]


def test_the_callback_cannot_disturb_the_run_even_with_a_run_of_its_own():
    rows = []

    def on_log(row):
        rows.append(row)
        torch.manual_seed(len(rows))
        if len(rows) == 1:
            sotarl.train("a2c", SMOKE, env=make_walk, folder="inner")

    run = sotarl.train("ppo", SMOKE, env=make_walk, folder="watched", on_log=on_log)
    sotarl.train("ppo", SMOKE, env=make_walk, folder="alone")
    assert rows == run.metrics
    assert_same_training("watched", "alone")


def test_the_final_policy_has_what_the_last_callback_did_to_the_weights():
    agents = []

    class Reachable(SAC):
        def after_update(self, updates):
            agents[:] = [self]

    def zero_at_the_end(row):
        if row["step"] == 256:
            for weight in agents[0].actor.parameters():
                weight.detach().zero_()

    run = sotarl.train(Reachable, SMOKE, env=make_walk, on_log=zero_at_the_end)
    assert not run.policy(make_walk().reset()[0]).any()


def test_a_true_callback_finishes_the_run_and_another_call_continues_it_exactly():
    def at_192(row):
        return row["step"] >= 192

    stopped = sotarl.train("sac", SMOKE, env=make_walk, folder="split", on_log=at_192)
    assert (summary("split")["status"], summary("split")["step"]) == ("finished", 192)
    assert stopped.objective == sotarl.evaluate(stopped.policy, make_walk)["eval/reward"]
    assert sotarl.train("sac", SMOKE, env=make_walk, folder="split", on_log=at_192).metrics == stopped.metrics

    sotarl.train("sac", SMOKE, env=make_walk, folder="split")
    sotarl.train("sac", SMOKE, env=make_walk, folder="whole")
    assert_same_training("split", "whole")


def test_ctrl_c_saves_and_raises_rather_than_exit():
    def interrupt(row):
        if row["step"] == 192:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        sotarl.train("sac", SMOKE, env=make_walk, folder="split", on_log=interrupt)
    assert summary("split")["status"] == "interrupted"
    for folder in ("split", "whole"):
        sotarl.train("sac", SMOKE, env=make_walk, folder=folder)
    assert untimed_metrics("split") == untimed_metrics("whole")


def test_an_env_object_sets_the_count_and_stays_open():
    env = Walk()
    run = sotarl.train("ppo", SMOKE | {"preset": "ppo/pendulum"}, env=env)
    evaluations = sum("eval/reward" in row for row in run.metrics)
    for_verdict = 2 * run.verdict.episodes - 2  # Random play's, and the policy's beyond its last evaluation.
    assert sum(env.lengths) == run.metrics[-1]["step"] + (evaluations * 2 + for_verdict) * 10
    assert not env.closed


def test_a_run_on_a_registered_env_object_opens_on_the_command_line(monkeypatch, capsys):
    env = gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=20)
    run = sotarl.train("sac", SMOKE, env=env, folder="run")
    assert json.loads(command(monkeypatch, capsys, "eval", "run"))["eval/reward"] == run.objective
    assert "Pendulum-v1" in command(monkeypatch, capsys, "report", "run")
    main("sac", "resume=run", "collector.total_frames=300")
    assert summary("run")["step"] == 300


def test_a_run_on_an_env_with_no_name_is_scored_in_one_that_is_named(monkeypatch, capsys):
    run = sotarl.train("ppo", SMOKE, env=Walk(), folder="run")
    with pytest.raises(SystemExit):
        command(monkeypatch, capsys, "eval", "run")
    assert "env.name" in capsys.readouterr().err
    scores = json.loads(command(monkeypatch, capsys, "eval", "run", "env.name=python_envs:make_walk"))
    assert scores["eval/reward"] == run.objective


def test_a_test_env_is_what_is_scored():
    run = sotarl.train("ppo", SMOKE, env=Walk(pay=1), test_env=lambda: Walk(length=4, pay=2))
    assert (run.metrics[-1]["train/reward"], run.objective) == (10, 8)
    assert sotarl.evaluate(run.policy, Walk(length=3, pay=5), episodes=3)["eval/reward"] == 15


def test_arrays_train_and_resume_with_no_env():
    generator = np.random.default_rng(0)
    data = {
        "observations": generator.normal(size=(50, 1)),
        "actions": generator.uniform(-1, 1, (50, 1)),
        "rewards": generator.normal(size=50),
        "terminals": np.arange(50) % 10 == 9,
    }
    sotarl.train("td3_bc", SMOKE | {"optim.gradient_steps": 16}, dataset=data, folder="run")
    run = sotarl.train("td3_bc", SMOKE | {"optim.gradient_steps": 32}, dataset=data, folder="run")
    assert run.objective is None and [row["step"] for row in run.metrics] == [16, 32]
    assert sotarl.evaluate(run.policy, Walk(pay=1))["eval/reward"] == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "sca"}, "Did you mean 'sac'"),
        ({"algorithm": Walk}, "is not an algorithm"),
        ({"config": {"optim.learning_rate": 1}}, "Unknown key"),
        ({"config": ["optim.lr=1"]}, "must be a dict"),
        ({"config": {"env.name": "Pendulum-v1"}, "env": make_walk}, "both given"),
        ({"config": {"collector.env_per_collector": 4}, "env": Walk()}, "never copied"),
        ({"config": {"resume": "a"}, "folder": "b"}, "differ"),
        ({"dataset": "data.npz"}, "learns from no dataset"),
        ({"on_log": 3}, "must be a function"),
        ({"env": "CartPole-v1"}, "takes continuous or mixed actions"),
    ],
)
def test_bad_arguments_raise_and_leave_no_folder(arguments, message, tmp_path):
    with pytest.raises(UserError, match=message):
        sotarl.train(**{"algorithm": "sac"} | arguments)
    assert not list(tmp_path.glob("outputs/*/*"))


@pytest.mark.parametrize(("name", "config"), [("sac", {}), ("dt", {"optim.gradient_steps": 4})])
def test_a_batch_acts_as_each_row_would_alone(name, config):
    run = sotarl.train(name, SMOKE | config, env=make_walk)
    observations = np.random.default_rng(0).normal(size=(4, 3, 1)).astype(np.float32)
    together = [run.policy.batch(step, [1, 2, 3]) for step in observations[:2]]
    run.policy.reset([False, True, False])
    together += [run.policy.batch(list(step), [1, 2, 3]) for step in observations[2:]]
    for row in range(3):
        run.policy.reset()
        for step in range(4):
            if (row, step) == (1, 2):
                run.policy.reset()
            alone = run.policy(observations[step, row], row + 1)
            np.testing.assert_allclose(together[step][row], alone, atol=1e-6)


def test_sampling_follows_the_policys_distribution():
    policy = sotarl.train("ppo", SMOKE | {"network.log_std_init": -2, "optim.lr": 0}, env=make_walk).policy
    actions = policy.batch(np.zeros((4000, 1)), sample=True)
    assert actions.std() == pytest.approx(np.exp(-2), rel=0.1)
    assert actions.mean() == pytest.approx(policy([0]).item(), abs=0.02)
    assert policy([0]) == policy([0]) != policy([0], sample=True)


NOTEBOOK = """
import sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in open(sys.argv[1]).read().split("# %%"):
    shell.run_cell(cell, store_history=True).raise_error()
"""
CELLS = """
import gymnasium, sotarl
from torch import nn
from sotarl.algos.ppo.ppo import PPO
# %%
WIDTH = 5

class Features(nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], WIDTH)

class Damped(PPO):
    gain = 1.0

    def act(self, observation):
        return self.gain * super().act(observation)

def make_env():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda reward: -reward)
# %%
Damped.gain = 50.0
run = sotarl.train(Damped, {"budget": "smoke", "network.encoder": Features}, env=make_env, folder="run")
assert sotarl.evaluate(sotarl.load_policy("run"), make_env)["eval/reward"] == run.objective
"""


def test_a_notebooks_classes_train_and_then_open_on_the_command_line(tmp_path, monkeypatch, capsys):
    (tmp_path / "cells.txt").write_text(CELLS)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", NOTEBOOK, "cells.txt"], check=True)
    assert "sotarl.train" not in (tmp_path / "run/saved_code/notebook.py").read_text()

    with pytest.raises(SystemExit):
        command(monkeypatch, capsys, "eval", "run")
    assert "--trust" in capsys.readouterr().err
    scores = json.loads(command(monkeypatch, capsys, "eval", "run", "--trust"))
    assert scores["eval/reward"] == summary("run")["objective"] > 0
