"""What a user of `sotarl.train` may do that could give a wrong number, or lose work, with no error."""

import importlib
import json
import shutil
import sys
import types

import gymnasium
import pytest
import torch
from helpers import assert_same_training, checkpoint, summary
from python_envs import SMOKE, Walk, make_walk
from test_python_api import command, in_empty_folder  # noqa: F401

import sotarl
from sotarl import UserError
from sotarl.algos.sac.sac import SAC

SHORT = SMOKE | {
    "collector.total_frames": 40,
    "collector.init_random_frames": 30,
    "collector.frames_per_batch": 1,
    "collector.env_per_collector": 1,
    "logger.log_iter": 10,
    "logger.eval_iter": 20,
}


class Reporting(Walk):
    """The last info is `info` in the episodes with these numbers, and empty in the others."""

    def __init__(self, info, episodes=range(1000)):
        super().__init__()
        self.info = info
        self.episodes = episodes
        self.ended = 0

    def step(self, action):
        *outcome, truncated, _ = super().step(action)
        self.ended += truncated
        return *outcome, truncated, self.info if self.ended in self.episodes else {}


def test_an_env_that_reports_only_its_successes_has_the_right_rate():
    def train(frames, successes):
        config = SHORT | {"collector.total_frames": frames, "logger.log_iter": 20}
        env = Reporting({"is_success": True}, successes)
        return sotarl.train("sac", config, env=env, test_env=Reporting({}), folder="run").metrics

    train(20, [2])
    rates = [(row["train/success"], row["eval/success"]) for row in train(40, [])]
    assert rates == [(0.5, 0), (0, 0)]


@pytest.mark.parametrize("key", ["entropy", "reward", "reward_std"])
def test_an_info_key_never_replaces_a_metric(key):
    with pytest.raises(UserError, match=rf"info\['{key}'\] would be logged in place of"):
        sotarl.train("sac", SHORT | {"logger.info_keys": [key]}, env=Reporting({key: 777}))


def test_env_objects_with_other_arguments_are_told_apart(monkeypatch, capsys):
    env = Walk(pay=1)
    for seed in (0, 1, 0):
        sotarl.train("sac", SHORT | {"seed": seed}, env=env, folder=f"runs/{seed}")
    assert "has changed" not in capsys.readouterr().out
    with pytest.raises(UserError, match=r"Walk\.pay was 1 and is now 100"):
        sotarl.train("sac", SHORT, env=Walk(pay=100), folder="runs/0")

    sotarl.train("sac", SHORT | {"seed": 2}, env=lambda: Walk(pay=100), folder="runs/2")
    monkeypatch.setattr(sys, "argv", ["sotarl", "report", "runs", "--ignore", "evaluation"])
    sotarl.cli.main()
    printed = capsys.readouterr()
    assert "pay=1 " in printed.out and "pay=100 " in printed.out
    assert "pay=1 on Walk pools 2 runs whose env was given from Python" in printed.err


def test_pretrained_passes_on_a_typed_time_limit_but_not_an_earlier_envs_own():
    def length_after(source):
        config = SHORT | {"pretrained": source, "logger.num_test_episodes": 1}
        return sotarl.train("sac", config, env=gymnasium.make("Pendulum-v1")).metrics[-1][
            "eval/episode_length"
        ]

    sotarl.train("sac", SHORT, env=gymnasium.make("Pendulum-v1", max_episode_steps=5), folder="own")
    sotarl.train(
        "sac", SHORT | {"env.max_episode_steps": 5}, env=gymnasium.make("Pendulum-v1"), folder="typed"
    )
    assert (length_after("own"), length_after("typed")) == (200, 5)


def test_a_fine_tuned_run_continues_after_its_source_has_moved():
    sotarl.train("sac", SHORT | {"optim.gamma": 0.5}, env=make_walk, folder="source")
    config = SHORT | {"pretrained": "source"}
    longer = config | {"collector.total_frames": 50}
    sotarl.train("sac", config, env=make_walk, folder="split")
    sotarl.train("sac", longer, env=make_walk, folder="whole")
    shutil.move("source", "moved")
    sotarl.train("sac", longer, env=make_walk, folder="split")
    assert_same_training("split", "whole")


class WithTorchOptim(SAC):
    def build_networks(self):
        super().build_networks()
        self.optimizer = torch.optim.Adam(self.actor.parameters(), self.cfg.optim.lr)

    def update_actor(self, batch):
        loss, metrics = self.actor_loss(batch)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return metrics


def test_a_torch_optimiser_names_the_keys_that_it_ignores_and_is_pretrained(capsys):
    sotarl.train(WithTorchOptim, SHORT | {"optim.cosine_lr": True}, env=make_walk, folder="first")
    assert "ignores optim.cosine_lr." in capsys.readouterr().out
    sotarl.train(
        WithTorchOptim, SHORT | {"pretrained": "first", "optim.lr": 0.5}, env=make_walk, folder="next"
    )
    assert "ignores" not in capsys.readouterr().out
    loop = checkpoint("next")["loop"]
    (optimizer,) = loop["torch_optimizers"].values()
    assert optimizer["state"][0]["step"] == 2 * loop["updates"] > 0
    assert optimizer["param_groups"][0]["lr"] == 0.5


