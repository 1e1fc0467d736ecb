"""Each update is one graph, and that graph does what the eager code does."""

import copy
import math

import pytest
import torch
from helpers import (
    ALGORITHMS,
    FAMILIES,
    TESTS,
    budget,
    is_offline,
    is_on_policy,
    normalized,
    open_loop,
    replays_transitions,
    slow_except,
    small_task,
)

from sotarl.common.errors import UserError
from sotarl.scripts import Script


def every_option(name):
    options = ["optim.anneal_lr=true", *normalized(name), *["loss.with_lagrange=true"] * ("cql" in name)]
    replay = ["replay_buffer.prb=true", "replay_buffer.n_step=2", "replay_buffer.size=135"]
    return options + replay * replays_transitions(name)


def after_twenty_updates(name, *overrides):
    """The agent's state before and after, and the last metrics."""
    longer = [budget(name, 2000)] * is_on_policy(name)
    with open_loop(name, *small_task(name), *longer, *overrides) as loop:
        before = copy.deepcopy(loop.agent.state_dict())
        while loop.updates < 20:
            loop.iterate()
            loop.read_metrics()
            assert loop.updates != 8 or loop.compiler.check() is None
        assert loop.compiler.check() is None
        return before, loop.agent.state_dict(), loop.latest_metrics


def assert_agrees_with_eager(name, fast, *overrides):
    before, expected, expected_metrics = after_twenty_updates(
        name, *overrides, "compile.compile=false", "compile.cudagraphs=false"
    )
    _, found, found_metrics = after_twenty_updates(name, *overrides, *fast)

    assert found_metrics == pytest.approx(expected_metrics, rel=1e-3, abs=1e-4)
    for key in expected:
        # Measured against how far the updates moved it, so that a skipped write cannot pass.
        moved = (expected[key].double() - before[key].double()).norm()
        gap = (found[key].double() - expected[key].double()).norm()
        assert gap <= 0.02 * moved + 1e-6, key


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_update_traced_once_and_replayed_agrees_with_eager(name, replayed):
    assert_agrees_with_eager(name, ["compile.compile=true"], *every_option(name))
    assert replayed


@pytest.mark.parametrize("name", slow_except(["sac", "ppo"]))
def test_compiled_agrees_with_eager(name):
    # DreamerV3's heads start at zero. At its own rate, the first advantages are hardly larger than
    # their rounding, which LaProp scales up to whole steps.
    rate = ["optim.lr=1e-3"] * (name == "dreamer_v3")
    assert_agrees_with_eager(name, ["compile.compile=true"], *rate)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "dqn", "a2c"])
