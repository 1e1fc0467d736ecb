"""MAPPO on PettingZoo's parallel API."""

import numpy as np
import pytest
import torch
from helpers import assert_same_training, budget, metrics, open_loop, train
from task_envs import Painters, Relay, Team

import sotarl
from sotarl.common.errors import UserError

TEAM = ["env.name=task_envs:Team", "env.action_mask=true", "network.recurrent_size=16"]
RELAY = ["env.name=task_envs:Relay", "env.action_mask=false"]  # Only one of its agents has a mask.
PLAIN = ["env.normalize_observation=false", "network.recurrent=null"]


def test_each_agent_sees_its_own_and_the_critic_sees_all_with_its_own_first():
    with open_loop("mappo", "env.name=task_envs:Painters", *PLAIN) as loop:
        joint = loop.agent.normalizer(torch.from_numpy(loop.collector.observation[:1]))
        own = loop.agent.team.own_observations(joint[:, None])[:, 0]
        for_critic = loop.agent.team.all_observations(joint[:, None])[:, 0]
    assert own[:, [0, 2, -1]].tolist() == [[0, 100, 100], [1, 101, 101], [2, 102, 102]]
    assert for_critic[..., 0].tolist() == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]
    assert torch.equal(for_critic[..., -1], 100 + for_critic[..., 0])


def test_the_agents_that_are_there_share_the_normalisers_statistics():
    with open_loop("mappo", *RELAY, "env.frame_stack=2") as loop:
        loop.iterate()
        # Each sees 1, and its role. Role 0 acts for two steps, and role 1 for three.
        assert loop.agent.normalizer.states.mean[2:].tolist() == pytest.approx([1, 0.6], abs=0.01)


def test_an_agent_joins_with_an_empty_memory_and_is_credited_with_what_it_is_paid_after_leaving():
    with open_loop("mappo", *RELAY, "optim.lr=0", "optim.gamma=0.5") as loop:
        loop.iterate()
        rows = loop._training_data()[0]
    assert rows["carry"][:5].unflatten(1, (2, -1)).any(-1).T.tolist() == [[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]]
    assert rows["value_target"][1, 0].item() == pytest.approx(0.25 * 8)


def test_only_a_central_critic_can_value_what_another_agent_sees(tmp_path):
    options = ["env.name=task_envs:Gossip", "network.recurrent=null", "optim.lr=1e-2", budget("mappo", 1920)]
    losses = []
    for central in (True, False):
        train(
            "mappo",
            tmp_path / str(central),
            *options,
            f"network.central_critic={central}",
            "loss.clip_value=false",
        )
        losses.append(metrics(tmp_path / str(central))[-1]["train/value_loss"])
    assert losses[0] < 0.1 < 0.4 < losses[1]


def test_an_own_encoder_is_built_from_one_agents_space(tmp_path):
    class Encoder(torch.nn.Linear):
        def __init__(self, space):
            super().__init__(space.shape[0], 3)

    config = {"budget": "smoke", "network.encoder": Encoder, "env.action_mask": False}
    run = sotarl.train("mappo", config, env=Relay, folder=tmp_path)
    assert run.objective == 8


def test_each_agent_has_its_own_returns_which_bootstrap_only_through_a_time_limit():
    options = [*PLAIN, "optim.lr=0", "optim.gamma=0.5", "loss.gae_lambda=1", "network.central_critic=false"]
    with open_loop("mappo", "env.name=task_envs:Painters", *options) as loop:
        loop.iterate()
        agent = loop.agent
        agent.model.critic.layers[-1].weight.data.zero_()
        agent.model.critic.layers[-1].bias.data.fill_(2)
        agent.value_scale.sums[:] = torch.tensor([1, 10, 109])  # A mean of 10 and a spread of 3.
        targets = loop._training_data()[0]["value_target"]
    assert targets[3].tolist() == [8, 9, 10]
    assert targets[2].tolist() == [4, 5.5, 7]

    with open_loop("mappo", *TEAM, *options) as loop:
        loop.iterate()
        rows = loop._training_data()[0]
    active = rows["observation"][:, :2]
    assert active[:3].tolist() == [[1, 1], [1, 1], [0, 1]]
    assert rows["value_target"][1, 0].item() == pytest.approx(
        rows["next", "agent_reward"][1, 0].item(), abs=1e-6
    )
    advantages = rows["advantage"][active.bool()]
    assert [advantages.mean().item(), advantages.std(correction=0).item()] == pytest.approx([0, 1], abs=1e-3)


def test_an_agent_that_has_left_adds_nothing_to_an_update():
    results = []
    for garbage in (0.0, 1000.0):
        with open_loop("mappo", *TEAM, *PLAIN) as loop:
            loop.iterate()
            rows = loop._training_data()[0]
            for key in ("advantage", "value_target", "value"):
                rows[key] = rows[key].masked_fill(rows["observation"][:, :2] == 0, garbage)
            loop.agent.update(rows)
            results.append(loop.agent.state_dict())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("central", [True, False])
