"""`sotarl estimate`, on a corridor whose values dynamic programming gives exactly."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS

import sotarl
from sotarl import cli
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.load import load_dataset
from sotarl.deploy.coverage import Coverage
from sotarl.deploy.estimate import estimate_policies
from sotarl.deploy.fitted_q import episode_horizons

GAMMA = 0.9
TIME_LIMIT = 5
EXIT = 3
QUICK = [f"optim.gamma={GAMMA}", "network.hidden_sizes=[32,32]", "optim.batch_size=64", "optim.lr=0.01"]
BRIEF = [*QUICK, "optim.gradient_steps=40", "repeats=2"]


def step(place, action):
    """Waiting pays 1. Walking costs 1, but pays 20 at the exit, which ends the episode."""
    if action == "wait":
        return place, 1, False
    return place + 1, 20 if place + 1 == EXIT else -1, place + 1 == EXIT


def true_value(action, place=0, steps_left=TIME_LIMIT):
    after, reward, ended = step(place, action)
    return reward if ended or steps_left == 1 else reward + GAMMA * true_value(action, after, steps_left - 1)


def corridor_logs(actions=("wait", "walk"), episodes=60):
    random = np.random.default_rng(0)
    rows = []
    for episode in range(episodes):
        place = 0
        for _ in range(TIME_LIMIT):
            action = random.choice(actions)
            after, reward, ended = step(place, action)
            rows.append([episode, place, action, reward, after, ended])
            place = after
            if ended:
                break
    return pd.DataFrame(rows, columns=["episode", "obs", "action", "reward", "next_obs", "terminated"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each policy knows only its own action."""
    folder = tmp_path_factory.mktemp("corridor")
    corridor_logs().to_csv(folder / "logs.csv")
    config = {"budget": "smoke", "device": "cpu", "optim.gradient_steps": 1}
    for action in ("wait", "walk"):
        sotarl.train("bc", config, dataset=corridor_logs([action]), folder=folder / action)
    return folder


@pytest.fixture(autouse=True)
def in_their_folder(runs, monkeypatch):
    monkeypatch.chdir(runs)


def estimates(paths, *keys):
    return list(estimate_policies(paths, ["device=cpu", "replay_buffer.dataset=logs.csv", *keys]))


@pytest.mark.parametrize("rate", [0.01, 0])
def test_estimates_match_dynamic_programming_up_to_the_time_limit(rate):
    """With no time limit, waiting would be worth 10 and not 4.1."""
    keys = [f"optim.lr={rate}", f"optim.gradient_steps={500 if rate else 1}", "repeats=1"]
    found = [each["estimated_return"] for each in estimates(["wait", "walk"], *QUICK, *keys)]
    assert np.allclose(found, [true_value("wait"), true_value("walk")], atol=0.4) == (rate > 0)


@pytest.mark.slow
def test_one_compiled_graph_serves_each_policy_as_eager_code_does(capsys):
    eager = estimates(["wait", "wait"], *BRIEF, "compile.compile=false")
    compiled = estimates(["wait", "wait"], *BRIEF, "compile.compile=true")
    assert capsys.readouterr().out.count("Running compiled") == 1
    assert compiled[0]["repeats"] == compiled[1]["repeats"] == pytest.approx(eager[0]["repeats"], rel=0.01)


def test_the_command_prints_a_line_for_each_run_and_a_report_shows_it(monkeypatch, capsys):
    words = ["wait", "replay_buffer.dataset=logs.csv", "--trust", "walk/policy.pt", *BRIEF]
    monkeypatch.setattr(sys, "argv", ["sotarl", "estimate", *words])
    cli.main()
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert (first["run"], second["run"]) == ("wait", "walk/policy.pt")
    assert first["estimated_return"] == pytest.approx(np.mean(first["repeats"]))
    assert first["spread"] == pytest.approx(np.std(first["repeats"], ddof=1)) and first["spread"] > 0
    returns = corridor_logs().groupby("episode")["reward"].apply(lambda x: np.polyval(x[::-1], GAMMA))
    assert first["data_return"] == pytest.approx(returns.mean()) and first["warning"] is None
    assert estimates(["walk"], *BRIEF)[0]["repeats"] == second["repeats"]

    monkeypatch.setattr(sys, "argv", ["sotarl", "report", "wait"])
    monkeypatch.setattr("sotarl.report.build._panels", lambda groups: {})
    cli.main()
    assert pd.read_csv("report/scores.csv")["Estimated return"][0] == pytest.approx(first["estimated_return"])


