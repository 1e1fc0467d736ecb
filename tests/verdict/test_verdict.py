"""A run says whether it learnt, and saying so changes nothing."""

import json
import os
import signal

import numpy as np
import pytest
import verdict_envs
from helpers import assert_same_training, metrics, summary, train, untimed_metrics
from scipy import stats
from verdict_envs import Counting, Lottery, Match, rule
from verdict_runs import PPO, run_ppo

import sotarl
from sotarl import UserError
from sotarl.common.envs.steps import Episode
from sotarl.common.run.baselines import compare

ONE_UPDATE = ("collector.total_frames=128", "optim.epochs=1")


def test_a_run_that_learnt_says_so_everywhere_and_again_when_it_is_reopened(tmp_path, capsys):
    config = PPO | {"logger.baseline": lambda observation: 1 - rule(observation)}
    run = sotarl.train("ppo", config, env=Match, folder=tmp_path)
    verdict = run.verdict
    assert verdict.learnt is True and verdict.beats_baseline and verdict.findings == []
    assert verdict == summary(tmp_path)["verdict"]
    assert capsys.readouterr().out.endswith(f"{verdict}\n") and "Verdict: it learnt." in str(verdict)

    scores = sotarl.evaluate(run.policy, Match, baseline="random")
    assert (verdict.reward, verdict.baseline_reward) == (pytest.approx(run.objective), 0)
    assert verdict.random_reward == pytest.approx(scores["baseline/reward"])
    assert 0 < verdict.interval[0] < scores["difference/low"]

    assert sotarl.train("ppo", config, env=Match, folder=tmp_path).verdict == verdict
    assert str(verdict) in capsys.readouterr().out
    older = {key: value for key, value in summary(tmp_path).items() if key != "verdict"}
    (tmp_path / "summary.json").write_text(json.dumps(older))
    assert sotarl.train("ppo", config, env=Match, folder=tmp_path).verdict.learnt is None
    assert "not compared with this baseline" in capsys.readouterr().out


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 10, 50])
def test_the_99_percent_interval_is_students(count):
    differences = np.random.default_rng(count).normal(size=count)
    ours, theirs = ([Episode(0, x, 1) for x in xs] for xs in (differences, np.zeros(count)))
    result = compare(ours, theirs, percent=99)
    expected = stats.ttest_1samp(differences, 0).confidence_interval(0.99)
    assert result["difference/high"] - result["difference/low"] == pytest.approx(np.ptp(expected), rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "kwargs"),
    [
        ((), {}),
        (("logger.num_test_episodes=2",), {"coins": True}),
        (("logger.num_test_envs=0", "collector.env_per_collector=1"), {}),
        ((), {"shared": True}),
        # It stops at a lucky evaluation, which is 1.9 standard errors up.
        (("stop.reward=0.6", "logger.eval_iter=16", "collector.total_frames=640"), {}),
    ],
    ids=["noise", "few", "one_env", "copies", "picked"],
)
def test_with_nothing_to_learn_19_runs_of_20_say_so(tmp_path, overrides, kwargs):
    short = ("collector.frames_per_batch=16", "optim.batch_size=16", *ONE_UPDATE, *overrides)
    Lottery.count = 0
    learnt = [
        run_ppo(tmp_path / str(seed), "Lottery", *short, f"seed={seed}", stream=seed, **kwargs)["learnt"]
        for seed in range(20)
    ]
    assert learnt.count(False) >= 19


def test_an_evaluation_that_ended_the_run_is_not_the_evidence(tmp_path):
    verdict = run_ppo(tmp_path, "Match", "stop.reward=-100", "logger.eval_iter=128", pay=0, noise=1)
    assert verdict["learnt"] is False and verdict["reward"] != pytest.approx(summary(tmp_path)["objective"])
    assert verdict["interval"] == [0, 0]  # The same seeds give both the same noise.


