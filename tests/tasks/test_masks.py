"""`env.action_mask`. The env `Strict` raises on an illegal action, so a run that finishes took none."""

import math

import numpy as np
import pytest
import torch
from helpers import assert_same_training, budget, constant_rates, open_loop, train
from task_envs import Alternate, Strict, strict_batch

import sotarl
from sotarl.cli import main as command
from sotarl.common.errors import UserError
from sotarl.common.nn.distributions import Categorical
from sotarl.common.spec import ActionMask
from sotarl.scripts import Script

STRICT = ["env.name=task_envs:Strict", "env.action_mask=true"]
SMOKE = {"budget": "smoke", "env.action_mask": True}
MASKING = ["ppo", "a2c", "reinforce", "dqn", "discrete_sac", "pqn", "rainbow", "mrq"]


@pytest.mark.parametrize("name", MASKING)
def test_no_illegal_action_in_training_or_evaluation_and_a_resume_is_exact(name, tmp_path):
    options = [*STRICT, "logger.test_epsilon=0.5", "env.normalize_observation=true", *constant_rates(name)]
    train(name, tmp_path / "whole", *options)
    train(name, tmp_path / "split", *options, budget(name, 171))
    train(name, tmp_path / "split", *options)
    assert_same_training(tmp_path / "whole", tmp_path / "split")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ppo", ["env.kwargs.where=method", "env.kwargs.counts=[3,5]"]),
        ("ppo", ["env.kwargs.where=observation", "env.frame_stack=3", "logger.test_sample=true"]),
        ("ppo", ["env.kwargs.image=true", "env.normalize_observation=true", "network.recurrent=gru"]),
        ("dqn", ["env.kwargs.image=true", "env.frame_stack=2", "replay_buffer.n_step=3"]),
        ("dqn", ["env.kwargs.image=true", "env.kwargs.where=observation", "network.dueling=true"]),
        ("mrq", ["env.kwargs.image=true", "env.kwargs.where=observation", "env.frame_stack=2"]),
        pytest.param("a2c", ["collector.mode=parallel"], marks=pytest.mark.slow),
        pytest.param("dqn", ["collector.mode=async"], marks=pytest.mark.slow),
    ],
)
def test_every_place_for_a_mask_and_every_kind_of_observation(name, options, tmp_path):
    assert train(name, tmp_path, *STRICT, *options) > 0


@pytest.mark.parametrize(
    ("name", "where", "mode"),
    [("ppo", "info", "NextStep"), ("dqn", "observation", "SameStep"), ("pqn", "info", "Disabled")],
)
def test_vector_envs(name, where, mode, tmp_path):
    keys = {"collector.env_per_collector": 2, "collector.frames_per_batch": 64}
    run = sotarl.train(
        name, SMOKE | keys, env=lambda num_envs: strict_batch(num_envs, mode, where), folder=tmp_path
    )
    assert run.objective > 0


@pytest.mark.parametrize("name", ["ppo", "dqn", "pqn"])
def test_tensor_envs(name, tmp_path):
    run = sotarl.train(name, SMOKE, env=Alternate, folder=tmp_path)
    assert {row[key] for row in run.metrics for key in ("train/reward", "eval/reward") if key in row} == {5}


def test_illegal_options_have_no_probability_entropy_or_gradient(monkeypatch):
    logits = torch.tensor([[9.0, 0.0, 0.0, 1.0, 5.0]], requires_grad=True)
    policy = Categorical(logits, [3, 2], torch.tensor([[False, True, True, True, False]]))
    assert policy.entropy().item() == pytest.approx(math.log(2))
    assert policy.log_prob(torch.tensor([[1, 0]])).item() == pytest.approx(-math.log(2))
    (gradient,) = torch.autograd.grad(policy.log_prob(torch.tensor([[1, 0]])), logits)
    assert gradient.tolist() == [[0, 0.5, -0.5, 0, 0]]
    monkeypatch.setattr(torch, "rand", lambda shape, device: torch.tensor([[0.5, 0, 0, 0, 0.5]]))
    assert policy.sample().tolist() == [[1, 0]]


@pytest.mark.parametrize("double", [False, True])
def test_dqns_target_takes_the_best_legal_action(double):
    with open_loop("dqn", *STRICT, f"loss.double={double}") as loop:
        agent = loop.agent
        for network in (agent.network, agent.target_network):
            network.layers[-1].weight.data.zero_()
            network.layers[-1].bias.data[:] = torch.tensor([-1.0, -2, -3, 4])
        observations = torch.tensor([[0.0, 0, 0, 1, 1, 0], [0, 0, 1, 1, 1, 1]])
        assert agent.next_value(observations).tolist() == [[-2], [4]]


def test_the_observation_at_a_time_limit_keeps_its_mask():
    with open_loop("ppo", *STRICT, "env.kwargs.where=method") as loop:
        loop.iterate()
        assert loop.rollout["next", "done"].any()
        assert (
            not loop.agent.spec.observation.legal_actions(loop.rollout["next", "observation"]).all(-1).any()
        )


