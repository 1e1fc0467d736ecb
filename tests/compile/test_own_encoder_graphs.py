"""Batch norm, dropout and layer norm in a graph do what they do in eager code."""

import pytest
from test_graphs import assert_agrees_with_eager

OWN = ["network.encoder=own_encoders:Awkward", "network.layer_norm=true"]


def test_a_replayed_trace_agrees_with_eager(replayed):
    assert_agrees_with_eager("dqn", ["compile.compile=true"], *OWN, "optim.target_update_interval=3")
    assert replayed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "crossq", "dqn", "ppo", "dt", "dreamer"])
def test_compiled_agrees_with_eager(name):
    assert_agrees_with_eager(name, ["compile.compile=true"], *OWN)