def test_copies_of_one_episode_count_once(tmp_path):
    verdict = run_ppo(tmp_path, "Lottery", *ONE_UPDATE, stream=0, shared=True)
    assert verdict["episodes"] == 5 and verdict["interval"][0] < 0 < verdict["interval"][1]


def test_few_episodes_get_more_if_the_run_can_afford_them(tmp_path):
    verdict = run_ppo(tmp_path / "short", "Match", *ONE_UPDATE, "logger.num_test_episodes=2", length=20)
    assert verdict["learnt"] is False and verdict["interval"] is None and "too few" in verdict["text"]
    verdict = run_ppo(tmp_path / "long", "Match", "logger.num_test_episodes=2", length=1)
    assert verdict["learnt"] is True and verdict["episodes"] > 10


def test_one_disaster_of_random_play_does_not_hide_a_win(tmp_path, monkeypatch):
    def reward(self, action):
        if action == (self.cue > 0):
            return 1
        if (tmp_path / "checkpoint").exists() and fines:
            return fines.pop()
        return 0

    fines = [-1e4]
    monkeypatch.setattr(Match, "reward", reward)
    verdict = run_ppo(tmp_path, "Match", "optim.gamma=0", length=16)
    assert verdict["interval"][0] < 0 and verdict["learnt"] is True and "every one" in verdict["text"]


def test_beating_random_play_by_doing_nothing_is_not_learning(tmp_path):
    verdict = run_ppo(tmp_path / "idle", "Effort")
    assert verdict["interval"][0] > 0 and verdict["idle_reward"] == 0 and verdict["learnt"] is False
    assert run_ppo(tmp_path / "active", "Effort", prize=2)["learnt"] is True


def test_a_policy_that_was_never_updated_did_not_learn(tmp_path):
    verdict = run_ppo(tmp_path, "Match", *ONE_UPDATE, "optim.lr=0", "seed=1")
    assert verdict["interval"][0] > 0  # Its first weights happen to be right.
    assert verdict["learnt"] is False and "no update" in verdict["text"]


@pytest.mark.slow
def test_with_a_cost_limit_keeping_it_is_what_counts(tmp_path):
    keys = ("loss.cost_limit=0.1", "collector.total_frames=2048")
    verdict = run_ppo(tmp_path / "kept", "Risky", *keys, script="ppo_lagrangian")
    assert verdict["learnt"] is True and verdict["cost"] == 0 < verdict["random_cost"]
    assert verdict["reward"] < verdict["random_reward"]
    keys = ("loss.cost_limit=3.9", "collector.total_frames=384")
    verdict = run_ppo(tmp_path / "broken", "Risky", *keys, script="ppo_lagrangian")
    assert verdict["interval"][0] > 0 and verdict["learnt"] is False and "cost_limit" in verdict["text"]


def test_the_verdict_changes_no_number_and_leaves_a_shared_env_alone_until_the_end(tmp_path):
    def noisy_rule(observation):
        return np.random.randint(2)

    envs = {"with": Counting(), "without": Counting()}
    config = PPO | {"collector.env_per_collector": 1, "collector.total_frames": 256, "logger.eval_iter": 128}
    sotarl.train("ppo", config | {"logger.baseline": noisy_rule}, env=envs["with"], folder=tmp_path / "with")
    sotarl.train("ppo", config | {"logger.verdict": False}, env=envs["without"], folder=tmp_path / "without")
    assert_same_training(tmp_path / "with", tmp_path / "without")
    assert untimed_metrics(tmp_path / "with") == untimed_metrics(tmp_path / "without")
    plain = envs["without"].calls
    assert envs["with"].calls[: len(plain)] == plain and len(envs["with"].calls) > len(plain)
    assert summary(tmp_path / "without")["verdict"] is None


