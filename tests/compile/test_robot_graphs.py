"""A critic with entries of its own, and PPO's KL keys, inside the graph."""

import pytest
from test_graphs import MEMORY, assert_agrees_with_eager

ENTRIES = "env.name=entry_envs:Entries"
CASES = [
    ("ppo", [ENTRIES, "optim.adaptive_lr=true", "optim.clip_separately=true"]),
    pytest.param(
        "ppo", [ENTRIES, "optim.target_kl=1e-5", "network.recurrent=gru", *MEMORY], marks=pytest.mark.slow
    ),
    pytest.param("sac", [ENTRIES, "env.kwargs.layout=pixel_actor"], marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_traced_once_they_agree_with_eager(name, options, replayed):
    assert_agrees_with_eager(name, ["compile.compile=true"], *options)
    assert replayed
