"""MR.Q learns from an image, minds an episode's end, and takes rewards of any scale."""

import pytest
from helpers import checkpoint, train

from sotarl.common.batches.lookahead import LookaheadReplay

SLOW = pytest.mark.slow
SETTINGS = [
    *("collector.total_frames=520", "collector.init_random_frames=400", "optim.utd_ratio=1", "optim.lr=5e-3"),
    *(
        "optim.gamma=0.9",
        "optim.actor_lr_ratio=0.2",
        "optim.target_update_interval=20",
        "logger.num_test_episodes=40",
    ),
    *(f"{key}=1000000" for key in ("logger.eval_iter", "logger.log_iter", "checkpoint.interval")),
]
# Stacks give many observations. With two, one untrained discrete policy in four would be right.
DISCRETE = ["env.kwargs.discrete=true", "env.frame_stack=3"]
DISCRETE += ["collector.total_frames=700", "optim.batch_size=64", "optim.actor_lr_ratio=1"]
# Its images move by up to a pixel.
SIDE = ["env.name=tiny_envs:Side-v0", "network.conv_channels=[8]", "loss.image_shift=0.17"]
LEDGE = ["env.name=tiny_envs:Ledge-v0", "env.kwargs.pixels=false"]
CASES = {
    "image": (SIDE, 1),
    "image, discrete": ([*SIDE, *DISCRETE], 1),
    "end": (LEDGE, 1),
    "end, discrete": ([*LEDGE, *DISCRETE], 1),
    "large rewards": (LEDGE, 1000),
    "small rewards": (LEDGE, 0.001),
}
QUICK = ("image", "end")


def share_of_the_best_return(case, folder, *overrides):
    task, scale = CASES[case]
    return train("mrq", folder, *SETTINGS, *task, f"env.kwargs.scale={scale}", *overrides) / scale


@pytest.mark.parametrize(
    "case", [case if case in QUICK else pytest.param(case, marks=SLOW) for case in CASES]
)
def test_learns(case, tmp_path):
    assert share_of_the_best_return(case, tmp_path) > 0.9


@SLOW
@pytest.mark.parametrize("case", CASES)
def test_does_not_learn_with_a_rate_of_zero(case, tmp_path):
    assert share_of_the_best_return(case, tmp_path, "optim.lr=0") < 0.7


@SLOW
def test_goes_over_the_ledge_if_ends_are_hidden_from_it(tmp_path, monkeypatch):
    def add_as_time_limits(replay, transitions, add=LookaheadReplay.add):
        add(replay, transitions | {("next", "terminated"): transitions["next", "terminated"] & False})

    monkeypatch.setattr(LookaheadReplay, "add", add_as_time_limits)
    assert share_of_the_best_return("end, discrete", tmp_path, "replay_buffer.n_step=1") < 0.3


def test_pretrained_values_keep_their_unit_where_no_step_has_paid_yet(tmp_path):
    train("mrq", tmp_path / "paid", *LEDGE, "env.kwargs.scale=5")
    train("mrq", tmp_path / "unpaid", *LEDGE, "env.kwargs.scale=0", f"pretrained={tmp_path / 'paid'}")
    before, after = (checkpoint(tmp_path / name)["loop"]["agent"] for name in ("paid", "unpaid"))
    assert after["target_reward_scale"] == before["reward_scale"] > 0
