"""`network.recurrent`."""

import gymnasium
import pytest
import torch
from helpers import assert_same_training, budget, compose, metrics, open_loop, train

import sotarl
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.tasks import Doors
from sotarl.common.errors import UserError
from sotarl.common.nn.recurrent import Memory

SMALL = ["network.recurrent_size=8", "env.max_episode_steps=11", "env.normalize_observation=true"]
DOORS = ["preset=ppo/doors", "budget=full", "env.kwargs.rooms=3", "collector.total_frames=9216"]
DOORS += ["optim.sequence_length=6", "optim.lr=1e-2", "compile.compile=false", "logger.num_test_episodes=40"]


class Unchanged(torch.nn.Identity):
    size = 3


@pytest.mark.parametrize(("kind", "cell_type"), [("lstm", torch.nn.LSTMCell), ("gru", torch.nn.GRUCell)])
def test_the_cells_equal_torchs(kind, cell_type):
    memory = Memory(Unchanged(), kind, 5)
    cell = cell_type(3, 5)
    for suffix, layer in (("ih", memory.gates.input), ("hh", memory.gates.recurrent)):
        getattr(cell, f"weight_{suffix}").data = layer.weight.T
        getattr(cell, f"bias_{suffix}").data = layer.bias[0]
    inputs = torch.randn(4, 3)
    state = torch.randn(4, memory.state_size)
    expected = torch.cat(cell(inputs, state.chunk(2, 1)), 1) if kind == "lstm" else cell(inputs, state)
    torch.testing.assert_close(memory.advance(state, memory(inputs)), expected)


@pytest.mark.parametrize(
    "options",
    [
        ["network.recurrent=lstm", "env.name=Pendulum-v1", "optim.sequence_length=8"],
        ["network.recurrent=gru", "network.shared=true"],
        ["network.recurrent=gru", "env.library=tensor"],
        ["network.recurrent=lstm", "env.library=vector", "env.max_episode_steps=null"],
        ["network.recurrent=lstm", "env.name=tiny_envs:Cue-v0", "env.kwargs.pixels=true"],
        ["network.recurrent=gru", "env.name=tiny_envs:Cue-v0", "env.kwargs.pairs=true"],
    ],
)
def test_an_update_sees_what_acting_saw_though_episodes_end_inside_its_sequences(options):
    with open_loop("ppo", *SMALL, "optim.lr=0", *options) as loop:
        agent = loop.agent
        for weight in agent.parameters():
            weight.data.normal_(0, 0.3)
        loop.iterate()
        loop.iterate()
        assert loop.latest_metrics["approx_kl"] < 1e-6
        assert loop.rollout["next", "done"][:, :-1].any()


def test_the_next_value_is_that_of_the_following_row_and_no_gradient_crosses_an_episodes_end():
    with open_loop(
        "ppo", *SMALL, "env.normalize_observation=false", "network.recurrent=lstm", "optim.lr=0"
    ) as loop:
        loop.iterate()
        rows = loop.rollout[0].clone()
        _, value, next_value = loop.agent.model.evaluate_rollout(rows)
        goes_on = ~rows["next", "done"][:-1]
        torch.testing.assert_close(next_value[:-1][goes_on], value[1:][goes_on])

        rows["observation"].requires_grad_()
        _, unrolled = loop.agent.policy_and_value(rows)
        torch.testing.assert_close(unrolled, value)
        first_end, second_end = rows["next", "done"].nonzero()[:2, 0].tolist()
        (gradient,) = torch.autograd.grad(unrolled[second_end], rows["observation"])
        assert gradient.any(1).nonzero()[:, 0].tolist() == list(range(first_end + 1, second_end + 1))


@pytest.mark.parametrize(("name", "kind"), [("ppo", "lstm"), ("a2c", "gru")])
def test_a_resume_is_exact_and_the_saved_policy_repeats_the_evaluation(name, kind, tmp_path):
    options = [*SMALL, f"network.recurrent={kind}", "env.name=Pendulum-v1", "optim.anneal_lr=false"]
    objective = train(name, tmp_path / "whole", *options, "logger.num_test_episodes=1")
    train(name, tmp_path / "split", *options, "logger.num_test_episodes=1", budget(name, 128))
    train(name, tmp_path / "split", *options, "logger.num_test_episodes=1")
    assert_same_training(tmp_path / "whole", tmp_path / "split")

    policy = sotarl.load_policy(tmp_path / "whole")
    env = gymnasium.make("Pendulum-v1")
    observation, _ = env.reset(seed=EnvSeeding(0, evaluation=True).episode_seed(0, 0))
    score = 0
    for _ in range(11):
        observation, reward, *_ = env.step(policy(observation))
        score += reward
    assert score == pytest.approx(objective)


@pytest.mark.parametrize(
    ("options", "solves"),
    [
        ([], True),
        (["network.recurrent=null", "optim.sequence_length=null"], False),
        pytest.param(["env.action_mask=false"], False, marks=pytest.mark.slow),
        pytest.param(["optim.lr=0"], False, marks=pytest.mark.slow),
        pytest.param(["compile.compile=true", "network.recurrent=lstm"], True, marks=pytest.mark.slow),
    ],
)
def test_doors_is_solved_only_with_a_memory_and_the_mask(options, solves, tmp_path):
    score = train("ppo", tmp_path, *DOORS, *options)
    assert score == 1 if solves else score < 0.5


def test_an_export_takes_the_state_and_the_mask(tmp_path):
    run = sotarl.train("ppo", {"preset": "ppo/doors", "budget": "smoke"}, folder=tmp_path)
    run.export(tmp_path / "policy.pt2")
    exported = torch.export.load(tmp_path / "policy.pt2").module()
    env = Doors()
    observation, info = env.reset(seed=0)
    state = torch.zeros(1, 64)
    for _ in range(5):
        inputs = {"observation": observation, "action_mask": info["action_mask"]}
        inputs = {name: torch.tensor(value)[None] for name, value in inputs.items()}
        outputs = exported(inputs | {"reward": torch.zeros(1), "state": state})
        state = outputs["next_state"]
        assert outputs["action"].item() == run.policy(observation, action_mask=info["action_mask"])
        observation, _, ended, _, info = env.step(outputs["action"].item())
        assert not ended
    assert metrics(tmp_path)[-1]["eval/episode_length"] == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["optim.sequence_length=4"], "network.recurrent=lstm"),
        (["network.recurrent=gru", "optim.sequence_length=5"], "must divide"),
        (["network.recurrent=gru", "collector.env_per_collector=64"], "2 or more"),
    ],
)
def test_sequences_that_do_not_fit_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        compose("ppo", *options)
