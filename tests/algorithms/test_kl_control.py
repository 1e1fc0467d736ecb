"""`optim.target_kl`, `optim.adaptive_lr` and `preset=ppo/robot`."""

import pytest
import torch
from helpers import assert_same_training, compose, open_loop, train, untimed_metrics
from tensordict import TensorDict
from torch import distributions

import sotarl
from sotarl import UserError
from sotarl.algos.ppo.ppo import PPO
from sotarl.common.nn.distributions import Categorical, Gaussian

EAGER = ["env.name=Pendulum-v1", "compile.compile=false", "logger.verdict=false"]


def test_the_divergences_are_torchs():
    old, new = torch.randn(2, 5, 6, generator=torch.Generator().manual_seed(0))
    normals = [distributions.Normal(x[:, :3], x[:, 3:].exp()) for x in (old, new)]
    ours = Gaussian(*new.chunk(2, 1)).kl_from(Gaussian(*old.chunk(2, 1)).as_columns())
    torch.testing.assert_close(ours[:, 0], distributions.kl_divergence(*normals).sum(1))

    legal = torch.tensor([True, True, False, True, True, True]).expand(5, -1)
    ours = Categorical(new, [3, 3], legal).kl_from(Categorical(old, [3, 3], legal).as_columns())
    theirs = sum(
        distributions.kl_divergence(*(distributions.Categorical(logits=x[:, own]) for x in (old, new)))
        for own in (slice(0, 2), slice(3, 6))
    )
    torch.testing.assert_close(ours[:, 0], theirs)


def rsl_rl_twin(agent, rollout):
    """rsl_rl's PPO with our weights, after it has stored our rollout."""
    from rsl_rl import algorithms
    from rsl_rl.models import MLPModel
    from rsl_rl.storage import RolloutStorage

    def groups(observation):
        return TensorDict(critic=observation[:, :5], policy=observation[:, 5:], batch_size=len(observation))

    envs, steps = rollout.shape
    first = groups(rollout["observation"][:, 0])
    sets = {"actor": ["policy"], "critic": ["critic"]}
    gaussian = {"class_name": "GaussianDistribution", "std_type": "log"}
    actor = MLPModel(first, sets, "actor", 2, [16, 8], distribution_cfg=gaussian)
    critic = MLPModel(first, sets, "critic", 1, [16, 8])
    for own, layer in paired_layers(agent, actor, critic):
        layer.weight.copy_(own.weight.T)
        layer.bias.copy_(own.bias[0])
    twin = algorithms.PPO(
        actor,
        critic,
        RolloutStorage("rl", envs, steps, first, [2], "cpu"),
        normalize_advantage_per_mini_batch=True,
    )
    for step in rollout.unbind(1):
        twin.act(groups(step["observation"]))
        twin.transition.actions = step["action"]
        twin.transition.actions_log_prob = actor.get_output_log_prob(step["action"])
        after = groups(step["next", "observation"])
        twin.process_env_step(after, step["next", "reward"][:, 0], step["next", "done"][:, 0], {})
    twin.compute_returns(after)
    return twin


def paired_layers(agent, actor, critic):
    theirs = [x for model in (actor, critic) for x in model.mlp if isinstance(x, torch.nn.Linear)]
    return zip([*agent.model.network.layers, *agent.model.critic.layers], theirs, strict=True)


