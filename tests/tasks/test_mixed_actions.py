"""Actions with discrete and continuous parts. `Panel` raises on a bad one, so a run that ends took none."""

import itertools
import math

import gymnasium
import numpy as np
import pytest
import torch
from helpers import assert_same_training, budget, compose, constant_rates, train
from mixed_envs import HEATER, Panel, TensorPanel, heater
from tensordict import TensorDict
from torch import distributions

import sotarl
from sotarl.algos.sac.sac import SAC
from sotarl.common.envs.spaces import own_order, read_spaces
from sotarl.common.errors import UserError
from sotarl.scripts import Script

PANEL = "env.name=mixed_envs:Panel"
# The agent's columns: the arm's two values and two switches, the gear, and the valve.
VALUES = [0, 1, 5]
CHOICES = [2, 3, 4]
JOINT = list(itertools.product(range(2), range(2), range(3)))
# The second switch must be on, and the middle gear is illegal.
LEGAL = torch.tensor([1, 1, 0, 1, 1, 0, 1], dtype=torch.bool)


def panel_spec():
    env = Panel()
    return read_spaces(env.observation_space, env.action_space)


def masked_agent(name, *options):
    """With weights that are far from a uniform policy, and five observations for it."""
    torch.manual_seed(0)
    agent = Script(name).load()(
        compose(name, PANEL, *options), panel_spec().masked(own_order(Panel().action_space))
    )
    with torch.no_grad():
        for parameter in agent.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return agent, torch.cat([torch.rand(5, 2), LEGAL.expand(5, -1)], 1)


def categoricals(logits):
    parts = logits.masked_fill(~LEGAL, -math.inf).split([2, 2, 3], -1)
    return [distributions.Categorical(logits=part) for part in parts]


def test_the_agents_terms_and_the_envs():
    spec = panel_spec().action
    action = np.float32([-1, 0.2, 1, 0, 2, 0.5])
    decoded = spec.decode(action)
    assert decoded["gear"] == 1 and decoded["valve"] == 25
    assert decoded["arm"][0] == pytest.approx([0, 10]) and decoded["arm"][1].tolist() == [1, 0]
    assert spec.encode_values(spec.flatten(decoded)) == pytest.approx(action)
    assert spec.in_terms_of(spec, action) == pytest.approx(action)
    random = spec.random(500)
    assert set(map(tuple, random[:, CHOICES].tolist())) == set(JOINT)
    assert random[:, VALUES].amin(0).max() < -0.9 and random[:, VALUES].amax(0).min() > 0.9


@pytest.mark.parametrize("part", ["valve", "gear", "arm"])
def test_encode_undoes_decode_for_every_kind(part):
    space = Panel().action_space[part]
    for each in getattr(space, "spaces", [space]):
        spec = read_spaces(Panel.observation_space, each).action
        for action in spec.random(10).numpy():
            encoded = spec.encode_values(spec.flatten(spec.decode(action)))
            assert encoded.dtype == action.dtype and encoded == pytest.approx(action, abs=1e-6)


def test_the_on_policy_distribution():
    agent, observation = masked_agent("ppo")
    policy = agent.model.policy(observation)
    outputs = agent.model.network(observation)
    normal = distributions.Normal(outputs[:, :3], agent.model.log_std.exp())
    parts = categoricals(outputs[:, 3:])
    action = policy.sample()
    log_prob = normal.log_prob(action[:, VALUES]).sum(1)
    log_prob += sum(part.log_prob(action[:, column]) for part, column in zip(parts, CHOICES, strict=True))
    entropy = normal.entropy().sum(1) + sum(part.entropy() for part in parts)
    torch.testing.assert_close(policy.log_prob(action)[:, 0], log_prob)
    torch.testing.assert_close(policy.entropy()[:, 0], entropy)
    assert torch.equal(policy.mode()[:, VALUES], normal.mean)
    assert torch.equal(policy.mode()[:, CHOICES].long(), torch.stack([part.mode for part in parts], 1))


def soft_value(agent, critics, observation):
    """By a loop over the joint choices, each of which the critics get as a whole action."""
    outputs = agent.actor(observation)
    normal = distributions.Normal(outputs[:, :3], outputs[:, 3:6].exp())
    torch.manual_seed(1)
    unsquashed = normal.mean + normal.stddev * torch.randn(5, 3)
    log_density = (normal.log_prob(unsquashed) - (1 - unsquashed.tanh() ** 2).log()).sum(1)
    value = -agent.alpha * log_density
    for choices in JOINT:
        pairs = zip(categoricals(outputs[:, 6:]), choices, strict=True)
        log_prob = sum(part.logits[:, choice] for part, choice in pairs)
        if log_prob.isfinite().all():
            action = torch.zeros(5, 6)
            action[:, VALUES] = unsquashed.tanh()
            action[:, CHOICES] = torch.tensor(choices).float()
            q = critics(observation, action).amin(0)[:, 0]
            value = value + log_prob.exp() * (q - agent.mixed.alpha * log_prob)
    torch.manual_seed(1)
    return value


