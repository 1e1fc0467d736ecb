"""One estimate of the memory that a run needs, made before any of it is allocated. See docs/limits.md.

The estimate errs on the low side, so that a run which would fit is not refused.
"""

import contextlib
import math
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from sotarl.common.agent import Agent, OffPolicyAgent
from sotarl.common.batches.choice import batches_type
from sotarl.common.compile.machine import choose_device
from sotarl.common.config import Config
from sotarl.common.config.limits import Setting, check_spaces, settings_of
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.parallel import shares_of
from sotarl.common.errors import UserError
from sotarl.common.free_memory import (
    free_gpu_memory,
    free_host_memory,
    free_memory_for_workers,
    gigabytes,
    most_threads,
)
from sotarl.common.loops.choice import loop_type
from sotarl.common.run.memory_probe import measure
from sotarl.common.spec import Spec

HOST = torch.device("cpu")
# The least that an env object takes, and that a worker process takes.
ENV_BYTES = 1_000
WORKER_BYTES = 10_000_000
# A reward and two flags.
OUTCOME_BYTES = 6
# What one weight or one unit's value may take, with gradients, optimiser state and several networks.
GENEROUS_BYTES = 32


class Need(NamedTuple):
    name: str
    size: int  # In bytes.
    device: torch.device
    advice: str


def check_env_memory(cfg: Config) -> None:
    """Comes before the threads and envs are started, so it knows only the config."""
    if cfg.threads - 1 > most_threads():
        raise UserError(
            f"threads={cfg.threads} does not fit in the memory that `ulimit -v` allows, which has room for "
            f"{most_threads():,} more. Lower threads."
        )
    frame_bytes = 3 * cfg.env.pixel_size**2 if cfg.env.from_pixels else 1
    _check([_envs(cfg, ENV_BYTES + frame_bytes * cfg.env.stacked_frames)])
    if _values(cfg).get("collector.mode") == "parallel":
        workers = len(shares_of(cfg.env_count, _values(cfg)["collector.envs_per_worker"]))
        needed = workers * WORKER_BYTES
        free = free_memory_for_workers()
        if needed > free:
            raise UserError(
                f"collector.mode=parallel starts {workers:,} processes, which need at least "
                f"{gigabytes(needed)} of memory, but {gigabytes(free)} is free. Raise "
                "collector.envs_per_worker, or use collector.mode=inline."
            )


def check_run_memory(agent_type: type[Agent], cfg: Config, spec: Spec, dataset: Dataset | None) -> None:
    """Comes before the agent is built."""
    check_spaces(spec)
    device = choose_device(cfg.device)
    needs = stored_data(agent_type, cfg, spec, dataset, device)
    _check(needs)
    room = _free(device) - sum(need.size for need in needs if need.device == device)
    # Measuring takes time, so it is only for sizes that might not fit.
    if generous_guess(agent_type, cfg, spec) > room:
        _check(needs + networks_and_update(agent_type, cfg, spec, dataset, device))


@contextlib.contextmanager
def explaining_lack_of_memory(cfg: Config) -> Iterator[None]:
    """For what the estimate cannot foresee: turns the allocator's error into one that names the keys."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        from_allocator = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not from_allocator and "DefaultCPUAllocator" not in str(error):
            raise
        keys = _listed(_sizes(cfg, "network", "optim", "loss", "replay_buffer", "collector"))
        raise UserError(f"The run is out of memory. Lower one of {keys}.") from error


def stored_data(
    agent_type: type[Agent], cfg: Config, spec: Spec, dataset: Dataset | None, device: torch.device
) -> list[Need]:
    """The envs' observations, a rollout, a replay buffer and a dataset, which follow from their shapes."""
    values = _values(cfg)
    image_bytes = math.prod(spec.observation.image_shape or [0])
    observation_bytes = 4 * spec.observation.state_size + image_bytes
    other_bytes = spec.action.zeros().nbytes + OUTCOME_BYTES
    needs = [_envs(cfg, observation_bytes)]

    if rollout_key := loop_type(agent_type).rollout_key:
        size = values[rollout_key] * (2 * observation_bytes + other_bytes)
        advice = f"Lower {rollout_key}."
        needs += [Need("the rollout", size, place, advice) for place in {HOST, device}]

    place = HOST if cfg.samples_on_host else device
    copies = _observation_copies(agent_type, cfg, spec)
    row_bytes = copies * observation_bytes + other_bytes
    if copies and "replay_buffer.size" in values and not cfg.samples_from_disk:
        size = int(values["replay_buffer.size"] * row_bytes)
        advice = "Lower replay_buffer.size."
        if "replay_buffer.scratch_dir" in values:
            advice = "Lower replay_buffer.size, or set replay_buffer.scratch_dir to keep it on disk."
        if place != HOST:
            advice = "Set replay_buffer.device=cpu to keep it off the GPU, or lower replay_buffer.size."
        needs.append(Need("the replay buffer", size, place, advice))

    # The host holds the dataset already. A script that collects copies it into its replay buffer.
    if copies and dataset is not None and place != HOST and not cfg.collects:
        size = int(len(dataset) * row_bytes)
        advice = "Set replay_buffer.device=cpu to keep it off the GPU."
        needs.append(Need("the dataset", size, device, advice))
    return needs


