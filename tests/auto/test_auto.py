import json
import shlex
import sys
import threading

import gymnasium
import pytest
import torch
import yaml
from auto_envs import Fragile, Fuse, Luck, Puck
from helpers import metrics, summary

import sotarl
from sotarl import UserError, cli
from sotarl.auto import facts, plan, search, task
from sotarl.auto.task import Task
from sotarl.common.errors import NonFiniteError
from sotarl.report.runs import find_runs
from sotarl.sweeps.parallel import Crash, side_by_side

# Each run ends at its frames, long before its time.
BRIEF = {"collector.total_frames": 64, "compile.compile": False, "logger.num_test_episodes": 5}
PPO = BRIEF | {"collector.frames_per_batch": 32, "optim.batch_size": 32, "optim.epochs": 1}
PPO |= {"collector.env_per_collector": 1, "logger.num_test_envs": 5}


@pytest.fixture(autouse=True)
def quick_machine(monkeypatch):
    """So that no plan depends on this machine, or on what else runs here."""
    look_at = facts.look_at

    def look(cfg, options, seconds, *rival):
        found = look_at(cfg, options, 600, *rival)
        return facts.dataclasses.replace(found, step_seconds=look.step_seconds, build_seconds=0.0)

    look.step_seconds = 2e-5
    monkeypatch.setattr(plan, "look_at", look)
    monkeypatch.setattr(facts, "_slowness", lambda: 1.0)
    monkeypatch.setattr(facts, "USUAL_STEPS", 700)
    monkeypatch.setattr(search.joblib, "cpu_count", lambda: 1)
    return look


def field(monkeypatch, *rows):
    monkeypatch.setattr(plan.choices, "choices", lambda *_, **__: [("ppo", keys) for keys in rows])


def planned(name, minutes=1, **typed):
    return plan.make_plan(Task({"env.name": name} | typed), 60 * minutes, cores=1)


def journal(folder):
    return json.loads((folder / "auto.json").read_text())


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["sotarl", *map(str, words)])
    cli.main()


def test_frames_are_stacked_only_where_the_motion_is_hidden():
    assert planned("auto_envs:Puck", **{"env.kwargs.speed": False}).candidates[0].keys["env.frame_stack"] == 4
    assert "env.frame_stack" not in planned("auto_envs:Puck").candidates[0].keys


def test_where_failing_pays_the_horizon_is_short_and_returns_count_by_step():
    found = planned("auto_envs:Fuse")
    keys = found.candidates[0].keys
    assert found.by_step and (keys["optim.gamma"], keys["env.max_episode_steps"]) == (0.9, 1000)


@pytest.mark.slow
def test_failing_does_not_pay_if_a_step_can_earn():
    found = planned("auto_envs:Fuse", **{"env.kwargs.bonus": 0.4})
    assert not found.by_step and "optim.gamma" not in found.candidates[0].keys


def test_codes_become_values_and_a_rare_reward_gets_exploration():
    keys = planned("auto_envs:Board-v0").candidates[0].keys
    assert keys["env.wrappers"][0].endswith("CodesAsValues") and keys["loss.entropy_coeff"] > 0


@pytest.mark.slow
def test_a_long_smooth_task_holds_its_actions():
    keys = planned("auto_envs:Puck", **{"env.kwargs.length": 1200}).candidates[0].keys
    assert 4 <= keys["env.frame_skip"] <= 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "typed", "scripts"),
    [
        ("examples.heater:Heater-v0", {"teacher": "examples.heater:rule"}, {"ppo", "sac"}),
        ("examples.heater:Heater-v0", {"loss.cost_limit": 4}, {"ppo_lagrangian", "sac_lagrangian"}),
        ("Pendulum-v1", {"replay_buffer.n_step": 3}, {"sac", "xqc"}),
        ("Pendulum-v1", {"preset": "td3/small"}, {"td3"}),
        ("Taxi-v4", {"optim.utd_ratio": 0.5}, {"dqn", "rainbow"}),
        ("classic/tictactoe-v3", {}, {"self_play"}),
        ("mpe2.simple_spread_v4:parallel_env", {}, {"mappo"}),
    ],
)
def test_the_env_and_the_typed_keys_narrow_the_field(name, typed, scripts):
    candidates = planned(name, minutes=60, **typed).candidates
    assert {each.script for each in candidates} == scripts
    assert all(each.keys.keys().isdisjoint(typed) for each in candidates)


