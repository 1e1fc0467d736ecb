"""Every algorithm's real loop on the `meta` device, which stands in for a GPU.

A meta tensor has a device and a shape, but no values. That is enough to find what only a GPU would refuse:
an operation on two devices, and a graph that reads from or copies to the host.
"""

import collections
import contextlib
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch
from helpers import ALGORITHMS, TESTS, compose, normalized, small_task
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sotarl.algos.sac.sac import SAC
from sotarl.common.compile.compiler import Compiler
from sotarl.common.config.validation import validate
from sotarl.common.run import assembly
from sotarl.common.run.data import with_dataset_resolved
from sotarl.scripts import Script

aten = torch.ops.aten
META = torch.device("meta")
TRANSFERS = (aten.copy_.default, aten._foreach_copy_.default, aten._to_copy.default)
# An operation on `meta` is slow, so a run is as short as can still act, end an episode and update.
SHORT_RUN = {
    "env.max_episode_steps": 3,
    "collector.total_frames": 8,
    "collector.env_per_collector": 2,
    "collector.frames_per_batch": 4,
    "collector.init_random_frames": 4,
    "replay_buffer.example_frames": 12,
    "optim.batch_size": 2,
    "optim.utd_ratio": 0.25,
    "optim.epochs": 1,
    "optim.gradient_steps": 1,
    "optim.updates_per_episode": 1,
    "optim.sequence_length": 2,
    "loss.policy_delay": 2,
    "loss.horizon": 2,
}
# In that run, two random steps go to the buffer, and then the policy takes two.
ONE_COPY_EACH_WAY = [{"up": 1}] * 2 + [{"up": 1, "down": 1}] * 2


@contextlib.contextmanager
def without_autocast():
    """PyTorch has no autocast for `meta`, and raises an error even where code only turns it off."""
    with (
        mock.patch("torch.autocast", lambda *args, **kwargs: contextlib.nullcontext()),
        mock.patch("torch.is_autocast_enabled", lambda *args: False),
    ):
        yield


class DeviceFault(AssertionError):
    pass


class LikeAGPU(TorchDispatchMode):
    """Outside a graph, the host may read the device, and is given zeros."""

    def __init__(self):
        super().__init__()
        self.in_graph = False
        self.never_called = []
        self.copies = collections.Counter()
        self.graphs_may_copy = False

    def as_graph(self, step):
        def graph():
            if graph in self.never_called:
                self.never_called.remove(graph)
            self.in_graph = not self.graphs_may_copy
            try:
                return step()
            finally:
                self.in_graph = False

        self.never_called.append(graph)
        return graph

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        on_host = [x for x in tensors if x.is_cpu]
        on_device = len(on_host) < len(tensors)
        reads = on_device and is_host_read(func, args, kwargs)
        if self.in_graph and reads:
            raise DeviceFault(f"{func} is a host read inside a graph")
        if on_host and (self.in_graph or (on_device and not is_allowed_outside_graphs(func, args, on_host))):
            raise DeviceFault(f"{func} mixes devices: it has a CPU tensor of shape {list(on_host[0].shape)}")
        if not reads and on_host and (on_device or kwargs.get("device") == META) and is_upload(func, on_host):
            self.copies["up"] += 1
        if reads:
            self.copies["down"] += 1
            zeros = torch.zeros(tensors[-1].shape, dtype=tensors[-1].dtype)
            return func(*[zeros if x is tensors[-1] else x for x in args], **kwargs)
        if on_device and not func._schema.returns:
            return None  # It changes values in place, and there are none. Fused Adam has no meta kernel.
        return func(*args, **kwargs)


def is_allowed_outside_graphs(func, args, on_host):
    """A GPU takes host tensors in a copy, as indices, and as single numbers."""
    if func in (aten.index.Tensor, aten.index_put_.default):
        on_host = [x for x in on_host if not any(x is index for index in args[1])]
    return func in TRANSFERS or all(x.ndim == 0 for x in on_host)


def is_upload(func, on_host):
    """A single number travels with the kernel's launch, unless it is what is copied."""
    return func in TRANSFERS or any(x.ndim for x in on_host)


def is_host_read(func, args, kwargs):
    if func is aten._to_copy.default:
        return kwargs.get("device") == torch.device("cpu")
    if func is aten.copy_.default:
        return args[0].is_cpu
    return func is aten._local_scalar_dense.default


@pytest.fixture(autouse=True)
def parameters_keep_their_identity():
    """They do on their way to a GPU. Optimisers hold them from before the move."""
    before = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(True)
    yield
    torch.__future__.set_swap_module_params_on_conversion(before)