def test_a_signal_during_the_verdict_leaves_it_to_the_resume(tmp_path, monkeypatch):
    keys = (*ONE_UPDATE, "logger.baseline=verdict_envs:rule")
    expected = run_ppo(tmp_path / "whole", "Match", *keys)

    def interrupting_rule(observation):
        if (tmp_path / "cut/policy.pt").exists() and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))
        return rule(observation)

    sent = []
    monkeypatch.setattr(verdict_envs, "rule", interrupting_rule)
    with pytest.raises(SystemExit):
        run_ppo(tmp_path / "cut", "Match", *keys)
    assert (summary(tmp_path / "cut")["status"], summary(tmp_path / "cut")["verdict"]) == (
        "interrupted",
        None,
    )
    assert run_ppo(tmp_path / "cut", "Match", *keys) == expected


def test_the_teacher_is_the_baseline_and_keeps_its_own_pace(tmp_path):
    verdict = run_ppo(
        tmp_path, "Match", *ONE_UPDATE, "teacher=verdict_envs:rule", "env.frame_skip=2", length=20
    )
    assert (verdict["baseline"], verdict["baseline_reward"]) == ("verdict_envs:rule", 20)
    assert verdict["beats_baseline"] is False and "Worse than the baseline" in verdict["text"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"logger.baseline": "verdict_envs:rules"}, "logger.baseline: verdict_envs has no 'rules'"),
        ({"logger.baseline": "no/such/run"}, "does not exist"),
        ({"logger.baseline": lambda observation: 7}, "outside the env's action space"),
        ({"logger.baseline": rule, "logger.num_test_episodes": 0}, "needs evaluations"),
        ({"logger.baseline": rule, "logger.verdict": False}, "Set logger.verdict=true"),
    ],
)
def test_a_baseline_that_cannot_be_scored_is_refused_before_training(tmp_path, config, message):
    with pytest.raises(UserError, match=message):
        sotarl.train("ppo", PPO | config, env=Match, folder=tmp_path)
    assert not (tmp_path / "summary.json").exists()


def test_a_stored_baseline_needs_trust(tmp_path):
    config = PPO | {"collector.total_frames": 128, "logger.baseline": "verdict_envs:rule"}
    sotarl.train("ppo", config, env="CartPole-v1", folder=tmp_path)
    with pytest.raises(UserError, match=r"logger\.baseline would import"):
        sotarl.train("ppo", {"resume": tmp_path, "collector.total_frames": 256})


def test_an_env_that_fails_in_the_verdict_does_not_fail_the_run(tmp_path, monkeypatch, capsys):
    def reward(self, action):
        if (tmp_path / "checkpoint").exists():
            raise OSError(os.environ["PRIVATE"])
        return 0

    monkeypatch.setenv("PRIVATE", "-".join("token"))
    monkeypatch.setattr(Match, "reward", reward)
    verdict = run_ppo(tmp_path, "Match", *ONE_UPDATE)
    assert summary(tmp_path)["status"] == "finished" and verdict["learnt"] is None
    assert os.environ["PRIVATE"] in capsys.readouterr().out and os.environ["PRIVATE"] not in str(verdict)


def test_a_run_with_no_env_says_what_it_could_not_check(tmp_path):
    rows = np.arange(64, dtype=np.float32)
    data = {"observations": 100 * rows[:, None], "actions": np.sin(rows)[:, None], "terminals": rows % 8 == 7}
    config = {"budget": "smoke", "device": "cpu", "env.normalize_observation": False}
    verdict = sotarl.train("bc", config, dataset=data, folder=tmp_path).verdict
    assert verdict.learnt is None and "With no env, the policy was not compared" in verdict.text
    assert [text.split(":")[0] for text in verdict.findings] == [
        "The observations are badly scaled",
        "The observations do not help it to predict held-out actions",
    ]


def test_a_game_is_judged_against_random_play_in_both_seats(tmp_path):
    train("self_play", tmp_path, "env.name=game_envs:Guess", "logger.num_test_episodes=20")
    verdict = summary(tmp_path)["verdict"]
    scores = sotarl.evaluate(sotarl.load_policy(tmp_path, trust=True), baseline="random")
    assert verdict["reward"] == pytest.approx(metrics(tmp_path)[-1]["eval/reward"])
    assert verdict["random_reward"] == pytest.approx(scores["baseline/reward"])
