"""Every algorithm with the user's own encoder and layer norm."""

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    ALGORITHMS,
    FAMILIES,
    assert_same_training,
    budget,
    checkpoint,
    constant_rates,
    is_continuous,
    is_on_policy,
    open_loop,
    slow_except,
    small_task,
    summary,
    train,
)

import sotarl
from sotarl.algos.sac.sac import SAC

OWN = ["network.encoder=own_encoders:Awkward", "network.layer_norm=true"]
QUIET = ["logger.eval_iter=1000", "logger.num_test_episodes=1", "compile.compile=false"]
SLOW = pytest.mark.slow


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_network_trains_its_encoder_and_its_layer_norm(name):
    with open_loop(name, *small_task(name), *OWN, *QUIET) as loop:
        before = {key: value.clone() for key, value in loop.agent.state_dict().items()}
        while loop.updates < 8:
            loop.iterate()
        after = loop.agent.state_dict()

    def changes(ending):
        keys = [key for key in after if key.endswith(ending) and not key.startswith("target")]
        return {not torch.equal(before[key], after[key]) for key in keys}

    assert changes("module.trained.weight") == changes("module.norm.running_mean") == {True}
    # MR.Q's layer norm has nothing to learn.
    assert changes(("0.norm.bias", "widen.norm.bias")) == (set() if name == "mrq" else {True})
    assert changes("module.frozen.weight") == changes("module.unused.weight") == {False}


@pytest.mark.parametrize("name", slow_except(FAMILIES))
def test_it_resumes_exactly_and_its_saved_policy_is_deterministic(name, tmp_path):
    settings = [*small_task(name), *OWN, *QUIET, *constant_rates(name)]
    objective = train(name, tmp_path / "whole", *settings, budget(name, 192))
    train(name, tmp_path / "split", *settings, budget(name, 128 if is_on_policy(name) else 160))
    assert summary(tmp_path / "split")["step"] < 192
    assert train(name, tmp_path / "split", *settings, budget(name, 192)) == objective
    assert_same_training(tmp_path / "whole", tmp_path / "split")

    saved = torch.load(tmp_path / "split/policy.pt")["weights"]
    trained = checkpoint(tmp_path / "split")["loop"]["agent"]
    statistics = [key for key in saved if key.endswith("running_mean")]
    assert statistics and all(torch.equal(saved[key], trained[key]) for key in statistics)
    policy = sotarl.load_policy(tmp_path / "split")
    observations = np.random.default_rng(0).normal(size=(10, 3 if is_continuous(name) else 4))
    first = [policy(observation) for observation in observations]
    policy.reset()
    np.testing.assert_array_equal(first, [policy(observation) for observation in observations])


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_a_rollouts_targets_come_from_the_policy_that_acted(name):
    """So batch norm counts one batch for each update, and no other."""
    with open_loop(name, *small_task(name), *OWN, *QUIET) as loop:
        loop.iterate()
        for network in (loop.agent.model.network, loop.agent.model.critic):
            assert network.encoder.module.norm.num_batches_tracked == loop.updates > 0


@pytest.mark.parametrize("encoder", ["mlp", "cnn", "impala"])
@pytest.mark.parametrize("name", ["dqn", "dreamer"])
def test_built_in_encoders_train_on_images(name, encoder):
    task = ["env.name=tiny_envs:Side-v0", "env.kwargs.discrete=true", f"network.encoder={encoder}"]
    if name == "dreamer":
        task += ["env.from_pixels=false", "env.frame_skip=1"]
    with open_loop(name, *task, *QUIET) as loop:
        network = loop.agent.network if name == "dqn" else loop.agent.world_model
        first_weight = next(network.parameters())
        before = first_weight.clone()
        while not loop.updates:
            loop.iterate()
        assert first_weight.dim() == (2 if encoder == "mlp" else 4) and not torch.equal(first_weight, before)


@pytest.mark.parametrize(
    ("change", "solved"),
    [
        ("optim.lr=1e-2", True),
        ("optim.lr=0", False),
        pytest.param("network.encoder=mlp", False, marks=SLOW),
    ],
)
def test_it_learns_what_only_the_own_encoder_can_read(change, solved, tmp_path):
    settings = ["env.name=own_encoders:Parity-v0", "network.encoder=own_encoders:LastDigit", "optim.lr=1e-2"]
    settings += [*QUIET, "logger.num_test_episodes=60", "collector.total_frames=320", "optim.utd_ratio=0.5"]
    assert (train("dqn", tmp_path, *settings, change) == 1) == solved


@pytest.mark.parametrize("setting", OWN)
def test_a_script_whose_networks_ignore_a_key_refuses_it(setting, tmp_path):
    class Plain(SAC):
        def build_networks(self):
            self.actor = torch.nn.Linear(3, 2)

    key, _, value = setting.partition("=")
    config = {"budget": "smoke", "device": "cpu", key: yaml.safe_load(value)}
    with pytest.raises(sotarl.UserError, match=f"Plain.*{key}|{key}.*Plain"):
        sotarl.train(Plain, config, env="Pendulum-v1", folder=tmp_path)
