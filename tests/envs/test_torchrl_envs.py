import numpy as np
import pytest
import torch
from env_helpers import assert_same_steps, open_envs, play
from helpers import metrics, train

from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError
from sotarl.deploy.scoring import score_policy

NOISY = "probe_envbases:Noisy"
SHORT = ("env.library=torchrl", "collector.init_random_frames=12", "logger.max_test_steps=8")


def open_noisy(rows, seeding=EnvSeeding(0), action="bounded", **keys):  # noqa: B008
    return open_envs(
        NOISY, rows or 1, seeding, library="torchrl", kwargs={"rows": rows, "action": action}, **keys
    )


@pytest.mark.parametrize("rows", [None, 3])
def test_an_env_neither_moves_nor_reads_the_global_stream(rows):
    torch.manual_seed(0)
    untouched = torch.get_rng_state()
    with open_noisy(rows) as envs, open_noisy(rows, EnvSeeding(0, evaluation=True)) as evaluation:
        first = envs.reset()
        quiet = play(envs, 1) + play(envs, 4)
        assert not np.array_equal(evaluation.reset(), first)
        assert torch.equal(torch.get_rng_state(), untouched)
        envs.reset()
        busy = play(envs, 1)
        torch.rand(9), play(evaluation, 2)
        assert_same_steps(busy + play(envs, 4), quiet)
    assert len({step.next_observation[0, 1] for step in quiet}) == 5


def test_a_transformed_batch_truncates_and_hides_its_step_count():
    with open_envs("probe_envbases:limited_pendulums", 2, library="torchrl", kwargs={"rows": 2}) as envs:
        first = envs.reset()
        last = play(envs, 5)[-1]
    assert first.shape == (2, 3) and not np.array_equal(*first)
    assert last.done.all() and not last.terminated.any()
    assert not np.array_equal(last.observation, last.next_observation)


@pytest.mark.parametrize("rows", [None, 2])
@pytest.mark.parametrize(
    ("kind", "action", "expected"),
    [
        ("bounded", [0.5], [7.5]),
        ("categorical", [2], 2),
        ("one_hot", [2], [0, 0, 1]),
        ("multi", [1, 2], [1, 2]),
        ("multi_one_hot", [1, 0], [0, 1, 1, 0, 0]),
    ],
)
def test_actions_arrive_in_the_envs_own_spec(kind, action, expected, rows):
    with open_noisy(rows, action=kind) as envs:
        envs.reset()
        envs.step(np.array([action] * envs.count, envs.spec.action.zeros().dtype))
        env = envs.backend.env
    assert env.last_action.tolist() == ([expected] * rows if rows else expected)


def test_a_batch_trains_resumes_and_is_scored_only_on_trust(tmp_path, capsys):
    keys = f"env.name={NOISY}", "env.kwargs.rows=3", "collector.env_per_collector=3", *SHORT
    for frames in (15, 24):
        assert train("sac", tmp_path, *keys, f"collector.total_frames={frames}") == 2.5
    assert metrics(tmp_path)[-1]["train/updates"] == 12
    assert "so they restart" in capsys.readouterr().out
    for overrides in ([], [f"env.name={NOISY}"]):
        with pytest.raises(UserError, match="--trust"):
            score_policy(str(tmp_path), overrides, None, trust=False)
    assert score_policy(str(tmp_path), ["logger.num_test_episodes=3"], None, trust=True)["eval/reward"] == 3


def test_a_dotted_name_needs_trust_too(tmp_path):
    train("sac", tmp_path, "env.name=probe_envbases.Noisy", *SHORT, "collector.total_frames=2")
    with pytest.raises(UserError, match=r"would import 'probe_envbases\.Noisy'"):
        score_policy(str(tmp_path), [], None, trust=False)
    assert score_policy(str(tmp_path), [f"env.name={NOISY}"], None, trust=False)["eval/reward"] == 2


@pytest.mark.parametrize(
    ("name", "count", "keys", "message"),
    [
        (NOISY, 2, {"kwargs": {"rows": 3}}, "collector.env_per_collector=3"),
        (NOISY, 3, {"kwargs": {"rows": 3}, "frame_skip": 2}, "env.frame_skip"),
        (NOISY, 1, {"kwargs": {"row": 3}}, "env.kwargs does not fit"),
        (NOISY, 1, {"from_pixels": True}, "env.from_pixels"),
        ("probe_envs:Counter", 1, {}, "needs an EnvBase"),
        ("Noisy", 1, {}, "with its module"),
    ],
)
def test_bad_keys_are_refused(name, count, keys, message):
    with pytest.raises(UserError, match=message):
        open_envs(name, count, library="torchrl", **keys)