@pytest.mark.slow
def test_a_slow_env_gets_replay_and_evaluations_that_fit(quick_machine):
    quick_machine.step_seconds = 0.1
    found = planned("Pendulum-v1", minutes=10)
    assert [each.script for each in found.candidates] == ["xqc"] and found.evaluation_seconds < 60


def test_the_folder_is_the_winners_run_and_its_command_trains_that_setting(tmp_path, monkeypatch, capsys):
    field(monkeypatch, {"env.frame_skip": 2, "optim.gamma": 0.5}, {"env.frame_stack": 2})
    folder = tmp_path / "auto"
    words = [f"{key}={value}" for key, value in PPO.items()] + ["env.name=auto_envs:Puck", "optim.gamma=0.8"]
    command(monkeypatch, "train", "auto", *words, f"hydra.run.dir={folder}")
    printed = capsys.readouterr().out
    saved = journal(folder)
    scores = [each["scores"][-1] for each in saved["plan"]["candidates"]]
    outlooks = [plan.Candidate(**each).outlooks[-1] for each in saved["plan"]["candidates"]]
    assert saved["winner"] == outlooks.index(max(outlooks)) and find_runs([tmp_path]) == [folder]
    assert "Verdict" in printed and summary(folder)["objective"] not in scores
    env = Puck()
    assert sotarl.evaluate(sotarl.load_policy(folder), env)["eval/episode_length"] == env.length

    command(monkeypatch, *shlex.split(printed.splitlines()[-1])[1:], f"hydra.run.dir={tmp_path / 'plain'}")
    ours, plain = (
        yaml.safe_load((each / "config.yaml").read_text()) for each in (folder, tmp_path / "plain")
    )
    assert ours["optim"]["gamma"] == 0.8
    assert all(ours[key] == plain[key] for key in ("env", "optim", "loss", "network", "collector"))
    assert summary(tmp_path / "plain")["objective"] == summary(folder)["objective"]

    with pytest.raises(SystemExit):
        command(monkeypatch, "train", "auto", f"resume={folder}")
    assert "--trust" in capsys.readouterr().err
    rows = metrics(folder)
    command(monkeypatch, "train", "auto", f"resume={folder}", "--trust")
    assert "Verdict" in capsys.readouterr().out and metrics(folder) == rows


@pytest.mark.parametrize("form", ["keys", pytest.param("object", marks=pytest.mark.slow)])
def test_only_the_winner_plays_in_the_test_env(tmp_path, monkeypatch, form):
    field(monkeypatch, {"optim.gamma": 0.5}, {"optim.gamma": 0.6})
    winners = set()
    step = Puck.step

    def watched_step(self, action):
        if self.length == 3:
            winners.add(journal(tmp_path)["winner"])
        return step(self, action)

    monkeypatch.setattr(Puck, "step", watched_step)
    keys = PPO | {"env.kwargs.length": 5} | ({"logger.test_env.kwargs.length": 3} if form == "keys" else {})
    test_env = Puck(length=3) if form == "object" else None
    run = sotarl.train("auto", keys, env="auto_envs:Puck", test_env=test_env, folder=tmp_path)
    assert winners == {journal(tmp_path)["winner"]} and run.metrics[-1]["eval/episode_length"] == 3


