"""Compiled convolutions do what eager ones do."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from test_graphs import assert_agrees_with_eager


class Noise(gymnasium.Env):
    """Random images or grids, not square and with several channels, so that a swap of axes shows."""

    action_space = spaces.Discrete(2)

    def __init__(self, size, grid=False):
        shape = (size, size + 4, 3)
        self.observation_space = spaces.Box(0, 1, shape) if grid else spaces.Box(0, 255, shape, np.uint8)

    def observe(self):
        space = self.observation_space
        return self.np_random.uniform(space.low, space.high).astype(space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(action), False, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "encoder", "size"),
    [
        ("dqn", "auto", 44),  # Large enough for DQN's own kernels and strides.
        ("dqn", "cnn", 8),
        ("dqn", "impala", 12),
        ("dreamer", "auto", 24),
        ("dreamer_v3", "auto", 10),
        ("mrq", "auto", 24),  # Its images shift by up to a pixel.
    ],
)
def test_a_compiled_image_network_agrees_with_eager(name, encoder, size):
    task = [
        "env.name=test_image_graphs:Noise",
        "env.library=gymnasium",
        "env.task=null",
        f"env.kwargs.size={size}",
        f"env.kwargs.grid={encoder == 'cnn'}",
    ]
    assert_agrees_with_eager(name, ["compile.compile=true"], *task, f"network.encoder={encoder}")
