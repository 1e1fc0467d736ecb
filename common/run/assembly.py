"""Builds the envs, dataset, agent and loop that a config asks for."""

import contextlib
from typing import Any, NamedTuple

from sotarl.common.agent import Agent
from sotarl.common.batches.base import Replay
from sotarl.common.batches.episodes import EpisodeWindows
from sotarl.common.batches.sequences import SequenceReplay
from sotarl.common.batches.transitions import DatasetTransitions, TransitionReplay
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.machine import choose_device, resolve_auto, tune_process
from sotarl.common.config import Config, EpisodicConfig, OfflineConfig, OnPolicyConfig
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.base import Envs, EnvSeeding
from sotarl.common.envs.make import make_envs, make_parallel_envs
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.loops.base import Loop
from sotarl.common.loops.collector import BaseCollector, Collector
from sotarl.common.loops.off_policy import EpisodicLoop, OffPolicyLoop
from sotarl.common.loops.offline import OfflineLoop
from sotarl.common.loops.on_policy import OnPolicyLoop
from sotarl.common.run.data import open_dataset
from sotarl.scripts import Script


class Assembly(NamedTuple):
    cfg: Config  # With the device and every `auto` decided.
    loop: Loop  # Its graphs are ready.
    dataset: Dataset | None


def assemble(
    agent_type: type[Agent], cfg: Config, cleanup: contextlib.ExitStack, earlier_choice: bool | None = None
) -> Assembly:
    device = choose_device(cfg.device)
    tune_process(cfg.threads, device)
    dataset = open_dataset(agent_type, cfg)
    seed_everything(cfg.seed)
    envs: Any = None if isinstance(cfg, OfflineConfig) else _make_training_envs(agent_type, cfg, cleanup)
    agent: Any = agent_type(cfg, dataset.spec if dataset and not envs else envs.spec).to(device).eval()
    if dataset is not None:
        agent.study(dataset)
    cfg = resolve_auto(cfg, earlier_choice)
    compiler = Compiler(cfg, agent)
    loop = _make_loop(cfg, agent, envs, dataset, compiler, cleanup)
    cleanup.callback(loop.close)
    compiler.finish()
    return Assembly(cfg, loop, dataset)


def _make_loop(
    cfg: Any, agent: Any, envs: Envs, dataset: Any, compiler: Compiler, cleanup: contextlib.ExitStack
) -> Loop:
    if isinstance(cfg, OnPolicyConfig):
        return OnPolicyLoop(cfg, agent, envs, compiler)
    if isinstance(cfg, OfflineConfig):
        kind = EpisodeWindows if agent.learns_from == "episodes" else DatasetTransitions
        return OfflineLoop(cfg, agent, kind(cfg, agent, dataset), compiler)
    if isinstance(cfg, EpisodicConfig):
        episodes = EpisodeWindows(cfg, agent, dataset, cfg.replay_buffer.size)
        return EpisodicLoop(cfg, agent, episodes, _make_collector(cfg, envs, compiler, cleanup), compiler)
    replay: Replay = (SequenceReplay if agent.learns_from == "sequences" else TransitionReplay)(cfg, agent)
    if dataset is not None:
        replay.add_dataset(dataset)
    return OffPolicyLoop(cfg, agent, replay, _make_collector(cfg, envs, compiler, cleanup), compiler)


def _make_training_envs(agent_type: type[Agent], cfg: Any, cleanup: contextlib.ExitStack) -> Envs:
    count = cfg.env_count
    seeding = EnvSeeding(cfg.seed)
    if cfg.collector.mode == "parallel":
        # A user's own script may register the env, so the workers import it.
        prepare = None if agent_type.__module__.startswith("sotarl.") else Script.by_file(agent_type).load
        envs = make_parallel_envs(cfg.env, count, seeding, prepare)
    else:
        envs = make_envs(cfg.env, count, seeding)
    if cfg.collector.mode == "async":
        envs.close()  # These only tell their spaces. The worker builds its own.
    else:
        cleanup.callback(envs.close)
    return envs


def _make_collector(cfg: Any, envs: Envs, compiler: Compiler, cleanup: contextlib.ExitStack) -> BaseCollector:
    agent: Any = compiler.agent
    if cfg.collector.mode != "async":
        return Collector(agent, envs, compiler, cfg.random_frames)
    from sotarl.common.loops.async_collector import OverlappedCollector  # Other runs skip this slow import.

    collector = OverlappedCollector(cfg, agent, Script.by_file(type(agent)).load)
    cleanup.callback(collector.close)
    collector.start()
    return collector