@pytest.mark.parametrize("cores", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_candidate_that_crashes_is_left_behind(tmp_path, monkeypatch, cores):
    field(monkeypatch, {"env.frame_stack": 2}, {})
    monkeypatch.setattr(search.joblib, "cpu_count", lambda: cores)
    monkeypatch.setenv("FRAGILE_DIES", "yes" * (cores > 1))
    run = sotarl.train("auto", PPO, env=lambda: Fragile(length=8), folder=tmp_path)
    assert ("SIGKILL" if cores > 1 else "no copies") in journal(tmp_path)["plan"]["candidates"][0]["error"]
    assert journal(tmp_path)["winner"] == 1 and run.objective is not None


@pytest.mark.slow
def test_a_winner_that_diverges_gives_way_to_the_next(tmp_path, monkeypatch):
    field(monkeypatch, {"optim.gamma": 0.5}, {"optim.gamma": 0.6})
    winners = []

    def diverge_once(row):
        winners.append(journal(tmp_path)["winner"])
        if len(winners) == 1:
            raise NonFiniteError("Training diverged")

    run = sotarl.train("auto", PPO, env=Puck, folder=tmp_path, on_log=diverge_once)
    assert winners[-1] == 1 - winners[0] and run.policy._agent.cfg.optim.gamma == (0.5, 0.6)[winners[-1]]


@pytest.mark.slow
def test_an_interrupted_search_goes_on_with_the_same_call_and_no_other(tmp_path, monkeypatch):
    field(monkeypatch, {"optim.gamma": 0.5}, {"optim.gamma": 0.6}, {"optim.gamma": 0.7})
    keys = {key: value for key, value in PPO.items() if key != "logger.num_test_envs"}
    trained = []
    train = task.Setup.train

    def train_until_third(self, folder):
        trained.append(folder.name)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(self, folder)

    monkeypatch.setattr(task.Setup, "train", train_until_third)
    env = gymnasium.wrappers.TimeLimit(Puck(), 7)
    with pytest.raises(KeyboardInterrupt):
        sotarl.train("auto", keys, env=env, folder=tmp_path)
    spent = journal(tmp_path)["spent"]
    with pytest.raises(UserError, match="in which seed was not set"):
        sotarl.train("auto", keys | {"seed": 3}, env=env, folder=tmp_path)
    sotarl.train("auto", keys, env=env, folder=tmp_path)
    assert trained == ["0", "1", "2", "2", tmp_path.name] and journal(tmp_path)["spent"] > spent


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env.name": None}, "auto needs an env"),
        ({"stop.minutes": 0}, "a number above 0"),
        ({"pretrained": "run"}, "auto cannot use pretrained"),
        ({"resume": "nowhere"}, "holds no search"),
        ({"logger.test_env.name": "auto_envs:Pluck"}, "Pluck"),
        pytest.param({"optim.gama": 0.9}, "Did you mean 'optim.gamma'", marks=pytest.mark.slow),
        pytest.param({"replay_buffer.n_step": -1}, "greater than 0", marks=pytest.mark.slow),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, monkeypatch, keys, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        sotarl.train("auto", {"env.name": "auto_envs:Puck"} | keys)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_with_nothing_to_learn_the_winners_luck_does_not_reach_the_verdict(tmp_path, monkeypatch):
    field(monkeypatch, *({"optim.lr": rate} for rate in (0.01, 0.03, 0.1, 0.3)))
    monkeypatch.setattr(facts, "USUAL_STEPS", 20)
    keys = PPO | {"logger.num_test_episodes": 10}
    runs = [sotarl.train("auto", keys | {"seed": n}, env=Luck, folder=tmp_path / str(n)) for n in range(20)]
    assert [run.verdict.learnt for run in runs].count(False) >= 19
    chosen = [max(x["scores"][-1] for x in journal(run.folder)["plan"]["candidates"]) for run in runs]
    # The best return can be 0 on average. Only the score that chose the winner is above that.
    assert sum(chosen) / 20 > 0.15 > abs(sum(run.objective for run in runs) / 20)


@pytest.mark.slow
def test_a_fork_that_hangs_is_killed_and_one_after_torchs_threads_does_not_hang():
    torch.set_num_threads(2)
    try:
        torch.rand(10**6).exp()
        results = dict(side_by_side([threading.Event().wait, lambda: len(torch.rand(10**6).exp())], 2, 20))
    finally:
        torch.set_num_threads(1)
    assert isinstance(results[0], Crash) and results[1] == 10**6


@pytest.mark.parametrize("word", ["-m", "seed=0,1", "hydra.job.name=a", "hydra.run.dir=runs/${now:%H}"])
def test_what_only_hydra_would_read_is_refused(monkeypatch, capsys, word):
    with pytest.raises(SystemExit):
        command(monkeypatch, "train", "auto", word)
    assert f"auto cannot use '{word}'" in capsys.readouterr().err


def test_a_baseline_that_does_not_fit_is_refused_before_the_race():
    given = Task({"env.name": "auto_envs:Puck", "logger.baseline": "rule"})
    given.controllers["logger.baseline"] = lambda observation: 7
    with pytest.raises(UserError, match="baseline=rule gave the action"):
        plan.make_plan(given, 60, cores=1)


@pytest.mark.slow
def test_typed_keys_leave_the_candidates_episodes_equally_long():
    plain = planned("auto_envs:Puck", 10, **{"env.kwargs.length": 1200, "env.self_contained": False})
    assert not any("env.frame_skip" in each.keys for each in plain.candidates)
    held = planned("auto_envs:Fuse", **{"env.frame_skip": 50, "env.max_episode_steps": 20_000})
    assert held.candidates[0].keys["logger.max_test_steps"] > 20_000 / 50


def test_a_secret_argument_reaches_the_env_and_no_file(tmp_path, monkeypatch):
    field(monkeypatch, {})
    secret, seen = "nekot-ym"[::-1], set()

    def make(token):
        seen.add(token)
        return Puck(length=4)

    sotarl.train("auto", PPO | {"env.kwargs.token": secret}, env=make, folder=tmp_path)
    assert seen == {secret}
    assert not [path for path in tmp_path.rglob("*.*") if secret.encode() in path.read_bytes()]


def test_a_race_that_failed_stores_no_secret_and_is_no_run(tmp_path, monkeypatch, capsys):
    field(monkeypatch, {})
    secret = "terces"[::-1]

    def fail(*_):
        raise RuntimeError(f"bad token {secret}")

    monkeypatch.setattr(task.Setup, "score", fail)
    with pytest.raises(UserError, match="Every setting failed"):
        sotarl.train("auto", PPO, env=Puck, folder=tmp_path)
    assert f"bad token {secret}" in capsys.readouterr().out
    log = (tmp_path / "candidates/0.log").read_text()
    assert "in fail" in log and f"bad token {secret}" not in log + str(journal(tmp_path))
    with pytest.raises(UserError, match="There is no run"):
        find_runs([tmp_path])


@pytest.mark.parametrize("name", ["candidates/mine/checkpoint/weights", "best_command.txt", "checkpoint/1/x"])
def test_a_folder_with_the_users_own_files_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="could overwrite"):
        sotarl.train("auto", PPO, env=Puck, folder=tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_it_names_the_time_limit_that_it_added_and_prints_a_call_for_a_call(tmp_path, monkeypatch, capsys):
    field(monkeypatch, {})
    monkeypatch.setitem(gymnasium.registry, "Fuse-v0", gymnasium.envs.registration.EnvSpec("Fuse-v0", Fuse))
    sotarl.train("auto", PPO | {"logger.max_test_steps": 10}, env="Fuse-v0", folder=tmp_path)
    printed = capsys.readouterr().out
    assert "it set env.max_episode_steps=1000" in printed
    assert printed.splitlines()[-1].startswith("sotarl.train('ppo', {'preset': 'ppo/small'")
