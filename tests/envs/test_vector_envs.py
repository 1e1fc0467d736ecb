import contextlib
import functools

import gymnasium
import numpy as np
import pytest
from env_helpers import assert_same_steps, open_envs, open_given, open_parallel, play
from helpers import compose, train, untimed_metrics
from probe_vector_envs import MODES, Countdown, three_countdowns

import sotarl
from sotarl.common.envs import resume
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError
from sotarl.common.loops import skipped_steps
from sotarl.common.run.assembly import assemble
from sotarl.scripts import Script

COUNTDOWN = "probe_vector_envs:Countdown"
SMALL = {"budget": "smoke", "device": "cpu", "compile.compile": False}
open_vector = functools.partial(open_envs, library="vector")


def collect(script, steps, *keys):
    """Each column is [envs, steps, ...]."""
    keys = "env.library=vector", f"env.name={COUNTDOWN}", "collector.env_per_collector=4", *keys
    with contextlib.ExitStack() as cleanup:
        collector = assemble(Script(script).load(), compose(script, *keys), cleanup).loop.collector
        played = [collector.step() for _ in range(steps)]
    assert collector.frames == 4 * steps
    return {key: np.concatenate([step[key] for step in played], axis=1) for key in played[0]}


def assert_real_transitions(columns):
    before = columns["observation"]
    after = columns["next", "observation"]
    np.testing.assert_array_equal(after, before + np.array([0, 0, 1, 0]))
    np.testing.assert_array_equal(columns["next", "reward"], after[..., 2:3])
    is_last = after[..., 2:3] == after[..., 3:]
    np.testing.assert_array_equal(columns["next", "terminated"], is_last & (after[..., :1] % 2 == 0))
    assert columns["next", "done"][is_last].all()
    return is_last


def assert_none_is_missing(columns):
    done = columns["next", "done"][:, :-1, 0]
    after = columns["next", "observation"][:, :-1]
    following = columns["observation"][:, 1:]
    np.testing.assert_array_equal(following[~done], after[~done])
    np.testing.assert_array_equal(following[done][:, :3], after[done][:, :3] * [1, 1, 0] + [0, 1, 0])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("script", ["sac", "ppo"])
def test_a_loop_gets_every_real_transition_and_no_other(script, mode):
    rollout = ["collector.frames_per_batch=160"] * (script == "ppo")
    columns = collect(script, 40, f"env.kwargs.mode={mode}", *rollout)
    np.testing.assert_array_equal(columns["next", "done"], assert_real_transitions(columns))
    assert_none_is_missing(columns)


def test_a_rollout_holds_nothing_that_an_earlier_policy_played():
    keys = "env.library=vector", f"env.name={COUNTDOWN}", "collector.env_per_collector=4"
    with contextlib.ExitStack() as cleanup:
        cfg = compose("ppo", *keys, "collector.frames_per_batch=64")
        collector = assemble(Script("ppo").load(), cfg, cleanup).loop.collector
        for _ in range(3):
            now = collector.observation
            first, *_ = [collector.step()["observation"][:, 0] for _ in range(16)]
            playing = now[:, 2] < now[:, 3]
            np.testing.assert_array_equal(first[playing], now[playing])
            assert (first[~playing, 1] == now[~playing, 1] + 1).all()


def test_a_row_that_gets_too_far_ahead_is_truncated_at_the_gap(monkeypatch):
    monkeypatch.setattr(skipped_steps, "LONGEST_LEAD", 4)
    columns = collect("sac", 60, "env.kwargs.endless_row=0")
    assert_real_transitions(columns)
    jumps = np.diff(columns["observation"][0, :, 2]) > 1
    assert jumps.any()
    np.testing.assert_array_equal(columns["next", "done"][0, :-1, 0], jumps)


@pytest.mark.parametrize("mode", MODES)
def test_episodes_have_their_last_info_and_steps_their_extras(mode):
    options = EnvOptions(info_keys=("step",), extras={"step": (1,)})
    with open_vector(COUNTDOWN, 3, options=options, kwargs={"mode": mode}) as envs:
        envs.reset()
        steps = play(envs, 20)
    for step in steps:
        np.testing.assert_array_equal(step.extras["step"], step.reward)
    episodes = [episode for step in steps for episode in step.episodes]
    assert len(episodes) > 6
    for row, reward, length, info in episodes:
        assert (reward, info) == (length * (length + 1) / 2, {"step": length, "success": row % 2 == 0})


@pytest.mark.parametrize("mode", MODES)
def test_a_row_that_never_ends_is_cut_again_and_again(mode):
    seeding = EnvSeeding(0, evaluation=True, step_limit=8)
    with open_vector(COUNTDOWN, 3, seeding, kwargs={"mode": mode, "endless_row": 0}) as envs:
        envs.reset()
        episodes = [episode for step in play(envs, 50) for episode in step.episodes]
    assert [episode.length for episode in episodes if episode.env == 0][:3] == [8, 8, 8]
    assert all(reward == length * (length + 1) / 2 for _, reward, length, _ in episodes)


@pytest.mark.parametrize("mode", MODES)
def test_a_sync_vector_env_gives_the_numbers_of_plain_envs(mode):
    env = gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode})
    with open_given(env, 3) as vector, open_envs("CartPole-v1", 3) as plain:
        np.testing.assert_array_equal(vector.reset(), plain.reset())
        assert_same_steps(play(vector, 40), play(plain, 40))