def test_an_update_sees_the_memories_and_masks_that_acting_saw(central):
    with open_loop("mappo", *TEAM, "optim.lr=0", f"network.central_critic={central}") as loop:
        for weight in loop.agent.parameters():
            weight.data.normal_(0, 0.5)
        loop.iterate()
        loop.iterate()
        assert loop.latest_metrics["approx_kl"] < 1e-6


@pytest.mark.parametrize(
    "options",
    [TEAM, pytest.param(["env.normalize_reward=true", "collector.mode=parallel"], marks=pytest.mark.slow)],
)
def test_a_resume_is_exact(options, tmp_path):
    train("mappo", tmp_path / "whole", *options)
    train("mappo", tmp_path / "split", *options, budget("mappo", 128))
    train("mappo", tmp_path / "split", *options)
    assert_same_training(tmp_path / "whole", tmp_path / "split")


@pytest.mark.parametrize(
    ("keys", "solves"),
    [
        ({}, True),
        pytest.param({"network.central_critic": False}, True, marks=pytest.mark.slow),
        pytest.param({"compile.compile": True}, True, marks=pytest.mark.slow),
        pytest.param(
            {"network.recurrent": None, "optim.sequence_length": None}, False, marks=pytest.mark.slow
        ),
        pytest.param({"optim.lr": 0}, False, marks=pytest.mark.slow),
    ],
)
def test_agents_with_memories_and_masks_learn_and_the_policy_plays_the_raw_env(keys, solves, tmp_path):
    config = {
        "collector": {"total_frames": 3840, "env_per_collector": 32, "frames_per_batch": 192},
        "optim.lr": 5e-3,
        "optim.batch_size": 192,
        "optim.epochs": 4,
        "optim.sequence_length": 3,
        "network.hidden_sizes": [32],
        "network.recurrent_size": 16,
        "env.action_mask": True,
        "compile.compile": False,
    }
    run = sotarl.train("mappo", config | keys, env=lambda: Team(in_observation=True), folder=tmp_path)
    policy = sotarl.load_policy(run.folder)
    env = Team(in_observation=True)
    total = 0
    for seed in range(20):
        observations, _ = env.reset(seed=seed)
        policy.reset()
        while env.agents:
            observations, rewards, *_ = env.step(policy({x: observations[x] for x in env.agents}))
            total += sum(rewards.values())
    assert total == 40 if solves else total < 25


def test_an_object_with_numbered_agents_trains_logs_the_mean_and_exports(tmp_path):
    run = sotarl.train(
        "mappo", {"budget": "smoke", "logger.info_keys": ["paint"]}, env=Painters(), folder=tmp_path
    )
    assert (run.objective, run.metrics[-1]["eval/paint"]) == (4, 1)
    observations, _ = Painters().reset()
    actions = run.policy(observations)
    run.policy.reset()
    alone = run.policy({2: observations[2]})
    assert list(actions) == [0, 1, 2] and list(alone) == [2]
    np.testing.assert_allclose(alone[2], actions[2], rtol=1e-4)
    with pytest.raises(UserError, match="dict of observations by agent"):
        run.policy(observations[0])

    run.export(tmp_path / "policy.pt2")
    inputs = {
        f"observation_agents_{agent}_{key}": torch.tensor(value)[None]
        for agent, observation in observations.items()
        for key, value in observation.items()
    }
    inputs |= {
        "observation_active": torch.ones(1, 3),
        "reward": torch.zeros(1),
        "state": torch.zeros(1, 3 * 128),
    }
    outputs = torch.export.load(tmp_path / "policy.pt2").module()(inputs)
    np.testing.assert_allclose(outputs["action_1"][0], actions[1], atol=1e-6)


def test_the_presets_env_plays_as_mpes_own_does():
    rollouts = []
    for name in ("mpe2.simple_spread_v4:parallel_env", "sotarl.common.envs.tasks:simple_spread"):
        with open_loop("mappo", f"env.name={name}", *PLAIN) as loop:
            loop.iterate()
            rollouts.append(loop.rollout)
    assert (rollouts[0] == rollouts[1]).all() and rollouts[0]["next", "done"].any()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (
            "mappo",
            [*TEAM, "env.kwargs.unlike=true"],
            "(?s)walker_0 has.*5 values.*walker_1 has.*6 values.*Pad them",
        ),
        ("mappo", ["env.name=mpe2.simple_spread_v4:env"], "turn-based.*parallel_env"),
        ("mappo", ["env.frame_skip=2"], "takes no env.frame_skip"),
        ("mappo", ["network.shared=true"], "central_critic=false"),
        ("mappo", ["env.action_mask=true"], "gave no mask"),
        ("mappo", ["env.name=task_envs:Relay", "env.action_mask=true"], "for every agent in env.agents"),
        ("ppo", ["env.name=task_envs:Team"], "Use mappo"),
        ("ppo", ["env.name=task_envs:Team", "env.library=pettingzoo"], "Use mappo"),
    ],
)
def test_refusals(name, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(name, tmp_path, *options)
