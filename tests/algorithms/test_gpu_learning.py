"""Whole runs on a GPU learn, with every graph in use, and their policies act as well on a CPU."""

import pytest
import yaml

import sotarl

pytestmark = pytest.mark.cuda
CASES = [
    ("sac", "sac/pendulum", -250),
    ("td3", "td3/pendulum", -250),
    ("ppo", "ppo/cartpole", 400),
    ("ppo", "ppo/cartpole_tensor", 400),
]


@pytest.mark.parametrize(("name", "preset", "least_return"), CASES)
def test_a_preset_learns_on_a_gpu(name, preset, least_return, tmp_path):
    settings = {"preset": preset, "device": "cuda", "compile.compile": True, "compile.cudagraphs": True}
    run = sotarl.train(name, settings, folder=tmp_path)
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["device"] == "cuda:0"
    assert run.objective > least_return
    assert sotarl.evaluate(sotarl.load_policy(tmp_path), episodes=10)["eval/reward"] > least_return