def test_a_vector_envs_masks_may_be_tuples():
    masks = np.empty(2, object)
    masks[:] = [([1, 0], [0, 1, 1]), ([0, 1], [1, 0, 0])]
    assert ActionMask(counts=(2, 3)).read(None, masks, 2).tolist() == [[1, 0, 0, 1, 1], [0, 1, 1, 0, 0]]


def test_discrete_sacs_entropy_target_follows_the_legal_actions():
    with open_loop("discrete_sac", *STRICT, "loss.target_entropy_weight=0.5") as loop:
        agent = loop.agent
        batch = {"observation": torch.tensor([[0.0, 0, 0, 1, 1, 0], [0, 0, 0, 0, 0, 1]])}
        on_target = torch.tensor(0.5 * math.log(2) / 2)
        assert agent.entropy_for_alpha(batch, on_target).item() == pytest.approx(agent.target_entropy)


@pytest.mark.parametrize(
    ("masked", "rate", "solves"), [(True, 1e-2, True), (False, 1e-2, False), (True, 0, False)]
)
def test_dqn_opens_the_last_door_only_with_the_mask(masked, rate, solves, tmp_path):
    options = ["env.name=sotarl.common.envs.tasks:Doors", "env.kwargs.rooms=3", "env.frame_stack=3"]
    options += ["collector.total_frames=700", "collector.init_random_frames=500", "optim.utd_ratio=1"]
    options += ["optim.target_update_interval=1", "logger.num_test_episodes=40", "logger.eval_iter=700"]
    score = train("dqn", tmp_path, *options, f"env.action_mask={masked}", f"optim.lr={rate}")
    assert score == 1 if solves else score < 0.5


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return sotarl.train("dqn", SMOKE, env=Strict, folder=tmp_path_factory.mktemp("masked"))


def test_a_saved_policy_needs_its_mask_and_obeys_it(run):
    policy = sotarl.load_policy(run.folder)
    seen = np.zeros(2)
    masks = np.eye(4, dtype=np.int8)
    assert [policy(seen, action_mask=mask, sample=True) for mask in masks] == [0, 1, 2, 3]
    assert policy.batch(np.zeros((4, 2)), action_masks=masks.tolist()).tolist() == [0, 1, 2, 3]
    assert policy.batch([seen] * 4, action_masks=masks).tolist() == [0, 1, 2, 3]
    for mask, message in [
        (None, "action_mask="),
        ([0] * 4, "no legal"),
        ([1, 0], "4 flags"),
        ([0, 1, 2, 3], "4 flags"),
    ]:
        with pytest.raises(UserError, match=message):
            policy(seen, action_mask=mask)


def test_an_onnx_export_obeys_the_mask(run, tmp_path):
    import onnxruntime

    run.export(tmp_path / "policy.onnx")
    inputs = {"observation": np.zeros((4, 2), np.float32), "action_mask": np.eye(4, dtype=bool)}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert actions.tolist() == [0, 1, 2, 3]


def test_an_export_reads_the_latest_mask_from_the_observation(tmp_path):
    run = sotarl.train(
        "ppo", SMOKE | {"env.frame_stack": 2}, env=lambda: Strict("observation"), folder=tmp_path
    )
    run.export(tmp_path / "policy.pt2")
    masks = torch.stack([torch.ones(4, 4), torch.eye(4)], 1)
    inputs = {"observation_action_mask": masks, "observation_seen": torch.zeros(4, 2, 2)}
    assert torch.export.load(tmp_path / "policy.pt2").module()(inputs)["action"].tolist() == [0, 1, 2, 3]


def test_collect_takes_only_legal_actions_and_its_dataset_trains(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    options = ["--episodes", "9", "--noise", "0.5", "--random-share", "0.3", "--trust"]
    monkeypatch.setattr("sys.argv", ["sotarl", "collect", "-o", "strict-v0", str(run.folder), *options])
    command()
    dataset = ["replay_buffer.dataset=strict-v0", "env.name=null", "logger.num_test_episodes=0"]
    with open_loop("discrete_cql_offline", *dataset) as loop:
        assert loop.agent.spec.observation.state_size == 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dqn", ["env.kwargs.dead_end=3"], "no legal action at step 3"),
        ("ppo", ["env.kwargs.dead_end=3", "env.kwargs.counts=[2,2]"], "no legal action at step 6"),
        ("ppo", ["env.kwargs.where=nowhere"], "gave no mask"),
        ("ppo", ["env.name=Pendulum-v1"], "discrete actions"),
        ("ppo", ["env.frame_skip=2"], "frame_skip"),
        ("discrete_cql_online", [], "cannot obey"),
    ],
)
def test_refusals(name, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(name, tmp_path, *STRICT, *options)


def test_a_variant_that_ignores_the_mask_is_stopped_before_the_env(tmp_path, monkeypatch):
    monkeypatch.setattr(
        Script("ppo").load(), "explore", lambda _, x: torch.zeros(len(x), 1, dtype=torch.long)
    )
    with pytest.raises(UserError, match="illegal action at step"):
        train("ppo", tmp_path, *STRICT)
