import numpy as np
import pytest
from env_helpers import open_envs, play
from helpers import metrics, open_loop, train

from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError

BREAKOUT = "ALE/Breakout-v5"
TINY = ("replay_buffer.size=512", "optim.batch_size=4", "logger.max_test_steps=5")


@pytest.mark.parametrize(
    ("name", "skip", "expected"),
    [(BREAKOUT, None, 4), ("BreakoutNoFrameskip-v4", 2, 2), ("ale_py:Breakout-v4", None, 4)],
)
def test_frames_are_skipped_once(name, skip, expected):
    with open_envs(name, frame_skip=skip, frame_stack=2, image_size=42) as envs:
        assert envs.reset().shape == (1, 2, 42, 42)
        assert envs.spec.observation.frame_stack == 2
        game = envs.backend.env
        first, second = (game.step(np.zeros(1, np.int64))[-1]["frame_number"].item() for _ in range(2))
    assert second - first == expected


def test_scores_are_whole_unclipped_games():
    raw_options = {"reward_clipping": False, "episodic_life": False}
    with (
        open_envs("ALE/SpaceInvaders-v5") as envs,
        open_envs("ALE/SpaceInvaders-v5", kwargs=raw_options) as raw,
    ):
        envs.reset(), raw.reset()
        steps = play(envs, 900)
        raw_steps = play(raw, 900)
    game = next(episode for step in steps for episode in step.episodes)
    steps = steps[: game.length]
    raw_steps = raw_steps[: game.length]
    assert game.reward == sum(step.reward.item() for step in raw_steps)
    assert {step.reward.item() for step in steps} == {0, 1}
    assert game.reward >= 5 * sum(step.reward.item() for step in steps)
    assert [sum(step.terminated.item() for step in run) for run in (steps, raw_steps)] == [3, 1]
    lost_life = next(step for step in steps if step.terminated.item())
    np.testing.assert_array_equal(lost_life.observation, lost_life.next_observation)


def test_the_step_limit_truncates_at_the_true_last_stack():
    with open_envs(BREAKOUT, seeding=EnvSeeding(0, step_limit=6), max_episode_steps=9) as envs:
        envs.reset()
        *_, before, last = play(envs, 6)
    assert last.episodes == [(0, 0, 6, {})] and last.done.item() and not last.terminated.item()
    np.testing.assert_array_equal(last.next_observation[0, :3], before.observation[0, 1:])
    assert not last.observation[0, :3].any()


@pytest.mark.filterwarnings("error")
def test_the_buffer_returns_the_stacks_around_lost_lives():
    with open_loop("dqn", f"env.name={BREAKOUT}", "collector.init_random_frames=300", *TINY) as loop:
        keys = ("observation", ("next", "observation"), ("next", "terminated"))
        seen = set()
        for _ in range(300):
            transitions = loop.collector.step()
            loop.replay.buffer.extend(transitions)
            seen.add(tuple(transitions[key].tobytes() for key in keys))
        rows = [row for _ in range(200) for row in loop.replay.buffer.sample()]
        assert loop.collector.episodes
    assert all(tuple(row[key].numpy().tobytes() for key in keys) in seen for row in rows)
    assert any(row["next", "terminated"] for row in rows)


def test_a_run_resumes_and_says_what_restarts(tmp_path, capsys):
    for frames in (16, 24):
        budget = f"collector.total_frames={frames}", "collector.init_random_frames=8"
        train("dqn", tmp_path, f"env.name={BREAKOUT}", *budget, *TINY)
    assert "the running episodes cannot be replayed" in capsys.readouterr().out
    assert [row["step"] for row in metrics(tmp_path)] == [16, 24]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("ALE/Breakuot-v5", {}, "Did you mean 'ALE/Breakout-v5'"),
        (BREAKOUT, {"kwargs": {"frameskip": 2}}, "env.frame_skip"),
        (BREAKOUT, {"kwargs": {"life_loss_info": True}}, "no env.kwargs.life_loss_info"),
        (BREAKOUT, {"wrappers": ["gymnasium.wrappers.ClipReward"]}, "env.wrappers"),
        (BREAKOUT, {"from_pixels": False}, "env.from_pixels"),
    ],
)
def test_no_key_is_ignored(name, keys, message):
    with pytest.raises(UserError, match=message):
        open_envs(name, **keys)
