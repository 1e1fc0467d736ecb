"""Assembles one training run in its folder, new or resumed."""

import contextlib
import inspect
import shlex
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.agent import Agent, OffPolicyAgent
from sotarl.common.compile.compiler import Compiler
from sotarl.common.compile.machine import choose_device, settle, tune_process
from sotarl.common.config import Config
from sotarl.common.envs.base import Envs, Role
from sotarl.common.envs.make import make_envs, make_parallel_envs
from sotarl.common.envs.randomness import seed_everything
from sotarl.common.errors import UserError
from sotarl.common.loops.base import Loop
from sotarl.common.loops.collector import BaseCollector
from sotarl.common.loops.off_policy import OffPolicyLoop
from sotarl.common.loops.on_policy import OnPolicyLoop
from sotarl.common.run import folder as files
from sotarl.common.run.checkpoint import Checkpoints
from sotarl.common.run.evaluation import make_evaluation_envs
from sotarl.common.run.metrics import MetricsLog
from sotarl.common.run.scripts import Script
from sotarl.common.run.trainer import Trainer
from sotarl.common.run.validation import validate
from sotarl.common.timing import timeit


def train(script: Script, config: dict[str, Any], folder: Path) -> float:
    """Trains to the end of the budget, and returns the last evaluation's mean return."""
    timeit.reset()
    agent_type = script.load()
    cfg = validate(agent_type.config_type, config)
    with files.locked(folder), contextlib.ExitStack() as cleanup:
        earlier, checkpoint = files.read_summary(folder), Checkpoints(folder).latest()
        finished = earlier is not None and earlier["status"] == "finished"
        earlier_choice = None
        if checkpoint or finished:
            if earlier:
                files.check_same_script(folder, earlier, script)
            saved = validate(agent_type.config_type, files.read_config(folder))
            files.check_same_config(folder, saved, cfg)
            earlier_choice = bool(saved.compile.compile)
        if earlier and finished:
            if cfg.collector.total_frames <= earlier["step"]:
                tqdm.write(f"{folder} is finished. To train on, raise collector.total_frames.")
                return earlier["objective"]
            if checkpoint is None:
                raise UserError(
                    f"{folder} has lost its checkpoint, so it cannot train on. Use a new hydra.run.dir."
                )
        state = Checkpoints(folder).load(checkpoint) if checkpoint else None

        cfg, loop = build_loop(agent_type, cfg, cleanup, earlier_choice)
        test_envs = cleanup.enter_context(contextlib.closing(make_evaluation_envs(cfg)))
        summary = files.new_summary(script, earlier if state else None)
        if earlier and not state:
            files.set_aside(folder)
        log = MetricsLog(folder, cfg, script.name, summary["id"], state["metrics_size"] if state else 0)
        cleanup.callback(lambda: log.close(succeeded=summary["status"] != "failed"))
        trainer = Trainer(script, cfg, folder, loop, test_envs, log)
        if state and checkpoint:
            trainer.restore(state, checkpoint)
        files.write_config(folder, cfg)
        return _run_and_report(trainer, summary)


def build_loop(
    agent_type: type[Agent], cfg: Config, cleanup: contextlib.ExitStack, earlier_choice: bool | None = None
) -> tuple[Config, Loop]:
    """The settled config, and a loop whose graphs are ready."""
    loop_type: Any = OffPolicyLoop if issubclass(agent_type, OffPolicyAgent) else OnPolicyLoop
    device = choose_device(cfg.device)
    tune_process(cfg.threads, device)
    seed_everything(cfg.seed)
    envs = _make_training_envs(agent_type, cfg, cleanup)
    agent = agent_type(cfg, envs.spec).to(device)
    cfg = settle(cfg, loop_type.planned_updates(cfg), earlier_choice)
    if cfg.collector.mode == "async":
        loop = loop_type(cfg, agent, envs, Compiler(cfg, agent), _start_async_collector(cfg, agent, cleanup))
    else:
        loop = loop_type(cfg, agent, envs, Compiler(cfg, agent))
    cleanup.callback(loop.close)
    return cfg, loop


def _make_training_envs(agent_type: type[Agent], cfg: Config, cleanup: contextlib.ExitStack) -> Envs:
    count, role = cfg.collector.env_per_collector, Role(cfg.seed)
    if cfg.collector.mode == "parallel":
        # A user's own script may register the env, so the workers import it.
        prepare = None if agent_type.__module__.startswith("sotarl.") else _script_of(agent_type).load
        envs = make_parallel_envs(cfg.env, count, role, prepare)
    else:
        envs = make_envs(cfg.env, count, role)
    if cfg.collector.mode == "async":
        envs.close()  # These only tell their spaces. The worker builds its own.
    else:
        cleanup.callback(envs.close)
    return envs


def _start_async_collector(cfg: Config, agent: Agent, cleanup: contextlib.ExitStack) -> BaseCollector:
    from sotarl.common.loops.async_collector import OverlappedCollector  # Other runs skip this slow import.

    collector = OverlappedCollector(cfg, agent, _script_of(type(agent)).load)
    cleanup.callback(collector.close)
    collector.start()
    return collector


def _script_of(agent_type: type[Agent]) -> Script:
    """By its file, as another process cannot import a class that a script defines by its module's name."""
    file = Path(inspect.getfile(agent_type)).resolve()
    return Script(file.stem, file, agent_type.__name__)


def _run_and_report(trainer: Trainer, summary: dict[str, Any]) -> float:
    folder, progress = trainer.folder, trainer.progress

    def report(status: str, **more: Any) -> None:
        summary.update(status=status, step=trainer.loop.frames, seconds=progress.seconds, **more)
        files.write_summary(folder, summary)

    report("running")
    tqdm.write(f"Run folder: {folder}")
    try:
        signal = trainer.run()
    except BaseException as error:
        with contextlib.suppress(UserError):  # On a full disk, the first error is the one to show.
            report("failed" if isinstance(error, Exception) else "interrupted", error=str(error))
        raise
    if signal:
        report("interrupted")
        tqdm.write(f"Saved at step {trainer.loop.frames:,}. Continue with resume={shlex.quote(str(folder))}")
        raise SystemExit(128 + signal)
    report("finished", objective=progress.reward, best_objective=progress.best_reward)
    times = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in progress.seconds.items())
    episodes = trainer.cfg.logger.num_test_episodes
    tqdm.write(f"Mean return {progress.reward:.1f} over {episodes} episodes ({times}).")
    return summary["objective"]
