"""A batch that comes partly from a dataset is drawn inside the update's graph."""

import copy

import numpy as np
import pytest
import torch
from helpers import open_loop


@pytest.mark.parametrize("library", ["gymnasium", "tensor"])
def test_both_sources_are_drawn_inside_the_graph(library, tmp_path, replayed):
    random = np.random.default_rng(0)
    arrays = {"observations": random.uniform(-1, 1, (50, 3)), "actions": random.uniform(-1, 1, (50, 1))}
    np.savez(tmp_path / "data.npz", **arrays, rewards=random.random(50), terminals=np.arange(50) % 10 == 9)
    task = ["env.name=Pendulum-v1", f"env.library={library}", f"replay_buffer.dataset={tmp_path}/data.npz"]
    options = ["replay_buffer.prb=true", "replay_buffer.n_step=3"]

    def weights_after_training(compiled):
        with open_loop("rlpd", *task, *options, f"compile.compile={compiled}") as loop:
            while loop.updates < 8:
                loop.iterate()
            return copy.deepcopy(loop.agent.critics.state_dict())

    torch.testing.assert_close(weights_after_training(True), weights_after_training(False), rtol=0, atol=1e-4)
    assert replayed
