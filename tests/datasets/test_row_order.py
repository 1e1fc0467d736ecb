"""A file's next observations show whether each row leads to the following one."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import open_loop
from test_d4rl_layout import six_rows
from test_spellings import NO_FLAGS, at, load

from sotarl.common.datasets.load import load_dataset
from sotarl.common.errors import UserError

FOLLOWING = six_rows()["observations"] + 2


def test_a_jump_ends_a_stretch_though_the_file_has_timeouts(capsys):
    following = FOLLOWING.copy()
    following[3] = -1
    arrays = six_rows() | {"next_observations": following}
    data = load(arrays)
    assert data.lengths.tolist() == [3, 1, 2] and data.terminated.tolist() == at(5).tolist() and data.in_order
    assert "No flag marks the 1 rows" in capsys.readouterr().out
    released = replace(data, done=at(2, 5)).fingerprint
    assert load(arrays, stored_fingerprint=released).lengths.tolist() == [3, 3]


def test_half_precision_is_no_jump():
    arrays = six_rows() | {"observations": FOLLOWING - 1.9, "next_observations": np.float16(FOLLOWING + 0.1)}
    assert load(arrays).lengths.tolist() == [3, 3]


def test_a_copy_of_the_observations_is_not_their_next_ones(capsys):
    data = load(six_rows() | {"next_observations": six_rows()["observations"]})
    assert data.fingerprint == load(six_rows()).fingerprint
    assert "'next_observations' is a copy of 'observations'" in capsys.readouterr().out


def test_terminals_that_repeat_the_timeouts_get_a_note(capsys):
    load(six_rows() | {"terminals": at(2, 5), "timeouts": at(2)})
    assert "Every timeout is also a terminal" in capsys.readouterr().out


def test_episode_ends_that_do_not_reach_the_last_row_are_refused():
    with pytest.raises(UserError, match="rising to 6"):
        load(NO_FLAGS | {"episode_ends": [2, 5]})


def test_shuffled_rows_serve_only_as_single_steps(capsys):
    states = np.float32(np.arange(41)[:, None] * [1, 1, 1])
    order = np.random.default_rng(0).permutation(40)
    zeros = np.zeros((40, 1))
    observations = {"observations": states[order], "next_observations": states[order + 1]}
    np.savez("mixed.npz", **observations, actions=zeros, rewards=order, terminals=zeros, timeouts=order == 39)
    keys = ["replay_buffer.dataset=mixed.npz", "env.name=Pendulum-v1"]
    with open_loop("iql_online", *keys) as loop:
        batch = loop.replay.sample()
    assert (batch["next", "observation"] - batch["observation"] == 1).all()
    assert "not in the order of time" in capsys.readouterr().out
    with open_loop("iql_offline", *keys, "loss.scale_rewards=true") as loop:
        assert loop.agent.reward_scale == 1
    for words in (["iql_online", "replay_buffer.n_step=3"], ["dt"]):
        with pytest.raises(UserError, match="Sort the rows by episode"), open_loop(*words, *keys):
            pass


def test_chunks_doubt_the_order_even_with_no_rewards():
    walks = np.random.default_rng(0).normal(size=(500, 4, 3)).cumsum(0)
    arrays = {"observations": walks.reshape(-1, 3), "actions": np.linspace(-1, 1, 2000)}
    np.savez("in_turn.npz", **arrays)
    assert len(load_dataset("in_turn.npz", None, False, needs_rewards=False)) == 2000
    with pytest.raises(UserError, match="4 envs are logged in turn"):
        load_dataset("in_turn.npz", None, False, needs_rewards=False, needs_order=True)
