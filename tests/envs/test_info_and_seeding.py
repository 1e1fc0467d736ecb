"""What every kind of env passes on from `info`, and a reset with another seeding."""

import numpy as np
import pytest
from env_helpers import TRAINING, open_envs, play

from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError

NOISE = "odd_envs:OddGlobalNoise-v0"
TORCHRL = {"library": "torchrl", "max_episode_steps": 2}
BATCH = {"library": "torchrl", "kwargs": {"rows": 2}}


def test_an_episode_has_its_last_info_and_each_step_its_extras():
    options = EnvOptions(info_keys=("steps", "absent"), extras={"goal": (2,), "steps": (1,)})
    with open_envs(NOISE, 2, options=options) as envs:
        envs.reset()
        last = play(envs, 4)[-1]
    assert [episode.info for episode in last.episodes] == [{"steps": 4, "success": 1}] * 2
    np.testing.assert_array_equal(last.extras["goal"], np.float32([[4, 7]] * 2), strict=True)
    np.testing.assert_array_equal(last.extras["steps"], np.float32([[4]] * 2), strict=True)


@pytest.mark.parametrize(
    ("name", "keys", "key", "expected"),
    [
        ("probe_envbases:Noisy", TORCHRL, "count", 2),
        ("probe_envbases:Noisy", BATCH, "count", 2),
        ("ALE/Breakout-v5", {}, "lives", 5),
    ],
)
def test_other_libraries_pass_on_info(name, keys, key, expected):
    options = EnvOptions(info_keys=(key,), extras={key: ()})
    with open_envs(name, 2, EnvSeeding(0, step_limit=2), options, **keys) as envs:
        envs.reset()
        last = play(envs, 2)[-1]
    assert [episode.info for episode in last.episodes] == [{key: expected}] * 2
    assert last.extras[key].tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (EnvOptions(info_keys=("note",)), r"info\['note'\] is 'text', which is not one number"),
        (EnvOptions(info_keys=("goal",)), "not one number"),
        (EnvOptions(extras={"gaol": (2,)}), "info lacks it. Did you mean 'goal'"),
        (EnvOptions(extras={"goal": (3,)}), r"numbers of shape \(3,\)"),
        (EnvOptions(extras={"note": ()}), "but it is 'text'"),
    ],
)
def test_an_unusable_entry_is_named(options, message):
    with open_envs(NOISE, options=options) as envs, pytest.raises(UserError, match=message):
        envs.reset()
        play(envs, 4)


@pytest.mark.parametrize(
    ("name", "keys"), [("Pendulum-v1", {}), ("probe_envbases:Noisy", BATCH), ("ALE/Breakout-v5", {})]
)
def test_a_reset_takes_another_seeding_with_its_step_limit(name, keys):
    evaluation = EnvSeeding(0, evaluation=True, step_limit=1)
    with open_envs(name, 2, **keys) as envs, open_envs(name, 2, evaluation, **keys) as separate:
        first = envs.reset()
        np.testing.assert_array_equal(envs.reset(seeding=evaluation), separate.reset())
        assert [[episode.length for episode in step.episodes] for step in play(envs, 2)] == [[1, 1]] * 2
        np.testing.assert_array_equal(envs.reset(seeding=TRAINING), first)
        assert play(envs, 1)[0].episodes == []
