"""Settings from a Python dict."""

import logging
import sys
from pathlib import Path

import hydra
import numpy as np
import pytest
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf
from torch import nn

from sotarl import UserError
from sotarl.common.agent import Agent
from sotarl.common.config import OfflineConfig, OffPolicyConfig, OnPolicyConfig, Section
from sotarl.common.config.keys import dotted, flatten
from sotarl.common.config.validation import validate
from sotarl.scripts import Script
from sotarl.settings.compose import from_dict, from_overrides

SAC = Script("sac")
RING = {}
RING["env"] = RING


def test_dotted_and_nested_keys_mean_what_the_command_line_does():
    values = {"preset": "sac/pendulum", "env": {"seed": np.int64(3), "kwargs": {"g": np.float32(0.5)}}}
    values |= {"collector.env_per_collector": 4, "network.hidden_sizes": (8, 9), "loss.tau": 0.25}
    config = from_dict(SAC, values)
    words = "preset=sac/pendulum env.seed=3 env.kwargs.g=0.5 collector.env_per_collector=4"
    assert config == from_overrides(SAC, [*words.split(), "network.hidden_sizes=[8,9]", "loss.tau=0.25"])
    assert (config["seed"], config["collector"]["frames_per_batch"]) == (3, 4)
    assert (config["env"]["name"], config["optim"]["target_update_polyak"]) == ("Pendulum-v1", 0.75)


def test_a_class_stays_the_class_and_a_path_stays_text():
    class Encoder(nn.Module):
        pass

    path = Path("é, [${x}]")
    config = from_dict(
        SAC, {"network": {"encoder": Encoder}, "replay_buffer.scratch_dir": path, "preset": None}
    )
    assert config["network"]["encoder"] is Encoder
    assert config["replay_buffer"]["scratch_dir"] == str(path)


def test_flattening():
    values = {"env": {"name": "x", "kwargs": {"g": 1}}, "optim.lr": 2, "logger": {"test_env.name": "y"}}
    assert dotted(values) == {"env.name": "x", "env.kwargs.g": 1, "optim.lr": 2, "logger.test_env.name": "y"}
    config = {"seed": 1, "env": {"kwargs": {"g": 1}}, "replay_buffer": {"columns": {"time": "t"}}}
    assert flatten(config) == {"seed": 1, "env.kwargs": {"g": 1}, "replay_buffer.columns.time": "t"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"optim.lrr": 1}, "Did you mean 'optim.lr'"),
        ({"optim.lr": True}, "should be a number"),
        ({"optim": 3}, "optim is a section"),
        ({"optim.lr": 1, "optim": {"lr": 2}}, "optim.lr is given twice"),
        ({"env.kwargs.model": object()}, "env.kwargs.model is of type object"),
        ({"network.hidden_sizes": nn.Flatten()}, "cannot hold"),
        ({"logger.exp_name": "${open"}, "logger.exp_name cannot be resolved"),
        ({"preset": "nowhere"}, "There is no preset 'nowhere'"),
        ({"hydra.run.dir": "x"}, "give folder="),
        ({"resume": "nowhere"}, "not a run folder"),
        ({1: 2}, "The key 1 is not text"),
        (RING, "20 levels"),
        (["seed=1"], "must be a dict"),
    ],
)
def test_only_user_errors(values, message):
    with pytest.raises(UserError, match=message):
        validate(SAC.config_type, from_dict(SAC, values))


def test_inside_a_users_hydra_app(tmp_path):
    Path("preset").mkdir()
    Path("preset/mine.yaml").write_text("optim.gamma: 0.5\n")
    Path("app.yaml").write_text("training:\n  preset: mine\n  network: {hidden_sizes: [7]}\n")
    before = (list(sys.argv), list(logging.getLogger().handlers))
    with hydra.initialize_config_dir(str(tmp_path), job_name="theirs", version_base="1.2"):
        theirs = GlobalHydra.instance().hydra
        config = from_dict(SAC, hydra.compose("app").training)
        assert GlobalHydra.instance().hydra is theirs
        assert (JobRuntime().get("name"), str(hydra.version.getbase())) == ("theirs", "1.2")
        assert OmegaConf.to_container(hydra.compose("app")).keys() == {"training"}
    assert (config["optim"]["gamma"], config["network"]["hidden_sizes"]) == (0.5, [7])
    assert (sys.argv, logging.getLogger().handlers) == before
    assert not GlobalHydra.instance().is_initialized()


class OwnLoss(Section):
    bonus: float = 1.0


@pytest.mark.parametrize("plain_type", [OffPolicyConfig, OnPolicyConfig, OfflineConfig])
def test_an_agent_that_builds_on_none_of_ours(plain_type):
    class OwnConfig(plain_type):
        loss: OwnLoss = OwnLoss()

    class Own(Agent):
        config_type = OwnConfig

    Path("preset").mkdir()
    Path("preset/mine.yaml").write_text("env.name: Mine-v0\n")
    script = Script(f"generic/{plain_type.loop}", Own)
    cfg = OwnConfig(**from_dict(script, {"preset": "mine", "budget": "smoke", "loss.bonus": 2}))
    assert (cfg.env.name, cfg.total_steps, cfg.loss.bonus) == ("Mine-v0", 256, 2)