def test_the_robot_preset_learns_from_a_rollout_as_rsl_rl_does(monkeypatch):
    """All of its settings are rsl_rl's defaults, apart from the departures that docs/networks.md lists."""
    pytest.importorskip("rsl_rl")
    keys = ["preset=ppo/robot", "budget=full", "env.name=entry_envs:Entries", "compile.compile=false"]
    keys += [
        "collector.env_per_collector=8",
        "network.hidden_sizes=[16,8]",
        "env.normalize_observation=false",
    ]
    with open_loop("ppo", *keys) as loop:
        agent = loop.agent
        agent.optim.eps = 1e-8
        loop._collect()
        after = loop.rollout["next"]
        after["terminated"].copy_(after["done"])
        with torch.no_grad():
            twin = rsl_rl_twin(agent, loop.rollout)
        # It keeps one order for all epochs, and its rows go step by step where ours go env by env.
        order = torch.randperm(192, generator=torch.Generator().manual_seed(0))
        monkeypatch.setattr(torch, "randperm", lambda *_, **__: order)
        monkeypatch.setattr(loop, "_shuffled_rows", lambda: order % 8 * 24 + order // 8)
        rates = []
        twin.optimizer.register_step_pre_hook(lambda *_: rates.append(twin.learning_rate))
        losses, _ = twin.update()
        loop.learn()

    assert loop.updates == len(rates) == 20
    changes = torch.tensor(rates).diff()
    assert (changes > 0).any() and (changes < 0).any()
    assert loop.latest_metrics["lr"] == pytest.approx(sum(rates) / 20, rel=1e-5)
    assert 2 * loop.latest_metrics["value_loss"] == pytest.approx(losses["value"], rel=1e-4)
    assert loop.latest_metrics["actor_loss"] == pytest.approx(losses["surrogate"], abs=1e-5)
    torch.testing.assert_close(agent.model.log_std, twin.actor.distribution.log_std_param, atol=1e-5, rtol=0)
    for own, layer in paired_layers(agent, twin.actor, twin.critic):
        torch.testing.assert_close(own.weight.T, layer.weight, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["ppo", pytest.param("mappo", marks=pytest.mark.slow)])
def test_the_epochs_end_before_the_first_step_from_past_the_target(name):
    with open_loop(name, *EAGER, "optim.target_kl=0.002", "optim.epochs=50", "optim.lr=3e-3") as loop:
        seen = []

        def note(updates):
            kl = loop.update.values[loop.update.names.index("kl")].item()
            seen.append((kl, loop.agent.model.log_std.item()))

        loop.after_update = note
        for _ in range(2):
            seen.clear()
            loop.iterate()
            kls, weights = zip(*seen, strict=True)
            assert kls[0] < 1e-6 and max(kls[:-1]) <= 0.002 < kls[-1]
            assert weights[-1] == weights[-2] and len(set(weights)) == len(weights) - 1


@pytest.mark.parametrize("key", ["optim.adaptive_lr=true", "optim.target_kl=1e-5"])
def test_a_resume_is_exact(key, tmp_path):
    """The shorter budget would change an annealed rate. The adaptive one takes its place."""
    keys = [*EAGER, key, "optim.epochs=4", "logger.log_iter=64", f"optim.anneal_lr={'adaptive' in key}"]
    train("ppo", tmp_path / "whole", *keys)
    train("ppo", tmp_path / "cut", *keys, "collector.total_frames=128")
    train("ppo", tmp_path / "cut", *keys)
    assert_same_training(tmp_path / "whole", tmp_path / "cut")
    last = [row for row in untimed_metrics(tmp_path / "whole") if "train/kl" in row][-1]
    assert last["train/lr"] > 1e-3 if "adaptive" in key else last["train/updates"] < 32


@pytest.mark.slow
def test_a_run_may_start_from_one_with_the_other_rule(tmp_path):
    train("ppo", tmp_path / "a", *EAGER, "optim.adaptive_lr=true")
    train("ppo", tmp_path / "b", *EAGER, f"pretrained={tmp_path / 'a'}", "optim.adaptive_lr=false")
    train("ppo", tmp_path / "c", *EAGER, f"pretrained={tmp_path / 'b'}", "optim.adaptive_lr=true")
    assert ["train/lr" in str(untimed_metrics(tmp_path / name)) for name in "abc"] == [True, False, True]


@pytest.mark.parametrize(
    ("keys", "message"),
    [(["optim.cosine_lr=true"], "Keep one"), (["optim.epochs=1", "optim.batch_size=64"], "more than one")],
)
def test_settings_that_would_not_steer_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        compose("ppo", "optim.adaptive_lr=true", *keys)


def test_an_update_that_ignores_the_keys_is_refused(tmp_path):
    class OwnUpdate(PPO):
        def update(self, batch):
            self.optim.minimize(self.value_loss(batch, self.policy_and_value(batch)[1]))
            return {}

    config = {"budget": "smoke", "optim.target_kl": 0.01, "compile.compile": False}
    with pytest.raises(UserError, match="control_kl"):
        sotarl.train(OwnUpdate, config, folder=tmp_path)