def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        sotarl.train("sac", SHORT, env=make_walk, folder="split", on_log=lambda row: 0 / (row["step"] - 30))
    assert (summary("split")["status"], checkpoint("split")["progress"]["saved"]) == ("failed", 30)
    for folder in ("split", "whole"):
        sotarl.train("sac", SHORT, env=make_walk, folder=folder)
    assert_same_training("split", "whole")


def test_a_counting_callback_sees_each_step_once_and_its_run_stays_stopped():
    def train(frames):
        seen = []

        def third_call(row):
            seen.append(row["step"])
            return len(seen) == 3

        config = SHORT | {"collector.total_frames": frames}
        return seen, sotarl.train("sac", config, env=make_walk, folder="run", on_log=third_call).metrics

    seen, rows = train(40)
    assert seen == [row["step"] for row in rows] == [10, 20, 30]
    assert rows[-1]["time/speed"] > 0 and {"train/reward", "eval/reward"} <= rows[-1].keys()
    assert train(40) == ([], rows)
    assert train(50)[0] == [40, 50]


@pytest.mark.parametrize(("length", "notices"), [(7, 0), (10_000, 1)])
def test_an_evaluation_that_waits_for_an_endless_episode_says_so(length, notices, capsys):
    sotarl.train("sac", SHORT | {"logger.eval_iter": 10, "logger.max_test_steps": 10}, env=Walk(length))
    assert capsys.readouterr().out.count("set env.max_episode_steps, or give a test_env") == notices


def test_a_name_in_capitals_is_recognised():
    with pytest.raises(UserError, match="Did you mean 'ppo'"):
        sotarl.train("PPO")


def test_a_policy_is_refused_if_an_edit_to_its_encoder_changes_how_it_acts(tmp_path, monkeypatch):
    source = "from torch import nn\nclass Gain(nn.Identity):\n    def forward(self, x): return {} * x\n"
    file = tmp_path / "edited_encoder.py"
    file.write_text(source.format(1))
    monkeypatch.syspath_prepend(tmp_path)
    run = sotarl.train("sac", SHORT | {"network.encoder": "edited_encoder:Gain"}, env=make_walk, folder="run")

    file.write_text(source.format("2 / 2"))
    importlib.reload(sys.modules["edited_encoder"])
    assert sotarl.load_policy("run")([1]) == run.policy([1])
    file.write_text(source.format(-10))
    importlib.reload(sys.modules["edited_encoder"])
    with pytest.raises(UserError, match="would not act as it did in training: its actions differ"):
        sotarl.load_policy("run", trust=True)


SCRIPT = """
import numpy as np, pytest, sotarl
from torch import nn
from beside_the_script import Walk

def make(seed=None):
    return Walk(pay=PAY * OPTIONS["factor"] + (seed or 0))

class Features(nn.Identity):
    pass

OPTIONS = {"factor": 1}
OPTIONS["factor"] = 2
for seed, PAY in enumerate(np.array([1.0, 100.0])):
    run = sotarl.train("sac", SHORT | {"network.encoder": Features}, env=make, folder=f"runs/{seed}")
assert sotarl.evaluate(run.policy)["eval/reward"] == 2000
assert sotarl.load_policy("runs/1")([1]) == run.policy([1])
with pytest.raises(sotarl.UserError, match="{'network.encoder': Features}"):
    sotarl.train("sac", {"pretrained": "runs/1"}, env=make)

class Features(nn.Identity):
    def forward(self, batch):
        return -10 * batch

assert sotarl.load_policy("runs/1")([1]) == run.policy([1])
"""


def test_a_script_keeps_its_code_as_it_was_when_each_run_began(tmp_path, monkeypatch, capsys):
    (tmp_path / "beside_the_script.py").write_text("from python_envs import Walk\n")
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    main = types.ModuleType("__main__")
    vars(main).update(__file__=str(script), SHORT=SHORT)
    with monkeypatch.context() as running:
        running.setitem(sys.modules, "__main__", main)
        running.syspath_prepend(tmp_path)
        exec(compile(SCRIPT, script, "exec"), vars(main))
    assert "\nseed =" not in (tmp_path / "runs/1/saved_code/script.py").read_text()

    del sys.modules["beside_the_script"]
    monkeypatch.chdir("runs")
    with pytest.raises(SystemExit):
        command(monkeypatch, capsys, "eval", "0", "--trust")
    assert "needs the module 'beside_the_script'" in capsys.readouterr().err
    monkeypatch.chdir(tmp_path)
    scores = [json.loads(command(monkeypatch, capsys, "eval", f"runs/{seed}", "--trust")) for seed in (0, 1)]
    assert [each["eval/reward"] for each in scores] == [20, 2000]