def networks_and_update(
    agent_type: type[Agent], cfg: Config, spec: Spec, dataset: Dataset | None, device: torch.device
) -> list[Need]:
    measured = measure(agent_type, cfg, spec, dataset, enough=_free(device))
    update = measured.update
    # Fused kernels and bf16 both keep fewer bytes than the eager float32 update that was measured.
    if cfg.compile.compile is not False:
        update //= 2
    if cfg.precision == "bf16":
        update //= 2
    spaces = (
        f"An observation has {_observation_values(spec):,} values, and an action {_action_values(spec):,}."
    )
    sizes = _sizes(cfg, "network", "loss", "optim")
    advice = f"Lower one of {_listed(sizes)}. {spaces}"
    # The agent is built on the host, and then moved to the device.
    needs = [
        Need("the agent and its optimisers", measured.networks, place, advice) for place in {HOST, device}
    ]
    advice = f"Lower one of {_listed(sizes + _batch_sizes(agent_type, cfg))}. {spaces}"
    return [*needs, Need("an update", update, device, advice)]


def generous_guess(agent_type: type[Agent], cfg: Config, spec: Spec) -> float:
    """More bytes than the networks and an update are likely to take, from the config's numbers alone."""
    values = _values(cfg)
    widths = [number for setting in _sizes(cfg, "network") for number in setting.whole_numbers]
    inputs = _observation_values(spec) + _action_values(spec)
    # The `loss` section counts the members of an ensemble, sampled actions and imagined steps.
    repeats = _product(_sizes(cfg, "loss"))
    weights = repeats * max(widths, default=1) * (sum(widths) + inputs)

    rollout_key = loop_type(agent_type).rollout_key
    rows = values[rollout_key] if rollout_key else _product(_sizes(cfg, "optim"))
    values_in_a_step = repeats * sum(widths) + 4 * inputs + values.get("replay_buffer.n_step", 0)
    return GENEROUS_BYTES * (weights + rows * cfg.network.values_in_a_row(values_in_a_step))


def _observation_copies(agent_type: type[Agent], cfg: Config, spec: Spec) -> float:
    if not issubclass(agent_type, OffPolicyAgent):
        return 0
    return batches_type(cfg, agent_type, agent_type.learns_from).observation_copies(spec.observation)


def _product(settings: list[Setting]) -> int:
    return math.prod(max(*setting.whole_numbers, 1) for setting in settings)


def _envs(cfg: Config, bytes_each: int) -> Need:
    advice = "Lower collector.env_per_collector, logger.num_test_envs, env.frame_stack or env.image_size."
    return Need("the envs", _env_count(cfg) * bytes_each, HOST, advice)


def _env_count(cfg: Config) -> int:
    training = cfg.env_count if cfg.collects else 0
    return training + min(cfg.logger.num_test_envs, cfg.logger.num_test_episodes)


def _check(needs: list[Need]) -> None:
    for device in dict.fromkeys(need.device for need in needs):
        _check_device([need for need in needs if need.device == device], device)


def _check_device(needs: list[Need], device: torch.device) -> None:
    here = sorted(needs, key=lambda need: need.size, reverse=True)
    total = sum(need.size for need in here)
    free = _free(device)
    if total <= free:
        return
    place = "memory" if device == HOST else f"memory on {device}"
    largest = here[0]
    others = [f"{gigabytes(need.size)} for {need.name}" for need in here[1:] if need.size > total / 100]
    also = f", with another {' and '.join(others)}" if others else ""
    raise UserError(
        f"The run needs at least {gigabytes(largest.size)} of {place} for {largest.name}{also}, but "
        f"{gigabytes(free)} is free. {largest.advice}"
    )


def _free(device: torch.device) -> int:
    return free_gpu_memory(device) if device.type == "cuda" else free_host_memory()


def _values(cfg: Config) -> dict[str, Any]:
    return {setting.key: setting.value for setting in settings_of(cfg)}


def _sizes(cfg: Config, *sections: str) -> list[Setting]:
    """The whole numbers in these sections, apart from those that count steps or updates."""
    settings = [setting for setting in settings_of(cfg) if setting.key.partition(".")[0] in sections]
    counts = [setting for setting in settings if setting.whole_numbers and not setting.counts_steps]
    return [setting for setting in counts if setting.key != "optim.updates_per_episode"]


def _batch_sizes(agent_type: type[Agent], cfg: Config) -> list[Setting]:
    """The keys of other sections that make a batch larger."""
    key = loop_type(agent_type).rollout_key or "replay_buffer.n_step"
    return [setting for setting in settings_of(cfg) if setting.key == key]


def _listed(settings: list[Setting]) -> str:
    """The keys with their values, largest first."""
    ordered = sorted(settings, key=lambda setting: sum(setting.whole_numbers), reverse=True)
    shown = [setting for setting in ordered if sum(setting.whole_numbers) > 1]
    return ", ".join(f"{setting.key}={reprlib.repr(setting.value)}" for setting in shown)


def _observation_values(spec: Spec) -> int:
    return spec.observation.state_size + math.prod(spec.observation.image_shape or [0])


def _action_values(spec: Spec) -> int:
    return spec.action.size if spec.action.kind == "continuous" else sum(spec.action.counts)
