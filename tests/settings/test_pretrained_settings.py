"""What `pretrained=` takes from the earlier run."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from helpers import (
    budget,
    checkpoint,
    compose,
    settings,
    slow_except,
    small_task,
    train,
)

from sotarl import UserError
from sotarl.algos.sac.sac import SAC
from sotarl.common.config.keys import flatten
from sotarl.scripts import Script
from sotarl.settings.compose import from_dict


def earlier_run(name, *overrides):
    """The two files that the settings come from."""
    Path("earlier").mkdir()
    Path("earlier/config.yaml").write_text(yaml.safe_dump(compose(name, *overrides).model_dump(mode="json")))
    Path("earlier/summary.json").write_text(
        json.dumps({"format_version": 1, "algorithm": name, "variant": None})
    )


def inherited(name, *words):
    return flatten(settings(name, "pretrained=earlier", *words))


@pytest.mark.parametrize("name", slow_except(["ppo", "td3"]))
def test_every_script_starts_from_its_own_run(name):
    train(name, "earlier", *small_task(name), "optim.lr=0.002", budget(name, 160))
    own_code = [key for key in small_task(name) if ":" in key]  # It is trusted only if it is typed again.
    train(name, "later", "pretrained=earlier", *own_code, "optim.lr=0", "seed=1", budget(name, 160))
    before = checkpoint("earlier")["loop"]["agent"]
    after = checkpoint("later")["loop"]["agent"]
    modules = tuple(f"{module}." for module in Script(name).load().policy_modules)
    # These act with an average of the trained weights, which goes on moving towards them.
    modules = {"self_play": ("model.",), "flow_bc": ("flow.", "guess.")}.get(name, modules)
    weights = [key for key in before if key.startswith(modules) and key.endswith("weight")]
    assert weights
    # These two project their weights to norm 1 after each step, which rounds even at a rate of 0.
    rounding = 1e-5 * (name in ("flashsac", "xqc"))
    for key in weights:
        torch.testing.assert_close(after[key], before[key], rtol=rounding, atol=0)


def test_the_budget_the_seed_and_schedules_are_the_new_runs_own():
    own = ["optim.gradient_steps=7", "optim.anneal_lr=true", "optim.cosine_lr=true", "env.seed=4"]
    earlier_run("iql_offline", *own, "optim.gamma=0.5", "loss.expectile=0.6")
    config = inherited("iql_offline", "loss.expectile=0.9")
    assert (config["optim.gamma"], config["network.hidden_sizes"], config["loss.expectile"]) == (
        0.5,
        [32, 32],
        0.9,
    )
    assert (config["optim.gradient_steps"], config["seed"], config["env.seed"]) == (1_000_000, 0, 0)
    assert not config["optim.anneal_lr"] and not config["optim.cosine_lr"]
    assert config["pretrained"] == str(Path("earlier").resolve())


def test_a_preset_wins_over_the_same_algorithm_and_a_subclass_inherits():
    class Mine(SAC):
        pass

    earlier_run(
        "sac", "optim.gamma=0.5", "optim.utd_ratio=3", "loss.alpha_init=0.2", "collector.env_per_collector=2"
    )
    config = flatten(
        from_dict(Script.of_class(Mine), {"pretrained": Path("earlier"), "preset": "sac/pendulum"})
    )
    assert (config["optim.gamma"], config["optim.utd_ratio"], config["collector.frames_per_batch"]) == (
        0.98,
        3,
        2,
    )
    with pytest.raises(UserError, match=r"loss\.alpha_init shaped what"):
        inherited("sac", "loss.alpha_init=1")
    with pytest.raises(UserError, match="holds a run of sac"):
        inherited("td3")


@pytest.mark.parametrize(
    ("earlier", "later"), [("td3_bc", "td3"), ("cql_online", "sac"), ("sac", "rlpd"), ("flashsac", "xqc")]
)
def test_a_variant_and_the_algorithm_that_it_builds_on_are_related(earlier, later):
    earlier_run(earlier, "env.name=Pendulum-v1", "optim.lr=0.5")
    assert inherited(later)["optim.lr"] == 0.5
    with pytest.raises(UserError, match=f"holds a run of {earlier}"):
        inherited("ddpg")


def test_an_offline_run_wins_over_a_preset_and_says_so(capsys):
    earlier_run("iql_offline", "env.name=Pendulum-v1", "optim.lr=0.5", "replay_buffer.dataset=/data.hdf5")
    config = inherited("iql_online", "preset=iql_online/pendulum", "optim.actor_lr=0.25")
    assert (config["optim.lr"], config["collector.init_random_frames"]) == (0.5, 0)
    assert (config["collector.total_frames"], config["optim.actor_lr_ratio"]) == (30_000, 0.5)
    assert "replaces these keys of preset=iql_online/pendulum: " in capsys.readouterr().out


def test_another_env_does_not_get_the_old_ones_arguments():
    earlier_run("sac", "env.library=dm_control", "env.name=cartpole", "env.task=balance", "env.kwargs.a=1")
    keys = ("env.library", "env.task", "env.kwargs")
    for typed, expected in [
        (["env.task=swingup", "env.kwargs.b=2"], ["dm_control", "swingup", {"a": 1, "b": 2}]),
        (["env.name=Pendulum-v1"], ["gymnasium", None, {}]),
        (["env.name=acrobot", "env.task=swingup"], ["dm_control", "swingup", {}]),
    ]:
        config = inherited("sac", *typed)
        assert [config[key] for key in keys] == expected


def test_an_env_from_python_must_be_given_again():
    earlier_run("sac", "env.library=python", "env.name=Pendulum-v1")
    with pytest.raises(UserError, match="was given from Python"):
        inherited("sac")
    assert inherited("sac", "env.name=Pendulum-v1")["env.library"] == "gymnasium"


def test_code_that_the_earlier_run_names_needs_trust_or_its_key():
    code = ["env.name=earlier.envs:Mine-v0", "network.encoder=earlier.nets:Mine"]
    earlier_run("sac", *code)
    for typed, message in [([], r"env\.name would import"), (code[:1], r"network\.encoder would import")]:
        with pytest.raises(UserError, match=message):
            inherited("sac", *typed)
    assert inherited("sac", *code) == flatten(from_dict(Script("sac"), {"pretrained": "earlier"}, trust=True))
