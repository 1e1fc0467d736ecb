"""Action chunks and histories, in `bc` and `flow_bc`: the batches, acting, and exports."""

import numpy as np
import pytest
import torch
from helpers import compose, open_loop, train

import sotarl
from sotarl.algos.bc.bc import BC
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec, ObservationSpec, Part, Spec
from sotarl.common.spec.masks import ActionMask

CHUNKS = {"network.history_length": 2, "network.chunk_length": 4, "network.acting_length": 3}
QUICK = {"budget": "smoke", "device": "cpu", "optim.gradient_steps": 16}


def write_counting(path, lengths):
    """Each observation and action is the number of its row."""
    rows = np.arange(sum(lengths), dtype=np.float32)[:, None]
    is_last = np.isin(rows[:, 0], np.cumsum(lengths) - 1)
    np.savez(path, observations=rows, actions=rows + 0.5, terminals=is_last)
    return f"replay_buffer.dataset={path}"


def test_no_chunk_or_history_crosses_an_episodes_end(tmp_path):
    data = write_counting(tmp_path / "data.npz", [5, 1, 3])
    keys = ["network.history_length=3", "network.chunk_length=4", "env.normalize_observation=false"]
    with open_loop("bc", data, *keys, "optim.batch_size=200") as loop:
        batch = loop.learner.batches.sample()
        actions = loop.agent.spec.action.decode(batch["action"].reshape(-1, 1).numpy()).reshape(-1, 4) - 0.5
    pairs = zip(batch["observation"][..., 0].tolist(), actions.round().tolist(), strict=True)
    assert {tuple(history + chunk) for history, chunk in pairs} == {
        (0, 0, 0, 0, 1, 2, 3),
        (0, 0, 1, 1, 2, 3, 4),
        (0, 1, 2, 2, 3, 4, 4),
        (1, 2, 3, 3, 4, 4, 4),
        (2, 3, 4, 4, 4, 4, 4),
        (5, 5, 5, 5, 5, 5, 5),
        (6, 6, 6, 6, 7, 8, 8),
        (6, 6, 7, 7, 8, 8, 8),
        (6, 7, 8, 8, 8, 8, 8),
    }


@pytest.mark.parametrize("script", ["bc", "flow_bc"])
def test_each_row_of_a_batch_keeps_its_own_queue(script, tmp_path):
    unclipped = {"loss.noise_scale": 0.1} if script == "flow_bc" else {}
    policy = sotarl.train(script, QUICK | CHUNKS | unclipped, folder=tmp_path).policy
    observations = np.random.default_rng(0).uniform(-1, 1, (9, 2, 3))

    def alone(episode):
        policy.reset()
        return [policy(observation) for observation in episode]

    first = alone(observations[:, 0])
    second = alone(observations[:4, 1]) + alone(observations[4:, 1])
    policy.reset()
    together = []
    for step, rows in enumerate(observations):
        if step == 4:
            policy.reset([False, True])
        together.append(policy.batch(rows))
    np.testing.assert_allclose(together, np.stack([first, second], 1), atol=1e-4)

    # It plans at steps 0, 3 and 6, from that step's observation and the one before.
    for step in range(9):
        changed = observations[:, 0].copy()
        changed[step] += 0.5
        differing = np.flatnonzero((np.array(alone(changed)) != first).any(1)).tolist()
        plan = {0: 0, 2: 3, 3: 3, 5: 6, 6: 6}.get(step)
        assert differing == ([] if plan is None else [plan, plan + 1, plan + 2])


def test_steps_that_pop_the_queue_run_no_network():
    with open_loop("bc", "network.chunk_length=7") as loop:
        agent = loop.agent
    calls = []
    agent.actor.register_forward_hook(lambda *_: calls.append(1))
    carry = agent.first_carry(2)
    for _ in range(8):
        _, carry = agent.step(torch.zeros(2, 3), torch.zeros(2, 1), carry)
    assert len(calls) == 2


@pytest.mark.parametrize("kind", ["continuous", "discrete", "multi_discrete", "mixed"])
def test_bc_replays_a_sequence_that_its_observation_does_not_show(kind, tmp_path):
    choices = np.array([[2, 0, 1, 1, 0, 2], [0, 1, 1, 0, 1, 0]]).T
    sequence = {
        "continuous": choices + 0.5,
        "discrete": choices[:, :1],
        "multi_discrete": choices,
        "mixed": choices + np.array([0, 0.5]),
    }[kind]
    is_first = np.tile(np.arange(6) == 0, 3)
    path = tmp_path / "data.npz"
    np.savez(
        path,
        observations=is_first[:, None].astype(np.float32),
        actions=np.tile(sequence, (3, 1)),
        terminals=np.roll(is_first, -1),
    )
    keys = {
        "network.chunk_length": 6,
        "network.acting_length": 6,
        "optim.lr": 0.02,
        "optim.gradient_steps": 100,
    }
    keys |= {"replay_buffer.columns.discrete": ["0"]} if kind == "mixed" else {}
    policy = sotarl.train("bc", QUICK | keys, dataset=path, folder=tmp_path / "run").policy
    assert policy._agent.spec.action.kind == kind
    actions = [np.ravel(policy(np.float32([step == 0]))) for step in range(6)]
    np.testing.assert_allclose(actions, sequence, atol=0.2)
    assert np.ravel(policy(np.float32([1]), sample=True)).shape == sequence[0].shape


@pytest.mark.parametrize("key", ["chunk_length", "history_length"])
def test_masks_are_refused_by_name(key):
    action = ActionSpec(kind="discrete", shape=(), dtype="int64", low=(0,), high=(2,))
    observation = ObservationSpec(parts=[Part(kind="values", shape=(2,))], mask=ActionMask(counts=(3,)))
    with pytest.raises(UserError, match=f"action mask.*network.{key}"):
        BC(compose("bc", f"network.{key}=2"), Spec(observation=observation, action=action))


def test_it_cannot_take_more_actions_than_it_predicts():
    with pytest.raises(UserError, match=r"acting_length=5 is more than.*chunk_length=4"):
        compose("flow_bc", "network.chunk_length=4", "network.acting_length=5")


def test_shuffled_rows_are_refused(tmp_path):
    rows = np.random.default_rng(0).permutation(40).astype(np.float32)[:, None]
    path = tmp_path / "data.npz"
    np.savez(path, observations=rows, next_observations=rows + 1, actions=rows / 3, terminals=np.zeros(40))
    with pytest.raises(UserError, match="Chunks and histories need consecutive steps"):
        train("bc", tmp_path / "run", f"replay_buffer.dataset={path}", "network.chunk_length=2")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".pt2", ".c"])
@pytest.mark.parametrize(
    ("script", "env"), [("flow_bc", "Pendulum-v1"), ("bc", "Pendulum-v1"), ("bc", "CartPole-v1")]
)
def test_an_export_keeps_the_history_and_the_queue(script, env, suffix, tmp_path):
    """An export is written only if it acts as the policy does, over 20 steps."""
    run = sotarl.train(script, QUICK | CHUNKS, env=env, folder=tmp_path / "run")
    run.export(tmp_path / f"policy{suffix}")
    assert b"state" in (tmp_path / f"policy{suffix}").read_bytes()