def test_compiled_agrees_with_eager_with_every_option_on(name):
    assert_agrees_with_eager(name, ["compile.compile=true"], *every_option(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td3", "xqc"])
def test_the_check_raises_no_false_alarm_at_a_presets_size(name):
    """TD3's noise has a layout that Inductor would change, and XQC has means that are all rounding."""
    keys = [
        f"preset={name}/small",
        "budget=full",
        "env.name=HalfCheetah-v5",
        "collector.init_random_frames=1024",
    ]
    with open_loop(name, *keys, "compile.compile=true") as loop:
        while loop.updates < 4:
            loop.iterate()
        assert loop.compiler.check() is None


MEMORY = ["network.recurrent_size=8", "optim.sequence_length=8"]
TAXI = ["env.name=Taxi-v4", "env.action_mask=true"]
TASK_OPTIONS = [
    ("ppo", ["network.recurrent=lstm", *MEMORY, *TAXI]),
    ("a2c", ["network.recurrent=gru", "network.shared=true", *MEMORY]),
    ("mappo", ["env.name=mpe2.simple_spread_v4:parallel_env", *MEMORY]),
    ("dqn", TAXI),
    ("discrete_sac", TAXI),
    ("rainbow", TAXI),
    ("pqn", ["network.recurrent=gru", *MEMORY, *TAXI]),
]


@pytest.mark.parametrize(("name", "options"), TASK_OPTIONS)
def test_memories_masks_and_agents_traced_once_agree_with_eager(name, options, replayed):
    assert_agrees_with_eager(name, ["compile.compile=true"], *options)
    assert replayed


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), TASK_OPTIONS)
def test_memories_masks_and_agents_compiled_agree_with_eager(name, options):
    assert_agrees_with_eager(name, ["compile.compile=true"], *options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rainbow", "pqn"])
def test_normalised_convolutions_traced_once_agree_with_eager(name, replayed):
    images = ["env.name=tiny_envs:Side-v0", "env.kwargs.discrete=true", "network.conv_channels=[4,4,4]"]
    assert_agrees_with_eager(name, ["compile.compile=true"], *images)
    assert replayed


def test_a_memorys_graphs_do_not_grow_with_the_sequence_length(replayed):
    sizes = []
    for length in (4, 32):
        replayed.clear()
        rollout = [f"collector.frames_per_batch={4 * length}", f"optim.batch_size={2 * length}"]
        options = ["network.recurrent=lstm", f"optim.sequence_length={length}", *rollout]
        with open_loop("ppo", *options, "compile.compile=true"):
            sizes.append([len(graph.graph.nodes) for graph in replayed])
    assert sizes[1] == pytest.approx(sizes[0], rel=0.05)


@pytest.mark.parametrize("name", slow_except(FAMILIES))
def test_no_python_runs_again_as_the_buffer_fills_and_the_rate_changes(name, replayed, monkeypatch):
    with open_loop(name, *small_task(name), *every_option(name), "compile.compile=true") as loop:
        traced = len(replayed)
        before = copy.deepcopy(loop.agent.state_dict())
        monkeypatch.setattr(loop.compiler, "_mismatch", lambda *_: None)  # A check runs the Python code.
        for step in loop.compiler.steps:
            step.eager = None
        while loop.step < 256:
            loop.iterate()

        # Acting and updating; a third holds the delayed or periodic update, or a rollout's targets.
        has_third = getattr(loop.agent, "delay", None) is not None
        has_third |= name in ("mrq", "ppo", "ppo_lagrangian", "mappo", "pqn", "rnd", "self_play", "gail")
        expected = 2 + has_third - is_offline(name)
        # Dreamer's update has three stages, and two loops with a step each way.
        # DreamerV3's has one stage, and imagines with no step backwards.
        # MAPPO's memory adds one such loop.
        assert len(replayed) == traced == {"dreamer": 8, "dreamer_v3": 5, "mappo": 5}.get(name, expected)
        assert all(not torch.equal(value, before[key]) for key, value in loop.agent.named_parameters()
                   if value.requires_grad)  # fmt: skip


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "name",
    slow_except(["sac", "crossq", "ppo"], ["sac", "crossq", "flashsac", "dqn", "ppo", "dt", "dreamer"]),
)
def test_bf16_multiplies_in_bf16_and_keeps_float32_weights(name, compiled, replayed):
    _, exact, exact_metrics = after_twenty_updates(name)
    _, rough, rough_metrics = after_twenty_updates(name, "precision=bf16", f"compile.compile={compiled}")

    assert {key: value.dtype for key, value in rough.items()} == {
        key: value.dtype for key, value in exact.items()
    }
    assert rough_metrics != pytest.approx(exact_metrics, rel=1e-5, abs=0)
    loss = (
        "q_loss"
        if "q_loss" in exact_metrics
        else next(key for key in exact_metrics if "_loss" in key and key != "actor_loss")
    )
    assert rough_metrics[loss] == pytest.approx(exact_metrics[loss], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("crossq", []),
        ("gail", []),  # Its penalty takes a gradient of a gradient.
        ("ppo", ["network.recurrent=gru", *MEMORY]),
        ("dqn", ["env.name=test_image_graphs:Noise", "env.kwargs.size=44"]),
        ("dreamer_v3", []),
    ],
)
def test_a_bf16_graph_that_rounds_less_than_the_eager_code_passes_the_check(name, options):
    _, _, metrics = after_twenty_updates(name, "precision=bf16", "compile.compile=true", *options)
    assert all(map(math.isfinite, metrics.values()))


def test_a_python_counter_in_an_update_is_refused(replayed, monkeypatch):
    sac = Script("sac").load()

    def counting(agent, batch, update=sac.update):
        agent.calls = getattr(agent, "calls", 0) + 1
        return update(agent, batch)

    monkeypatch.setattr(sac, "update", counting)
    with (
        pytest.raises(UserError, match=r"self\.calls.*register_buffer"),
        open_loop("sac", "compile.compile=true"),
    ):
        pass


def test_a_branch_on_a_tensor_is_not_frozen_silently(replayed, monkeypatch):
    sac = Script("sac").load()
    monkeypatch.setattr(sac, "update_targets", lambda agent: 1 if agent.frames > 100 else 0)
    with pytest.raises(UserError, match=r"use torch\.where"), open_loop("sac", "compile.compile=true"):
        pass


@pytest.mark.parametrize("inductor", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_update_with_relabelled_goals_agrees_with_eager(inductor, request, monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "goals")
    graphs = None if inductor else request.getfixturevalue("replayed")
    goals = ["env.name=goal_envs:Reach", "replay_buffer.her=true", "replay_buffer.size=135"]
    assert_agrees_with_eager("sac", ["compile.compile=true"], *goals, *normalized("sac"))
    assert inductor or len(graphs) == 2  # Acting, and the whole update.
