"""Ranks agree on PPO's rate, and on where its epochs end. This file is also what each rank runs."""

import pytest
import torch
from helpers import assert_identical, checkpoint
from launching import run_ranks

import sotarl
from sotarl.common.storage.checkpoints import Checkpoints

TASK = {"budget": "smoke", "device": "cpu", "env.name": "Pendulum-v1", "logger.num_test_episodes": 0}
STEPS = {"collector.total_frames": 1024, "optim.epochs": 8, "optim.lr": 1e-3, "optim.target_kl": 1e-3}


@pytest.mark.slow
def test_both_ranks_take_the_same_steps(tmp_path):
    run_ranks(2, __file__, cwd=tmp_path)
    for adapts in (False, True):
        folder = tmp_path / str(adapts)
        first = checkpoint(folder)["loop"]
        second = torch.load(Checkpoints(folder).latest() / "rank_1/state.pt")["loop"]
        assert_identical(first["agent"], second["agent"])
        assert first["updates"] == second["updates"]
        assert first["agent"]["optim.rate_control.factor"] != 1 if adapts else first["updates"] < 128


if __name__ == "__main__":
    for adapts in (False, True):
        sotarl.train("ppo", TASK | STEPS | {"optim.adaptive_lr": adapts}, folder=str(adapts))
