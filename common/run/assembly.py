"""Builds the envs, dataset, agent and loop that a config asks for."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.machine import choose_device, resolve_auto, torch_settings
from sotarl.common.config import Config
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.make import make_envs, make_parallel_envs
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Envs
from sotarl.common.loops.async_collector import OverlappedCollector
from sotarl.common.loops.base import Loop
from sotarl.common.loops.choice import loop_type, steps_may_stay_on_device
from sotarl.common.loops.collector import BaseCollector, Collector
from sotarl.common.nn.describe import check_network_keys, describe_networks
from sotarl.common.nn.optim import torch_optimizers
from sotarl.common.ranks import Ranks
from sotarl.common.run.data import open_dataset
from sotarl.common.run.lockstep import config_of_rank, connect_agent
from sotarl.common.run.memory import check_env_memory, within_memory
from sotarl.common.run.request import RunRequest
from sotarl.common.spec import Spec


class Assembly(NamedTuple):
    cfg: Config  # With the device and every `auto` decided.
    loop: Loop  # Its graphs are ready.
    dataset: Dataset | None
    envs: Envs | None  # The training envs.
    identity: dict[str, Any] | None = None  # The parts of the run's fingerprint, for its checkpoints.


class Start:
    """What a run takes from an earlier one. Here that is nothing: see `NewStart` and `Resume`."""

    summary: dict[str, Any] | None = None
    # How that run read the spaces, whether it was compiled, and the checksum of its data.
    spec: Spec | None = None
    was_compiled: bool | None = None
    data_checksum: str | None = None
    # Whether the evaluation has changed since.
    has_new_scores = False
    # Without this, it trains on every episode of the dataset.
    holds_out = True

    def check_opened(self, spec: Spec, dataset: Dataset | None) -> None:
        """Refuses spaces or data that do not fit that run."""


def assemble(
    agent_type: type[Agent],
    cfg: Config,
    cleanup: contextlib.ExitStack,
    request: RunRequest | None = None,
    ranks: Ranks | None = None,
    start: Start | None = None,
) -> Assembly:
    request, ranks, start = request or RunRequest(), ranks or Ranks(), start or Start()
    teacher = request.open_teacher(cfg)
    options = request.training_options(cfg, agent_type, start.spec)
    options = dataclasses.replace(options, extras=options.extras | cfg.stored_info)
    own_cfg = config_of_rank(cfg, ranks)
    device = choose_device(own_cfg.device)
    check_env_memory(cfg)
    cleanup.enter_context(torch_settings(cfg.threads, device, cfg.precision))
    dataset = open_dataset(agent_type, cfg, options, start.data_checksum)
    if dataset is not None:
        from sotarl.common.datasets.held_out import hold_out

        can_validate = start.holds_out and getattr(agent_type, "learns_from", None) == "actions"
        dataset = hold_out(dataset, getattr(cfg, "validation_share", 0) if can_validate else 0)
    seed_everything(cfg.seed)
    envs = _make_training_envs(own_cfg, options, cleanup) if cfg.collects else None
    source: Any = envs or dataset
    if source.spec.observation.mask is not None:  # The env offers one.
        cfg, own_cfg = (
            x.model_copy(update={"env": x.env.with_keys({"action_mask": True})}) for x in (cfg, own_cfg)
        )
    start.check_opened(source.spec, dataset)

    names = (dataset and dataset.spec.table) or (options.spec and options.spec.table)
    spec = source.spec.with_names(names)
    has_entries = len(spec.observation.parts) > 1 or cfg.network.actor_keys or cfg.network.critic_keys
    if has_entries:
        from sotarl.common.run import entries

        spec = entries.with_readers(spec, cfg.network, options.spec)
    with within_memory(agent_type, cfg, spec, dataset):
        agent = agent_type(own_cfg, spec).to(device).eval()
    check_network_keys(agent, cfg.network)
    if has_entries:
        entries.check_readers(agent, cfg.network)
    tqdm.write(f"{agent.spec.describe()}\n{describe_networks(agent)}")
    if dataset is not None:
        agent.study(dataset)
    connect_agent(agent, ranks)

    obstacle = None
    if torch_optimizers(agent):
        obstacle = "a graph cannot replay a torch.optim optimiser (those of sotarl.common.nn.optim compile)"
    backend: Any = getattr(envs, "backend", None)
    on_device = bool(backend and backend.device) and steps_may_stay_on_device(agent_type, own_cfg, device)
    is_traced = on_device and backend.traceable
    traced_env_steps = cfg.total_steps // (cfg.env_count * ranks.count) if is_traced else 0
    resolved: Any = resolve_auto(own_cfg, start.was_compiled, obstacle, traced_env_steps)
    compiler = Compiler(resolved, agent, own_cfg.compile)
    collector: BaseCollector | None = None
    if envs and resolved.collector.mode == "async":
        collector = OverlappedCollector(resolved, agent, options)
        cleanup.callback(collector.close)
        collector.start()
    elif envs:
        collector = Collector(agent, envs, compiler, resolved.random_frames, on_device)
        if agent.imitation:
            from sotarl.common.run.teacher import make_teacher

            collector.teacher = make_teacher(teacher, agent, collector)
    loop = loop_type(agent_type)(resolved, agent, compiler, collector, dataset)
    cleanup.callback(loop.close)
    compiler.finish()
    cfg = cfg.model_copy(update={"device": compiler.cfg.device, "compile": compiler.cfg.compile})
    return Assembly(cfg, loop, dataset, envs)


def open_inputs(
    agent_type: type[Agent], cfg: Config, options: EnvOptions, fingerprint: str | None
) -> tuple[Spec | None, Dataset | None]:
    """The spaces and the data, for a run that will not train. An env that only has a name is not built."""
    dataset = open_dataset(agent_type, cfg, options, fingerprint) if cfg.dataset_name else None
    if dataset is not None and not cfg.collects:
        return dataset.spec, dataset
    if options.given is None:
        return None, dataset
    count = options.given.count or 1
    seeding = EnvSeeding(cfg.seed, evaluation=True)  # A batch of envs then keeps its own size.
    options = dataclasses.replace(options, extras={})
    with contextlib.closing(make_envs(cfg.env, count, seeding, options)) as envs:
        return envs.spec, dataset


def _make_training_envs(cfg: Any, options: EnvOptions, cleanup: contextlib.ExitStack) -> Envs:
    arguments = cfg.env, cfg.env_count, EnvSeeding(cfg.seed), options
    if cfg.collector.mode == "parallel":
        envs = make_parallel_envs(*arguments, cfg.collector.envs_per_worker)
    else:
        envs = make_envs(*arguments)
    if cfg.collector.mode == "async":
        envs.close()  # These only tell their spaces. The worker builds its own.
    else:
        cleanup.callback(envs.close)
    return envs
