"""Each finding is caused on purpose in a real run, and healthy runs get none."""

import pytest
from helpers import ALGORITHMS, is_continuous, is_offline, is_on_policy, run_command, summary, train
from verdict_envs import Match
from verdict_runs import PPO, run_ppo

import sotarl

LONGER = ("collector.total_frames=2048",)
SLOWLY = (*LONGER, "optim.lr=0.002", "network.log_std_init=-2", "optim.gamma=0")


@pytest.mark.parametrize(
    ("start", "key", "env", "overrides", "kwargs"),
    [
        ("No reward was ever seen", "rnd", "Match", (), {"pay": 0}),
        ("The observations are badly", "env.normalize_observation", "Match", (), {"offset": 5000}),
        ("The rewards are badly", "env.normalize_reward", "Match", (), {"pay": 1e5}),
        ("The updates are too large", "optim.lr", "Match", ("optim.lr=3",), {}),
        ("The episodes end at once", "optim.gamma", "Trap", (), {"length": 20}),
        ("The policy is hardly better", "env.frame_skip", "Effort", (), {}),
        ("The discount's horizon", "optim.gamma", "Match", ("optim.gamma=0.1",), {"length": 20}),
        ("The policy collapsed", "loss.entropy_coeff", "Alternate", ("optim.lr=3",), {}),
        ("Greedy play is far below", "logger.test_sample", "Alternate", LONGER, {"length": 16}),
        ("The return was still rising", "collector.total_frames", "Effort", SLOWLY, {"prize": 20}),
        ("All 10 evaluation episodes", "np_random", "Match", (), {"fixed": True}),
    ],
)
def test_each_trouble_gets_its_finding_with_the_key_to_try(tmp_path, start, key, env, overrides, kwargs):
    findings = run_ppo(tmp_path, env, *overrides, **kwargs)["findings"]
    assert [text for text in findings if text.startswith(start) and key in text], findings


def test_one_return_does_not_show_that_no_reward_was_seen(tmp_path):
    overrides = ("optim.lr=0", "logger.eval_iter=100000", "logger.max_test_steps=20")
    verdict = run_ppo(tmp_path, "Match", *overrides, length=100_000)
    assert verdict["reward"] and not [text for text in verdict["findings"] if text.startswith("No reward")]


def test_a_policy_that_got_worse_points_to_the_best(tmp_path):
    class Fickle(Match):
        """Late in the run, its training copies pay for the wrong action."""

        def reward(self, action):
            return super().reward(1 - action if is_late else action)

    def note_step(row):
        nonlocal is_late
        is_late = row["step"] >= 512

    is_late = False
    config = PPO | {"collector.total_frames": 1536}
    run = sotarl.train("ppo", config, env=Fickle, test_env=Match, folder=tmp_path, on_log=note_step)
    assert [
        text for text in run.verdict.findings if "far below the best" in text and "best_policy.pt" in text
    ]


def demonstrated_task(name, dataset):
    env, expert = ("Pendulum-v1", "swing_up") if is_continuous(name) else ("CartPole-v1", "balance")
    words = ["collect", f"verdict_envs:{expert}", f"env.name={env}", "--noise=0.1", f"--output={dataset}"]
    if name == "cql_offline":  # It overshoots the top, and the expert never shows how to stop a spin.
        words.append("--random-share=0.5")
    run_command(*words)
    return [f"env.name={env}", f"replay_buffer.dataset={dataset}"]


def healthy_task(name, dataset):
    """One that the preset solves within its budget."""
    if is_offline(name) or name == "online_dt":
        return demonstrated_task(name, dataset)
    if name == "self_play":
        return []
    if name == "dagger":
        return ["env.name=verdict_envs:Match", "teacher=verdict_envs:rule"]
    if name == "rnd":  # Where rewards are dense, its return goes on rising until the bonus has faded.
        return ["env.name=MountainCar-v0"]
    if name == "mappo":  # On its own task, it is still improving at the end of the preset's budget.
        team = ["env.name=tasks.task_envs:Team", "env.action_mask=true", "network.recurrent=gru"]
        return [*team, "collector.total_frames=100000"]
    if "lagrangian" in name:
        return ["env.name=examples.heater:Heater-v0", "loss.cost_limit=4"]
    name = "Pendulum-v1" if is_continuous(name) and not is_on_policy(name) else "CartPole-v1"
    return [f"env.name={name}", "env.library=gymnasium", "env.task=null"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "gail"])  # See test_gail.py.
def test_a_healthy_run_of_the_small_preset_learns_and_gets_no_finding(tmp_path, name):
    task = healthy_task(name, tmp_path / "dataset")
    train(name, tmp_path / "run", f"preset={name}/small", "budget=full", *task)
    verdict = summary(tmp_path / "run")["verdict"]
    assert (verdict["learnt"], verdict["findings"]) == (True, []), verdict
