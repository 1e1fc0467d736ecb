"""Held-out episodes: which they are, the loss on them, the best policy, and the verdict."""

import dataclasses

import numpy as np
import pytest
import torch
import yaml
from helpers import assert_same_training, checkpoint, main, metrics, open_loop, refusal, summary, train

import sotarl
from sotarl.common.datasets.held_out import hold_out
from sotarl.common.datasets.load import load_dataset


def write(path, observations, actions, lengths):
    is_last = np.isin(np.arange(sum(lengths)), np.cumsum(lengths) - 1)
    np.savez(path, observations=np.float32(observations), actions=actions, terminals=is_last)
    return f"replay_buffer.dataset={path}"


def numbered(tmp_path, lengths):
    """Each observation is its episode's number. The actions go from -1 to 1 in each episode."""
    episodes = np.arange(len(lengths)).repeat(lengths)[:, None]
    actions = np.concatenate([np.linspace(-1, 1, length) for length in lengths])[:, None]
    return write(tmp_path / "data.npz", episodes, actions, lengths)


def dataset_of(tmp_path, lengths):
    numbered(tmp_path, lengths)
    return load_dataset(str(tmp_path / "data.npz"), None, False, None, needs_rewards=False)


@pytest.mark.parametrize(
    ("lengths", "share", "count"),
    [([4] * 4, 0.1, 0), ([4] * 5, 0.01, 1), ([4] * 40, 0.1, 4), ([4] * 40, 0, 0), ([1] * 40, 0.1, 0)],
)
def test_how_many_episodes_are_held_out(lengths, share, count, tmp_path):
    assert len(hold_out(dataset_of(tmp_path, lengths), share).held_out) == count


def test_an_episode_with_most_of_the_rows_stays_in_training(tmp_path):
    for place in range(5):
        dataset = dataset_of(tmp_path, np.roll([100, 4, 4, 4, 4], place))
        assert place not in hold_out(dataset, 0.5).held_out


def test_a_files_own_split_is_kept(tmp_path):
    dataset = dataclasses.replace(dataset_of(tmp_path, [4] * 3), held_out=(1,))
    assert hold_out(dataset, 0.1).held_out == (1,)
    assert hold_out(dataset, 0).held_out == ()


def test_episodes_of_one_step_neither_undo_a_files_split_nor_leave_a_side_empty(tmp_path):
    dataset = dataclasses.replace(dataset_of(tmp_path, [4, 4, 1, 4]), held_out=(1, 2))
    assert hold_out(dataset, 0.1).held_out == (1, 2)
    assert hold_out(dataclasses.replace(dataset, held_out=(2,)), 0.1).held_out == ()
    assert hold_out(dataset_of(tmp_path, [1] * 10 + [2]), 0.1).held_out == ()


@pytest.mark.parametrize("script", ["bc", "flow_bc"])
def test_neither_batches_nor_statistics_see_a_held_out_episode(script, tmp_path):
    held_out = hold_out(dataset_of(tmp_path, [4] * 20), 0.1).held_out
    kept = sorted(set(range(20)) - set(held_out))
    with open_loop(script, numbered(tmp_path, [4] * 20), "optim.batch_size=500", "seed=3") as loop:
        states = loop.agent.normalizer.states
        seen = loop.learner.batches.sample()["observation"] / states.gain + states.centre
    assert seen.round().unique().tolist() == kept
    assert (states.mean.item(), states.variance.item()) == pytest.approx((np.mean(kept), np.var(kept)))


def test_the_losses_by_hand(tmp_path):
    """The actions are -1, -0.5, 0, 0.5 and 1. Two are taken of each plan, from the second step on."""
    keys = ["network.chunk_length=3", "network.acting_length=2"]
    with open_loop("bc", numbered(tmp_path, [5] * 5), *keys) as loop:
        wanted = np.array([-0.5, 0, 0, 0.5, 0.5, 1, 1])
        loop.agent.plans = lambda seen: torch.full((len(seen), 3, 1), 0.25)
        found = loop.pop_metrics()
        assert found["validation/loss"] == pytest.approx(abs(wanted - 0.25).mean())
        assert found["validation/repeat_loss"] == pytest.approx((4 * 0.5 + 3 * 1) / 7)


def test_a_wrong_choice_counts_as_one_whatever_its_number(tmp_path):
    data = write(tmp_path / "data.npz", np.zeros((25, 1)), np.tile([0, 0, 0, 7, 3], 5), [5] * 5)
    with open_loop("bc", data) as loop:
        loop.agent.plans = lambda seen: torch.full((len(seen), 1, 1), 7)
        found = loop.pop_metrics()
    assert (found["validation/loss"], found["validation/repeat_loss"]) == (0.75, 0.5)


def test_validation_has_fixed_noise_and_does_not_change_the_training(tmp_path):
    data = numbered(tmp_path, [6] * 10)
    for name, interval in ("often", 8), ("seldom", 32):
        train("flow_bc", tmp_path / name, data, "optim.gradient_steps=32", f"logger.log_iter={interval}")
    assert_same_training(tmp_path / "often", tmp_path / "seldom")
    often, seldom = (metrics(tmp_path / name)[-1]["validation/loss"] for name in ("often", "seldom"))
    assert often == seldom