def test_it_warns_of_actions_that_the_data_lacks_and_of_too_few_updates():
    corridor_logs(["wait"]).to_csv("waiting.csv")
    near, far = estimates(["wait", "walk"], *BRIEF, "replay_buffer.dataset=waiting.csv")
    assert (near["far_share"], near["warning"]) == (0, None)
    assert far["far_share"] == 1 and "far from the data in 100% of its states" in far["warning"]
    assert "too few updates" in estimates(["wait"], *BRIEF, "optim.gradient_steps=2")[0]["warning"]


def test_continuous_actions_are_near_only_those_logged_in_similar_states():
    place = np.linspace(-1, 1, 400)
    pd.DataFrame({"obs": place, "action": place, "reward": 0, "episode": 0}).to_csv("line.csv")
    coverage = Coverage(load_dataset("line.csv", None, False))
    assert coverage.far_share(coverage.observations + 0.2) == 0
    assert 0.7 < coverage.far_share(-coverage.observations) < 0.9


@pytest.mark.parametrize("size", [1, 12])
def test_random_play_covers_its_own_kind_of_action_however_many_values_that_has(size):
    random = np.random.default_rng(0)
    arrays = {"obs": random.normal(size=(2000, 2)), "actions": random.uniform(-1, 1, (2000, size))}
    np.savez("random.npz", **arrays)
    coverage = Coverage(load_dataset("random.npz", None, False, needs_rewards=False))
    assert (
        coverage.far_share(random.uniform(-1, 1, (1000, size)))
        < 0.1
        < coverage.far_share(np.ones((1000, size)))
    )


def test_a_policy_keeps_its_own_action_range_on_wider_data(tmp_path):
    """The reward is the action. The policy's data had only 3, and the other data goes from 0 to 10."""
    wide = pd.DataFrame({"obs": 0.5, "action": np.linspace(0, 10, 200), "terminated": True})
    wide.assign(reward=wide["action"]).to_csv("wide.csv")
    config = {"budget": "smoke", "device": "cpu", "optim.gradient_steps": 1}
    sotarl.train("iql_offline", config, dataset=wide.assign(action=3.0, reward=0), folder=tmp_path)
    keys = [
        "replay_buffer.dataset=wide.csv",
        "env.max_episode_steps=1",
        "optim.gradient_steps=200",
        "repeats=1",
    ]
    assert estimates([str(tmp_path)], *QUICK, *keys)[0]["estimated_return"] == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    ("terminated", "limit", "expected"),
    [([0, 1, 0, 0, 0], None, [3, 3]), ([0, 1, 0, 0, 0], 9, [9, 3]), ([0, 1, 0, 0, 1], None, [66, 66])],
)
def test_an_episode_that_ended_by_itself_could_have_run_to_the_time_limit(terminated, limit, expected):
    done = np.array([0, 1, 0, 0, 1], bool)
    dataset = Dataset(None, None, None, None, np.zeros(5), np.array(terminated, bool), done, None)
    assert episode_horizons(dataset, GAMMA, limit).tolist() == expected


@pytest.mark.parametrize(
    ("run", "key", "message"),
    [
        ("wait", "loss.alpha=1", "cannot use 'loss.alpha=1'"),
        ("wait", "optim.gama=0.9", "Did you mean 'optim.gamma'"),
        ("wait", "optim.gamma=1", "optim.gamma=1 is not allowed"),
        ("wait", "repeats=0", "repeats=0 is not allowed"),
        ("wait", "network.hidden_sizes=[1", "Could not read"),
        ("wait", "replay_buffer.dataset=demonstrations.csv", "no reward column"),
        ("missing", "seed=1", "does not exist"),
        (TESTS / "stored/1/dreamer", "seed=1", "has a memory"),
        (TESTS / "stored/1/sac", "replay_buffer.dataset=null", "learnt from no dataset"),
    ],
)
def test_bad_input_is_refused(run, key, message):
    Path("demonstrations.csv").write_text("obs,action\n0,wait\n")
    with pytest.raises(sotarl.UserError, match=message):
        estimates([str(run)], key)


def test_labels_stay_text_and_do_not_change_the_checksum():
    (plain,) = estimates(["wait"], *BRIEF)
    (relabelled,) = estimates(["walk"], *BRIEF, "replay_buffer.columns.labels=[off,walk,wait]")
    assert plain["dataset_checksum"] == relabelled["dataset_checksum"]


def test_it_warns_of_few_episodes_and_of_lost_final_scores():
    logs = corridor_logs(["wait"], episodes=3).drop(columns="next_obs")
    logs.assign(reward=10 * (logs.index % TIME_LIMIT == TIME_LIMIT - 1)).to_csv("scores.csv")
    (result,) = estimates(["wait"], *BRIEF, "replay_buffer.dataset=scores.csv")
    assert "under 10 episodes" in result["warning"] and "no critic can learn from" in result["warning"]
