"""Tensor envs on the `meta` device, which stands in for a GPU: no step copies to or from the host."""

import pytest
import test_meta_device
import torch
from helpers import ALGORITHMS, ROOT, is_offline, normalized
from tensordict import TensorDict
from test_meta_device import parameters_keep_their_identity, run_on_meta  # noqa: F401
from torchrl import data
from torchrl.envs import EnvBase

from sotarl.common.loops.collector import Collector

TENSOR = "env.library=tensor"
# Online DT updates after each episode, so its loop reads every step, as a teacher does.
# No game is a tensor env.
ON_THE_DEVICE = [
    name for name in ALGORITHMS if not is_offline(name) and name not in ("online_dt", "self_play", "dagger")
]
ON_THE_DEVICE.remove("sac_lagrangian")  # An agent's own replay gets its steps on the host.


@pytest.fixture(autouse=True)
def env_steps(monkeypatch):
    """Holds each step of the envs to a graph's rules, even where it is outside one."""
    monkeypatch.syspath_prepend(ROOT / "tests/envs")
    plain_step = Collector._advance
    steps = []

    def step(collector):
        steps.append(collector.frames)
        if collector.envs.backend.traceable:
            return plain_step(collector)
        return collector.compiler(lambda: plain_step(collector))()

    monkeypatch.setattr(Collector, "_advance", step)
    yield
    assert steps


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("ppo", "dqn") else pytest.param(name, marks=pytest.mark.slow)
        for name in ON_THE_DEVICE
    ],
)
def test_the_loop_keeps_to_one_device(monkeypatch, name):
    run_on_meta(monkeypatch, name, TENSOR, "env.task=null", *normalized(name))


@pytest.mark.parametrize(
    ("name", "env"),
    [("ppo", "Simulator"), ("sac", "Simulator"), ("ppo", "Mixed"), ("dqn", "Pictures")],
)
def test_a_users_env_keeps_to_one_device(monkeypatch, name, env):
    run_on_meta(monkeypatch, name, TENSOR, f"env.name=probe_tensor_envs:{env}", *normalized(name))


def test_a_torchrl_env_copies_nothing_to_the_host(monkeypatch):
    """TorchRL itself reads single flags, to know whether any env needs a reset."""

    def without_flags(self, func, types, args=(), kwargs=None):
        is_read = func is torch.ops.aten._local_scalar_dense.default
        if is_read and args[0].is_meta and args[0].dtype == torch.bool:
            return True
        return dispatch(self, func, types, args, kwargs)

    dispatch = test_meta_device.LikeAGPU.__torch_dispatch__
    monkeypatch.setattr(test_meta_device.LikeAGPU, "__torch_dispatch__", without_flags)
    # It also indexes with the mask of those envs, whose size `meta` has to guess.
    monkeypatch.setattr(torch.fx.experimental._config, "meta_nonzero_assume_all_nonzero", True)
    run_on_meta(monkeypatch, "ppo", "env.library=torchrl", f"env.name={__name__}:OnMeta")


class OnMeta(EnvBase):
    def __init__(self):
        super().__init__(device="meta", batch_size=[2], allow_done_after_reset=True)
        self.observation_spec = data.Composite(place=data.Unbounded((2, 1)), shape=[2])
        self.action_spec = data.Categorical(3, (2,))
        self.reward_spec = data.Unbounded((2, 1))

    def _reset(self, tensordict, **kwargs):
        return self.observation_spec.zero()

    def _step(self, tensordict):
        place = tensordict["place"] + tensordict["action"][:, None]
        return TensorDict(place=place, reward=-place, terminated=place > 3, batch_size=[2])

    def _set_seed(self, seed):
        pass


@pytest.mark.parametrize("final", [False, True])
@pytest.mark.parametrize(("library", "env"), [("rsl_rl", "Plain"), ("batched", "LikeIsaacLab")])
def test_a_robot_simulator_keeps_to_its_device(monkeypatch, library, env, final):
    """A number that the env logs stays on the host, so the stand-in logs only its tensors."""
    from sotarl.common.envs import episodes, logged

    add = logged.LoggedValues.add
    monkeypatch.setattr(
        logged.LoggedValues,
        "add",
        lambda self, info: add(self, {"log": {"rows": info["log"]["/Reward/rows"]}}),
    )
    monkeypatch.setattr(episodes, "TRIAL_STEPS", 1)  # On `meta`, no episode is seen to end.
    monkeypatch.setitem(test_meta_device.SHORT_RUN, "env.max_episode_steps", None)
    keys = f"env.library={library}", f"env.name=robot_simulators:{env}", f"env.kwargs.final={final}"
    run_on_meta(monkeypatch, "ppo", *keys, "env.kwargs.device=meta")