def verdict_on(tmp_path, episodes, noise, *keys):
    random = np.random.default_rng(0)
    observations = random.normal(size=(8 * episodes, 10))
    actions = observations[:, :1] + random.normal(0, noise, (8 * episodes, 1))
    data = write(tmp_path / "data.npz", observations, actions, [8] * episodes)
    train("bc", tmp_path / "run", data, "logger.log_iter=16", "optim.lr=1e-2", *keys)
    return summary(tmp_path / "run")["verdict"]


def test_a_run_that_overfits_says_so_and_keeps_its_best_policy(tmp_path):
    verdict = verdict_on(tmp_path, 12, 0.5, "replay_buffer.validation_share=0.3")
    best = min(metrics(tmp_path / "run"), key=lambda row: row["validation/loss"])
    assert torch.load(tmp_path / "run/best_policy.pt")["step"] == best["step"] < 256
    assert f"at step {best['step']} (best_policy.pt)" in verdict["text"]
    assert [text[:19] for text in verdict["findings"]] == ["The policy overfits"]
    sotarl.load_policy(tmp_path / "run/best_policy.pt")


@pytest.mark.parametrize("episodes", [5, 0])
def test_patience_ends_a_run_whose_validation_loss_stops_falling(episodes, tmp_path):
    keys = ["replay_buffer.validation_share=0.3", "stop.patience=3", f"logger.num_test_episodes={episodes}"]
    verdict_on(tmp_path, 12, 0.5, *keys)
    losses = [row["validation/loss"] for row in metrics(tmp_path / "run")]
    assert summary(tmp_path / "run")["stopped_by"] == "stop.patience"
    assert np.argmin(losses) == len(losses) - 4 and len(losses) < 16
    main("bc", f"resume={tmp_path / 'run'}")
    assert len(metrics(tmp_path / "run")) == len(losses)


def test_patience_is_refused_if_nothing_is_held_out(tmp_path, capsys):
    keys = [numbered(tmp_path, [4] * 4), "budget=smoke", "stop.patience=3"]
    assert "stop.patience needs evaluations or, in bc" in refusal(capsys, "bc", *keys)


def test_wider_actions_than_a_pretrained_policys_do_not_blame_an_env(tmp_path, capsys):
    train("bc", tmp_path / "run", numbered(tmp_path, [4] * 4), "optim.gradient_steps=1")
    wider = write(tmp_path / "wide.npz", np.zeros((8, 1)), np.linspace(-5, 5, 8), [8])
    message = refusal(capsys, "bc", f"pretrained={tmp_path / 'run'}", wider, "budget=smoke")
    assert "far outside the saved policy's bounds, -1 to 1." in message and "without pretrained=" in message


def test_a_healthy_run_beats_repeating_and_says_what_it_did_not_check(tmp_path):
    verdict = verdict_on(tmp_path, 200, 0.2)
    assert (verdict["learnt"], verdict["beats_repeating"], verdict["findings"]) == (None, True, [])
    assert verdict["validation_loss"] < 0.3 * verdict["repeat_loss"]
    assert "20 held-out episodes" in verdict["text"] and "not whether it does the task" in verdict["text"]


@pytest.mark.parametrize(("noise", "rate"), [(100, 1e-3), (0.2, 0)])
def test_beating_the_last_action_with_a_constant_is_found_out(noise, rate, tmp_path):
    verdict = verdict_on(tmp_path, 200, noise, f"optim.lr={rate}", "optim.gradient_steps=64")
    assert verdict["beats_repeating"] and verdict["learnt"] is (None if rate else False)
    assert any(text.startswith("The observations do not help") for text in verdict["findings"])


def test_with_few_episodes_the_verdict_says_that_none_was_held_out(tmp_path):
    verdict = verdict_on(tmp_path, 4, 0.2, "optim.gradient_steps=16")
    assert "No episode was held out" in verdict["text"] and "validation_loss" not in verdict


def test_a_run_from_before_validation_goes_on_with_every_episode(tmp_path):
    keys = [numbered(tmp_path, [6] * 10), "replay_buffer.validation_share=0"]
    train("bc", tmp_path / "whole", *keys, "optim.gradient_steps=64")
    old = tmp_path / "old"
    train("bc", old, *keys, "optim.gradient_steps=32")
    config = yaml.safe_load((old / "config.yaml").read_text())
    del config["replay_buffer"]["validation_share"]
    (old / "config.yaml").write_text(yaml.safe_dump(config))
    policy = torch.load(old / "policy.pt")
    del policy["config"]["replay_buffer"]["validation_share"]
    torch.save(policy, old / "policy.pt")

    main("bc", f"resume={old}", "optim.gradient_steps=64")
    assert checkpoint(old)["config"]["replay_buffer"]["validation_share"] == 0.1
    assert_same_training(old, tmp_path / "whole")
    assert "validation/loss" not in metrics(old)[-1]
