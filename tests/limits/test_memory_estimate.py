"""A run that cannot fit is refused before it allocates, and the check leaves other runs alone."""

import itertools
import random
import resource
import sys

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from helpers import ALGORITHMS, compose, is_continuous, train

from sotarl.algos.sac.sac import SAC
from sotarl.common import free_memory
from sotarl.common.batches.transitions import TransitionReplay
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError
from sotarl.common.replay import ReplayBuffer
from sotarl.common.run import memory, memory_probe
from sotarl.scripts import Script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")

STATES = gymnasium.spaces.Box(-1, 1, (10,))
SPEC = read_spaces(STATES, gymnasium.spaces.Box(-1, 1, (2,)))
DISCRETE_SPEC = read_spaces(STATES, gymnasium.spaces.Discrete(3))
ONE_OF_EACH_LOOP = ("sac", "ppo", "td3_bc", "online_dt")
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
        ("sac", "network.hidden_sizes=[100000,100000]", "the agent.*Lower one of network.hidden_sizes"),
        ("sac", "optim.batch_size=10000000", "an update.*Lower one of optim.batch_size=10000000"),
        ("sac", "optim.batch_size=100000 replay_buffer.n_step=10000", "an update.*replay_buffer.n_step"),
        ("sac", "replay_buffer.size=1000000000", "replay buffer.*Lower replay_buffer.size"),
        ("redq", "loss.num_critics=10000 network.hidden_sizes=[256,256]", "the agent.*loss.num_critics"),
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
    with pytest.raises(UserError, match=message):
        train(name, tmp_path, "compile.compile=false", *task, *overrides.split())


@pytest.mark.parametrize(
    "name",
    [name if name in ONE_OF_EACH_LOOP else pytest.param(name, marks=pytest.mark.slow) for name in ALGORITHMS],
)
def test_every_algorithm_is_measured_to_its_updates_end(name):
    agent_type = Script(name).load()
    cfg = compose(name, *["env.from_pixels=false"] * (name == "dreamer"))
    spec = SPEC if is_continuous(name) else DISCRETE_SPEC
    dataset = zero_dataset(spec, 100) if cfg.needs_dataset else None
    # In this process, an error is raised and not hidden.
    peaks = np.zeros(2)
    with memory_probe.without_autocast():
        memory_probe.measure_here(agent_type, cfg, spec, dataset, 10**9, peaks)
    agent = agent_type(cfg, spec)
    real = sum(tensor.nbytes for tensor in itertools.chain(agent.parameters(), agent.buffers()))
    assert peaks[0] == pytest.approx(real, rel=0.01)
    assert 0 < peaks[1] < memory.generous_guess(agent_type, cfg, spec)


def test_an_updates_estimate_grows_with_its_activations():
    def update_bytes(rows):
        cfg = compose("sac", f"optim.batch_size={rows}", "network.hidden_sizes=[1000]")
        return memory_probe.measure(SAC, cfg, SPEC, None, 10**9).update

    # For each row, the two critics keep 1,000 floats each, and so does the actor. Gradients add to that.
    per_row = (update_bytes(200_000) - update_bytes(100_000)) / 100_000
    assert 3 * 4000 <= per_row <= 12 * 4000


def test_an_ordinary_run_does_not_build_its_agent_twice(monkeypatch):
    calls = []
    monkeypatch.setattr(memory, "measure", lambda *args, **kwargs: calls.append(args))
    memory.check_run_memory(SAC, compose("sac", "budget=full"), SPEC, None)
    assert calls == []


@pytest.mark.parametrize("fault", ["raises", "exits", "hangs"])
def test_measuring_has_no_side_effect_and_survives_any_agent(monkeypatch, capfd, tmp_path, fault):
    built = []

    class Awkward(SAC):
        def __init__(self, cfg, spec):
            super().__init__(cfg, spec)
            (tmp_path / "was_measured").touch()
            built.append(self)
            print("loading weights")
            np.random.rand()
            random.random()
            torch.rand(1, device="cpu")
            if fault == "exits":
                sys.exit(1)
            while fault == "hangs":
                pass
            self.log_alpha.item()

    def generators():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    if fault == "hangs":
        monkeypatch.setattr(memory_probe, "MOST_CPU_SECONDS", 0.3)
    monkeypatch.setattr(memory, "generous_guess", lambda *_: 1e18)
    cfg = compose("sac")
    before = generators()
    memory.check_run_memory(Awkward, cfg, SPEC, None)
    assert (tmp_path / "was_measured").exists()
    assert generators() == before
    assert built == []
    assert capfd.readouterr() == ("", "")


def test_parts_that_fit_alone_are_refused_together(monkeypatch):
    monkeypatch.setattr(memory, "free_host_memory", lambda: 10**9)
    buffer = "replay_buffer.size=7000000"
    network = "network.hidden_sizes=[4000,4000]"
    memory.check_run_memory(SAC, compose("sac", buffer), SPEC, None)
    memory.check_run_memory(SAC, compose("sac", network), SPEC, None)
    with pytest.raises(UserError, match=r"0\.71 GB of memory for the agent.*0\.66 GB for the replay buffer"):
        memory.check_run_memory(SAC, compose("sac", buffer, network), SPEC, None)


def test_a_buffer_on_disk_takes_no_memory(tmp_path):
    cfg = compose("sac", "replay_buffer.size=1000000000", f"replay_buffer.scratch_dir={tmp_path}")
    needs = memory.stored_data(SAC, cfg, SPEC, None, memory.HOST)
    assert sum(need.size for need in needs) < 10**6


def test_a_dataset_larger_than_the_gpu_is_refused(monkeypatch):
    agent_type = Script("td3_bc").load()
    cfg = compose("td3_bc")
    dataset = zero_dataset(SPEC, 1_000_000)
    monkeypatch.setattr(memory, "free_gpu_memory", lambda device: 50_000_000)
    memory.check_run_memory(agent_type, cfg, SPEC, dataset)
    monkeypatch.setattr(memory, "choose_device", lambda name: GPU)
    with pytest.raises(UserError, match=r"on cuda:0 for the dataset.*replay_buffer\.device=cpu"):
        memory.check_run_memory(agent_type, cfg, SPEC, dataset)
    memory.check_run_memory(agent_type, compose("td3_bc", "replay_buffer.device=cpu"), SPEC, dataset)


def test_a_buffer_larger_than_the_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_gpu_memory", lambda device: 50_000_000)
    monkeypatch.setattr(memory, "choose_device", lambda name: GPU)
    with pytest.raises(UserError, match=r"on cuda:0 for the replay buffer.*replay_buffer\.device=cpu"):
        memory.check_run_memory(SAC, compose("sac", "replay_buffer.size=1000000"), SPEC, None)
    memory.check_run_memory(
        SAC, compose("sac", "replay_buffer.size=1000000", "replay_buffer.device=cpu"), SPEC, None
    )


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
    with pytest.raises(UserError, match=r"10,000 envs need about .* GB more memory.*Use fewer"):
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