@pytest.mark.parametrize("steps", [0, 5, 8, 30])
@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("CartPole-v1", {}),
        ("probe_vector_envs:GlobalCountdown", {}),
        *(("probe_vector_envs:SavedCountdown", {"mode": mode}) for mode in MODES),
    ],
)
def test_an_env_whose_state_is_known_resumes_exactly(name, kwargs, steps, monkeypatch):
    monkeypatch.setattr(resume, "MOST_STEPS", 8)
    with open_vector(name, 3, kwargs=kwargs) as envs, open_vector(name, 3, kwargs=kwargs) as resumed:
        observations = [envs.reset(7), *(step.observation for step in play(envs, steps))]
        resumed.reset()
        np.testing.assert_array_equal(resumed.restore(envs.state_dict()), observations[-1])
        assert_same_steps(play(envs, 30), play(resumed, 30))


@pytest.mark.parametrize(("script", "batch"), [("ppo", 32), ("dqn", 4)])
def test_a_run_on_the_vector_cartpole_resumes_exactly(script, batch, tmp_path):
    keys = "env.library=vector", "env.name=CartPole-v1", "collector.env_per_collector=4"
    keys += f"collector.frames_per_batch={batch}", "logger.eval_iter=128", "logger.max_test_steps=20"
    keys += ("optim.anneal_lr=false",) if script == "ppo" else ("optim.utd_ratio=0.25",)
    train(script, tmp_path / "whole", *keys, "collector.total_frames=256")
    for frames in (128, 256):
        train(script, tmp_path / "halves", *keys, f"collector.total_frames={frames}")
    assert untimed_metrics(tmp_path / "halves") == untimed_metrics(tmp_path / "whole")


@pytest.mark.parametrize("name", ["Countdown", "HalfSavedCountdown"])
def test_a_resume_without_the_whole_state_says_that_episodes_restart(name, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(resume, "MOST_STEPS", 8)
    keys = "env.library=vector", f"env.name=probe_vector_envs:{name}", "collector.env_per_collector=2"
    for frames in (64, 96):
        train("a2c", tmp_path, *keys, "collector.frames_per_batch=32", f"collector.total_frames={frames}")
    assert "so they restart" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("make", "recorded", "count"),
    [
        (lambda: gymnasium.make_vec("CartPole-v1", 2), ("CartPole-v1", "vector"), 2),
        (lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"), ("CartPole-v1", "gymnasium"), 2),
        (lambda: Countdown(2), ("Countdown", "python"), 2),
        (lambda: three_countdowns, ("probe_vector_envs:three_countdowns", "vector"), 3),
        (lambda: Countdown, (COUNTDOWN, "vector"), 1),
    ],
)
def test_train_and_evaluate_take_a_vector_env(make, recorded, count, tmp_path):
    env = make()
    config = SMALL | {"collector.total_frames": 24, "collector.frames_per_batch": 12}
    config |= {"collector.env_per_collector": 1} if count == 1 else {}
    run = sotarl.train("a2c", config, env=env, folder=tmp_path)
    cfg = run.policy._agent.cfg
    assert ((cfg.env.name, cfg.env.library), cfg.collector.env_per_collector) == (recorded, count)
    assert sotarl.evaluate(run.policy, env, episodes=5)["eval/reward"] >= 3
    assert getattr(env, "closed", False) is False


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        (COUNTDOWN, {"library": "gymnasium", "kwargs": {"num_envs": 2}}, "Set env.library=vector"),
        ("probe_vector_envs:ProbeCountdown-v0", {"library": "gymnasium"}, "Set env.library=vector"),
        ("probe_vector_envs:three_countdowns", {}, "collector.env_per_collector=3"),
        ("CartPole-v1", {"kwargs": {"num_envs": 2}}, "Set collector.env_per_collector instead"),
        ("CartPole-v1", {"kwargs": {"mass": 2}}, "Remove env.kwargs.mass"),
        ("CartPole-v1", {"kwargs": {"vectorization_mode": "fast"}}, "env.kwargs does not fit"),
        ("CartPole-v1", {"frame_stack": 2}, "takes no env.frame_stack"),
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        (COUNTDOWN, {"kwargs": {"mode": "SameStep", "declared": "nothing"}}, "read as NEXT_STEP"),
        (COUNTDOWN, {"kwargs": {"declared": "SameStep"}}, r"info\['final_obs'\] lacks"),
    ],
)
def test_a_mistake_is_named(name, keys, message):
    with pytest.raises(UserError, match=message), open_envs(name, 2, **{"library": "vector"} | keys) as envs:
        envs.reset()
        play(envs, 10)


def test_parallel_is_refused():
    with pytest.raises(UserError, match=r"Set collector\.mode=inline"):
        open_parallel("CartPole-v1", library="vector")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "keys"),
    [
        *(
            (name, ())
            for name in ("a2c", "reinforce", "td3", "ddpg", "crossq", "redq", "iql_online", "cql_online")
        ),
        ("discrete_sac", ("env.kwargs.discrete=true",)),
        ("sac", ("collector.mode=async",)),
        ("dreamer", ("env.task=null", "env.from_pixels=null", "env.frame_skip=null", "env.image_size=null")),
    ],
)
def test_every_kind_of_online_script_trains(script, keys, tmp_path):
    env = (
        "env.library=vector",
        "env.name=probe_vector_envs:ProbeCountdown-v0",
        "collector.env_per_collector=2",
    )
    assert 3 <= train(script, tmp_path, *env, *keys) <= 21


@pytest.mark.slow
def test_ppo_learns_the_vector_cartpole(tmp_path):
    config = {"preset": "ppo/cartpole", "env.library": "vector", "compile.compile": False, "device": "cpu"}
    run = sotarl.train("ppo", config | {"collector.total_frames": 30_000}, folder=tmp_path)
    assert run.objective > 400