def run_on_meta(monkeypatch, name, *overrides, agent_type=None):
    """Returns the loop, and the copies that each iteration made."""
    agent_type = agent_type or Script(name).load()
    cfg = shortened(compose(name, "compile.compile=false", *small_task(name), *overrides))
    cfg = with_dataset_resolved(agent_type, cfg)
    gpu = LikeAGPU()
    gpu.graphs_may_copy = cfg.samples_on_host
    copies = []
    monkeypatch.setattr(assembly, "choose_device", lambda name: META)
    resolve_auto = assembly.resolve_auto
    monkeypatch.setattr(
        assembly, "resolve_auto", lambda *args: resolve_auto(*args).model_copy(update={"device": "meta"})
    )
    monkeypatch.setattr(Compiler, "__call__", lambda self, step: gpu.as_graph(step))
    with without_autocast(), gpu, contextlib.ExitStack() as cleanup:
        loop = assembly.assemble(agent_type, cfg, cleanup).loop
        while not loop.finished:
            gpu.copies.clear()
            loop.iterate()
            copies.append(dict(gpu.copies))
        for graph in list(gpu.never_called):  # Such as an update that only a longer run would reach.
            graph()
        metrics = loop.pop_metrics()
    assert all(tensor.is_meta for tensor in loop.agent.state_dict().values())
    assert metrics["train/updates"] > 0
    return loop, copies


def shortened(cfg):
    config = cfg.model_dump()
    for key, value in SHORT_RUN.items():
        section, name = key.split(".")
        if config.get(section, {}).get(name) is not None:
            config[section][name] = value
    return validate(type(cfg), config)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_loop_keeps_to_one_device(monkeypatch, name):
    loop, copies = run_on_meta(monkeypatch, name, *normalized(name))
    if loop.cfg.loop == "off_policy":
        assert copies == ONE_COPY_EACH_WAY
    if loop.cfg.loop == "offline":
        assert copies == [{}]


def test_prioritised_n_step_replay_makes_one_copy_each_way(monkeypatch):
    _, copies = run_on_meta(monkeypatch, "dqn", "replay_buffer.prb=true", "replay_buffer.n_step=3")
    assert copies == ONE_COPY_EACH_WAY


@pytest.mark.parametrize("more", [[], ["replay_buffer.device=cpu"]])
def test_relabelling_reads_only_the_action_from_the_device(monkeypatch, more):
    monkeypatch.syspath_prepend(TESTS / "goals")
    goals = ["env.name=goal_envs:Reach", "replay_buffer.her=true", "env.normalize_observation=true"]
    _, copies = run_on_meta(monkeypatch, "sac", *goals, *more)
    assert copies[-1]["down"] == 1


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_stacked_images_keep_to_one_device(monkeypatch, name):
    images = [f"env.name={__name__}:Images", "env.frame_stack=2"]
    _, copies = run_on_meta(monkeypatch, name, *images, *normalized(name))
    assert name == "ppo" or copies == ONE_COPY_EACH_WAY


def test_a_longer_rollout_adds_one_copy_each_way_for_each_step(monkeypatch):
    _, [short, _] = run_on_meta(monkeypatch, "ppo", *normalized("ppo"))
    monkeypatch.undo()
    monkeypatch.setitem(SHORT_RUN, "collector.frames_per_batch", 8)
    _, [two_steps_longer] = run_on_meta(monkeypatch, "ppo", *normalized("ppo"))
    assert two_steps_longer == {"up": short["up"] + 2, "down": short["down"] + 2}


def test_an_agents_extras_come_back_with_its_action(monkeypatch):
    class WithExtras(SAC):
        def acting_extras(self, observation, action, carry):
            return {"doubled": 2 * action, "positive": action > 0}

    _, copies = run_on_meta(monkeypatch, "sac", agent_type=WithExtras)
    assert copies[2:] == ONE_COPY_EACH_WAY[2:]


@pytest.mark.parametrize(
    ("name", "more"),
    [("dqn", ["replay_buffer.prb=true", "replay_buffer.n_step=3"]), ("td3_bc", []), ("online_dt", [])],
)
def test_a_buffer_or_dataset_can_stay_on_the_cpu(monkeypatch, name, more):
    loop, _ = run_on_meta(monkeypatch, name, "replay_buffer.device=cpu", *more)
    batches = loop.learner.batches
    stored = [batches.buffer.beta] if name == "dqn" else batches.columns.values()
    assert all(tensor.is_cpu for tensor in stored)


class Images(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (12, 12, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros((12, 12, 1), np.uint8), {}

    def step(self, action):
        return np.full((12, 12, 1), 200, np.uint8), 1.0, False, False, {}


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        (lambda weight: weight * torch.ones(1), "mixes devices"),
        (lambda weight: weight * torch.ones(1).to(weight.device), "mixes devices"),
        (lambda weight: weight * weight.mean().item(), "host read"),
        (lambda weight: weight if weight.mean() > 0 else -weight, "host read"),
        (lambda weight: weight.cpu(), "host read"),
    ],
    ids=["cpu_tensor", "copy_from_host", "item", "branch", "copy_to_host"],
)
def test_a_fault_that_is_planted_in_an_update_is_found(monkeypatch, planted, message):
    class Faulty(SAC):
        def update(self, batch):
            batch["weight"] = planted(batch["weight"])
            return super().update(batch)

    with pytest.raises(DeviceFault, match=message):
        run_on_meta(monkeypatch, "sac", agent_type=Faulty)


def test_a_tensor_that_is_not_moved_with_the_agent_is_found_in_acting(monkeypatch):
    class Faulty(SAC):
        scale = torch.ones(1)

        def explore(self, observation):
            return super().explore(observation) * self.scale

    with pytest.raises(DeviceFault, match="mixes devices"):
        run_on_meta(monkeypatch, "sac", agent_type=Faulty)