def test_sacs_target_and_actor_gradient():
    agent, observation = masked_agent("sac")
    wanted = soft_value(agent, agent.target_critics, observation)
    torch.testing.assert_close(agent.soft_target_value(observation)[:, 0], wanted, atol=1e-4, rtol=1e-4)
    wanted = -soft_value(agent, agent.critics, observation).mean()
    loss, _ = agent.actor_loss(TensorDict(observation=observation, batch_size=[5]))
    own, other = (torch.autograd.grad(each, list(agent.actor.parameters())) for each in (loss, wanted))
    torch.testing.assert_close(own, other, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("share", "rises"), [(0.19, True), (0.21, False)])
def test_the_choices_temperature_aims_at_a_share_of_the_legal_entropy(share, rises):
    agent, observation = masked_agent("sac")
    before = agent.mixed.alpha
    agent.mixed.update_alpha(observation, {"choice_entropy": torch.tensor(share * math.log(2 * 1 * 2))})
    assert (agent.mixed.alpha > before) == rises


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ppo", ["env.kwargs.mask=flat", "network.recurrent=gru"]),
        ("a2c", ["env.kwargs.mask=dict"]),
        ("reinforce", ["env.kwargs.mask=gymnasium"]),
        ("sac", ["env.kwargs.mask=gymnasium"]),
    ],
)
def test_no_mask_is_broken_and_a_resume_is_exact(name, options, tmp_path):
    options = [PANEL, *options, "env.normalize_observation=true", *constant_rates(name)]
    train(name, tmp_path / "whole", *options)
    train(name, tmp_path / "split", *options, budget(name, 171))
    train(name, tmp_path / "split", *options)
    assert_same_training(tmp_path / "whole", tmp_path / "split")


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_vector_and_tensor_envs(name, tmp_path):
    def batch(num_envs):
        return gymnasium.vector.SyncVectorEnv([lambda: Panel("gymnasium")] * num_envs)

    keys = {"budget": "smoke", "collector.env_per_collector": 2, "collector.frames_per_batch": 64}
    sotarl.train(name, keys, env=batch, folder=tmp_path / "vector")
    assert sotarl.train(name, keys, env=TensorPanel, folder=tmp_path / "tensor").objective == 5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mode"), [("ppo", "parallel"), ("sac", "async")])
def test_envs_in_other_processes(name, mode, tmp_path):
    assert train(name, tmp_path, PANEL, "env.kwargs.mask=dict", f"collector.mode={mode}") is not None


def test_the_heaters_best_return_is_that_of_a_search():
    needs = np.linspace(0, 4, 400)[:, None]
    pump, burner = (heater.reward(needs, source, np.linspace(0, 4, 400)).max(1) for source in (0, 1))
    assert heater.best_return() == pytest.approx(24 * np.maximum(pump, burner).mean(), abs=0.02)
    assert heater.best_return(4) == pytest.approx(
        24 * np.where(needs[:, 0] > 10 / 3, burner, pump).mean(), abs=0.1
    )


LEARNING = {
    "ppo": ["collector.total_frames=16384", "collector.frames_per_batch=1024", "optim.lr=3e-3"],
    "sac": [
        "collector.total_frames=2500",
        "collector.init_random_frames=500",
        "network.hidden_sizes=[64,64]",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNING)
@pytest.mark.parametrize("learns", [True, False])
def test_it_beats_every_policy_that_leaves_the_switch_alone(name, learns, tmp_path):
    """The best of those makes 14.6, and the best of all 17.2. The hours are independent, so gamma is low."""
    options = [f"preset={name}/small", "budget=full", HEATER, "optim.gamma=0.5", "compile.compile=false"]
    own = [word for word in LEARNING[name] if learns or not word.startswith("optim.lr")]
    rate = [] if learns else ["optim.lr=0"]
    assert (train(name, tmp_path, *options, *own, *rate, "logger.num_test_episodes=100") > 15.5) == learns


class OwnActorLoss(SAC):
    def actor_loss(self, batch):
        action, log_prob = self.policy(batch["observation"]).sample()
        loss = (self.alpha * log_prob - self.policy_q(batch["observation"], action)).mean()
        return loss, {"entropy": -log_prob.mean()}


def test_a_subclass_that_would_not_train_the_choices_is_refused(tmp_path):
    with pytest.raises(UserError, match="its own actor_loss"):
        sotarl.train(OwnActorLoss, {"budget": "smoke"}, env=Panel, folder=tmp_path)


@pytest.mark.parametrize("name", ["td3", "tqc", "redq", "crossq", "flashsac", "discrete_sac", "pqn", "mrq"])
def test_another_algorithm_names_one_that_can(name, tmp_path):
    with pytest.raises(UserError, match=r"has mixed ones.*sac, ppo or a2c"):
        train(name, tmp_path, PANEL)


def test_sac_has_a_limit_on_the_joint_choices(tmp_path):
    with pytest.raises(UserError, match=r"1,028 joint choices.*1,024.*ppo"):
        train("sac", tmp_path, PANEL, "env.kwargs.gears=257")
