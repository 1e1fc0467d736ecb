"""A run folder or a policy imports the code that it names only with the user's consent."""

import sys

import pytest
import torch
from python_envs import SMOKE, make_walk

import sotarl
from sotarl.common.trust import require_trust


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"env": {"name": "theirs:Foo-v0"}}, "env.name"),
        ({"env": {"name": "theirs.make", "library": "torchrl"}}, "env.name"),
        ({"env": {"name": "Foo-v0", "wrappers": [{"theirs.Wrapper": {}}]}}, "env.wrappers"),
        ({"logger": {"test_env": {"name": "theirs:Foo-v0"}}}, "logger.test_env.name"),
        (
            {"env": {"name": "theirs:x", "library": "python"}, "logger": {"test_env": {"library": "gym"}}},
            "env.name",
        ),
        ({"network": {"encoder": "theirs:Encoder"}}, "network.encoder"),
    ],
)
def test_each_key_that_names_code_needs_consent(config, key):
    with pytest.raises(sotarl.UserError, match=f"{key} would import 'theirs"):
        require_trust(config, "This run")
    require_trust(config, "This run", typed=[key])
    require_trust(config, "This run", trusted=True)


def test_a_policy_imports_its_encoder_only_when_trusted(tmp_path, monkeypatch):
    module = "from torch import nn\nclass Plain(nn.Identity): ...\n"
    (tmp_path / "their_encoder.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    file = sotarl.train("ppo", SMOKE, env=make_walk, folder=tmp_path / "run").folder / "policy.pt"
    saved = torch.load(file)
    saved["config"]["network"]["encoder"] = "their_encoder:Plain"
    torch.save(saved, file)

    with pytest.raises(sotarl.UserError, match=r"network\.encoder would import"):
        sotarl.load_policy(file)
    assert "their_encoder" not in sys.modules
    policy = sotarl.load_policy(file, trust=True)
    assert "their_encoder" in sys.modules and policy([0]).shape == (1,)
