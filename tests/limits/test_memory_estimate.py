"""A run that cannot fit is refused before it allocates, and the check leaves other runs alone."""

import resource
import sys

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from helpers import compose, train

from sotarl.algos.sac.sac import SAC
from sotarl.common import free_memory
from sotarl.common.batches.transitions import TransitionReplay
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError
from sotarl.common.replay import ReplayBuffer
from sotarl.common.run import memory
from sotarl.scripts import Script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")

STATES = gymnasium.spaces.Box(-1, 1, (10,))
SPEC = read_spaces(STATES, gymnasium.spaces.Box(-1, 1, (2,)))
GPU = torch.device("cuda:0")


@pytest.fixture(autouse=True)
def two_gigabytes_left():
    """As `ulimit -v` does. A check that misses then ends in the allocator, and does not fill the machine."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2 * 10**9, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def zero_dataset(spec, steps):
    done = np.arange(steps) % 10 == 9
    observations = spec.observation.zeros(steps)
    rewards = np.zeros(steps, np.float32)
    return Dataset(spec, observations, spec.action.zeros(steps), observations, rewards, done, done, ~done)


class HugeActions(gymnasium.Env):
    observation_space = STATES
    action_space = gymnasium.spaces.Discrete(10**12)

    def reset(self, *, seed=None, options=None):
        return np.zeros(10, np.float32), {}


class HugeObservation(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(10**12)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("sac", "network.hidden_sizes=[100000,100000]", "memory.*Lower one of network.hidden_sizes"),
        ("sac", "network.hidden_sizes=[14000,14000]", "the agent.*Lower one of network.hidden_sizes"),
        ("ppo", "network.recurrent=gru network.recurrent_size=9000", "the agent.*network.recurrent_size"),
        ("sac", "optim.batch_size=10000000", "an update.*Lower one of optim.batch_size=10000000"),
        ("sac", "optim.batch_size=100000 replay_buffer.n_step=10000", "an update.*replay_buffer.n_step"),
        ("sac", "replay_buffer.size=1000000000", "replay buffer.*Lower replay_buffer.size"),
        (
            "redq",
            "loss.num_critics=10000 network.hidden_sizes=[256,256]",
            "memory.*Lower one of loss.num_critics",
        ),
        ("cql_offline", "loss.num_random=10000 optim.batch_size=4096", "an update.*loss.num_random"),
        ("dt", "network.context=10000", "an update.*network.context"),
        ("ppo", "collector.frames_per_batch=99999744 optim.batch_size=1024", "rollout.*frames_per_batch"),
        (
            "ppo",
            "collector.frames_per_batch=1048576 network.hidden_sizes=[4096]",
            "an update.*frames_per_batch",
        ),
        ("sac", "env.from_pixels=true env.image_size=4096 env.frame_stack=1000", "the envs.*env.frame_stack"),
        ("dqn", f"env.name={__name__}:HugeActions", "choices, and the limit"),
        ("dqn", f"env.name={__name__}:HugeObservation", "values, and the limit"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_with_the_keys_to_lower(tmp_path, name, overrides, message):
    task = [] if "env.name" in overrides else ["env.name=Pendulum-v1"]
    if name == "ppo":  # A rollout may not be longer than the run.
        task.append("collector.total_frames=100000000")
    with pytest.raises(UserError, match=message):
        train(name, tmp_path, "compile.compile=false", *task, *overrides.split())


def check(agent_type, cfg, dataset=None):
    with memory.within_memory(agent_type, cfg, SPEC, dataset):
        agent_type(cfg, SPEC)


@pytest.mark.parametrize("name", ["sac", "redq", "ppo", "dt"])
def test_the_sum_for_an_agent_is_not_above_what_it_holds(name, monkeypatch):
    agent_type = Script(name).load()
    cfg = compose(name, "network.hidden_sizes=[300,300]")
    held = sum(tensor.nbytes for tensor in agent_type(cfg, SPEC).state_dict().values())
    monkeypatch.setattr(memory, "stored_data", lambda *_: [])
    monkeypatch.setattr(memory, "_update", lambda *_: memory.Need("", 0, memory.HOST, ""))
    monkeypatch.setattr(memory, "free_host_memory", lambda: 1.01 * held)
    check(agent_type, cfg)
    monkeypatch.setattr(memory, "free_host_memory", lambda: held / 2)
    with pytest.raises(UserError, match="for the agent and its optimisers"):
        check(agent_type, cfg)


def test_a_users_own_layer_is_refused_before_it_is_filled():
    filled = []

    class Table(torch.nn.Embedding):
        def reset_parameters(self):
            filled.append(self)

    class Wide(SAC):
        def __init__(self, cfg, spec):
            super().__init__(cfg, spec)
            self.table = Table(250_000, 1_000)

    with pytest.raises(UserError, match=r"3\.00 GB of memory for the agent"):
        check(Wide, compose("sac"))
    assert filled == []
    Table(250_000, 1_000)  # Nothing is counted once the agent is built.
    assert len(filled) == 1


def test_parts_that_fit_alone_are_refused_together(monkeypatch):
    monkeypatch.setattr(memory, "free_host_memory", lambda: 10**8)
    buffer = "replay_buffer.size=700000"
    network = "network.hidden_sizes=[1400,1400]"
    check(SAC, compose("sac", buffer))
    check(SAC, compose("sac", network))
    with pytest.raises(UserError, match=r"0\.07 GB .* the agent.* 0\.07 GB for the replay buffer"):
        check(SAC, compose("sac", buffer, network))


def test_a_buffer_on_disk_takes_no_memory(tmp_path):
    cfg = compose("sac", "replay_buffer.size=1000000000", f"replay_buffer.scratch_dir={tmp_path}")
    needs = memory.stored_data(SAC, cfg, SPEC, None, memory.HOST)
    assert sum(need.size for need in needs) < 10**6


def test_a_dataset_larger_than_the_gpu_is_refused(monkeypatch):
    agent_type = Script("td3_bc").load()
    cfg = compose("td3_bc")
    dataset = zero_dataset(SPEC, 1_000_000)
    monkeypatch.setattr(memory, "free_gpu_memory", lambda device: 50_000_000)
    check(agent_type, cfg, dataset)
    monkeypatch.setattr(memory, "choose_device", lambda name: GPU)
    with pytest.raises(UserError, match=r"on cuda:0 for the dataset.*replay_buffer\.device=cpu"):
        check(agent_type, cfg, dataset)
    check(agent_type, compose("td3_bc", "replay_buffer.device=cpu"), dataset)


def test_a_buffer_larger_than_the_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_gpu_memory", lambda device: 50_000_000)
    monkeypatch.setattr(memory, "choose_device", lambda name: GPU)
    with pytest.raises(UserError, match=r"on cuda:0 for the replay buffer.*replay_buffer\.device=cpu"):
        check(SAC, compose("sac", "replay_buffer.size=1000000"))
    check(SAC, compose("sac", "replay_buffer.size=1000000", "replay_buffer.device=cpu"))


def test_the_allocators_own_error_names_the_keys():
    cfg = compose("sac")
    with (
        pytest.raises(UserError, match=r"out of memory.*optim\.batch_size"),
        memory.explaining_lack_of_memory(cfg),
    ):
        torch.empty(10**12)
    with pytest.raises(RuntimeError, match="size of tensor"), memory.explaining_lack_of_memory(cfg):
        torch.zeros(2) + torch.zeros(3)


def test_threads_whose_stacks_cannot_fit_are_refused():
    with pytest.raises(UserError, match=r"threads=1024 does not fit.*Lower threads"):
        memory.check_env_memory(compose("sac", "threads=1024"))


def test_a_buffer_beyond_the_address_limit_is_refused():
    assert 10**8 < free_memory.free_host_memory() < 2.2 * 10**9
    with pytest.raises(UserError, match=r"needs 4\.00 GB of memory"):
        ReplayBuffer(10**9).extend({"number": np.zeros((1, 1), np.float32)})


@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "")),
        (
            "4:cpu,memory:/job/step",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
        ("0::/", "", ("memory.max", "memory.current", "")),
    ],
)
def test_a_cgroups_limit_counts_but_its_cached_files_do_not(tmp_path, monkeypatch, line, folder, files):
    limit, usage, prefix = files
    group = tmp_path / folder
    (group / "step").mkdir(parents=True)
    (group / "step" / limit).write_text("max\n")
    (group / limit).write_text("9000\n")
    (group / usage).write_text("5000\n")
    (group / "memory.stat").write_text(f"anon 3000\n{prefix}inactive_file 1500\n{prefix}active_file 500\n")
    (tmp_path / "cgroup").write_text(f"5:pids:/other\n{line}\n")
    monkeypatch.setattr(free_memory, "OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(free_memory, "CGROUP_ROOT", tmp_path)
    assert free_memory.free_host_memory() == 6000


def test_heavy_envs_are_refused_after_the_first_few():
    built = []
    with pytest.raises(UserError, match=r"10,000 envs, the rest need about .* GB of memory.*Use fewer"):
        built.extend(free_memory.build_within_memory(lambda index: np.ones(5_000_000), 10_000, "Use fewer."))
    assert len(built) <= 32
    assert list(free_memory.build_within_memory(str, 1000, "")) == list(map(str, range(1000)))


def test_a_users_replay_states_its_own_needs():
    class Triple(TransitionReplay):
        @classmethod
        def observation_copies(cls, observation):
            return 3

    class Hoarder(SAC):
        learns_from = Triple

    cfg = compose("sac", "replay_buffer.size=1000")
    usual, own = (memory.stored_data(kind, cfg, SPEC, None, memory.HOST)[-1] for kind in (SAC, Hoarder))
    assert own.size - usual.size == 1000 * 4 * SPEC.observation.state_size > 0
