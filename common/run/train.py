"""One training run in its folder, new or resumed. The command line and `sotarl.train` both call this."""

import contextlib
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.errors import UserError, counted
from sotarl.common.nn.optim import torch_optimizers
from sotarl.common.numbers import number
from sotarl.common.ranks import Ranks
from sotarl.common.run import folder as files
from sotarl.common.run.algorithm import Algorithm, note_changed_encoder
from sotarl.common.run.assembly import assemble
from sotarl.common.run.cluster import joined_ranks
from sotarl.common.run.evaluator import Evaluator, check_nothing_needs_evaluation
from sotarl.common.run.memory import explaining_lack_of_memory
from sotarl.common.run.metrics import MetricsLog
from sotarl.common.run.policy_file import read_policy
from sotarl.common.run.pretrained import load_pretrained, read_pretrained
from sotarl.common.run.request import RunRequest
from sotarl.common.run.resume import EarlierRun
from sotarl.common.run.signals import Interrupted
from sotarl.common.run.state import restore_checkpoint
from sotarl.common.run.trainer import Trainer
from sotarl.common.spec import Spec
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.timing import timeit


class Outcome(NamedTuple):
    # With several ranks, the one that the first was given.
    folder: Path
    # The last evaluation's mean return, if there is one.
    objective: float | None


def train(algorithm: Algorithm, cfg: Config, folder: Path, request: RunRequest) -> Outcome:
    """Trains to the end, and leaves the process as it found it.

    On a stop signal it saves, and raises `Interrupted`.
    """
    with joined_ranks(cfg, algorithm.label) as ranks, contextlib.ExitStack() as cleanup:
        folder = _claim_folder(folder, ranks, cleanup)
        cleanup.enter_context(PrivateRandomness().active())
        cleanup.enter_context(timeit.apart())
        cleanup.enter_context(explaining_lack_of_memory(cfg))
        earlier = EarlierRun.find(folder)
        was_compiled = None
        if earlier.can_continue:
            was_compiled = bool(earlier.check_same_run(algorithm, cfg).compile.compile)
            if request.env is not None and ranks.is_first:
                earlier.note_unnamed_env(request.env)
        if earlier.summary and ranks.from_first(ranks.is_first and earlier.is_done(cfg, request)):
            return Outcome(folder, earlier.summary["objective"])
        trainer = _build_trainer(algorithm, cfg, earlier, was_compiled, request, ranks, cleanup)

        # Nothing in the folder has changed up to here, so a run that is refused loses nothing.
        ranks.wait_for_all()
        summary = files.new_summary(
            algorithm, earlier.summary if earlier.checkpoint else None, request.command
        )
        summary["at_default"] = files.keys_at_default(trainer.cfg)
        summary["ranks"] = ranks.count
        # A run that continues keeps the record of the env that it began on.
        given_env = (earlier.checkpoint and earlier.given_env) or (request.env and request.env.facts)
        if given_env:
            summary["given_env"] = given_env
        log = _start_writing(trainer, earlier, summary, cleanup) if ranks.is_first else None
        return Outcome(folder, _run_and_report(trainer, log, summary))


def _claim_folder(folder: Path, ranks: Ranks, cleanup: contextlib.ExitStack) -> Path:
    if ranks.is_first:
        cleanup.enter_context(files.locked(folder))
    folder = ranks.from_first(folder)
    if not all(ranks.gather((folder / files.LOCK).exists())):
        raise UserError(
            f"Not every rank can see {folder}. Put the run folder on a disk that all machines share."
        )
    return folder


def _start_writing(
    trainer: Trainer, earlier: EarlierRun, summary: dict[str, Any], cleanup: contextlib.ExitStack
) -> MetricsLog:
    folder = trainer.folder
    if earlier.summary and not earlier.checkpoint:
        files.set_aside(folder)
    _report(trainer, summary, "running")
    files.write_config(folder, trainer.cfg)
    files.write_code(folder, trainer.algorithm)
    last_step = trainer.progress.logged if earlier.checkpoint else -1
    log = MetricsLog(folder, trainer.cfg, trainer.algorithm.name, summary["id"], last_step)
    cleanup.callback(lambda: log.close(succeeded=summary["status"] != "failed"))
    return log


def _build_trainer(
    algorithm: Algorithm,
    cfg: Config,
    earlier: EarlierRun,
    was_compiled: bool | None,
    request: RunRequest,
    ranks: Ranks,
    cleanup: contextlib.ExitStack,
) -> Trainer:
    if not cfg.evaluates:
        check_nothing_needs_evaluation(cfg)
    state = None
    if earlier.checkpoint:
        state = Checkpoints(earlier.folder).load(earlier.checkpoint)
    elif cfg.pretrained:
        state = read_pretrained(Path(cfg.pretrained))
    saved_spec = Spec(**state["spec"]) if state else None
    options = request.training_options(cfg, algorithm.agent_type, saved_spec)
    fingerprint = state["dataset"] if state and earlier.checkpoint else None
    run = assemble(algorithm.agent_type, cfg, cleanup, was_compiled, options, fingerprint, ranks)
    _note_keys_that_torch_optim_ignores(run.loop.agent, cfg)
    evaluator = Evaluator(run, request, earlier.folder, cleanup) if cfg.evaluates and ranks.is_first else None
    trainer = Trainer(algorithm, run, earlier.folder, evaluator, request.on_log)
    if state and earlier.checkpoint:
        trainer.progress = restore_checkpoint(run, state, earlier.checkpoint)
        if evaluator:
            evaluator.restore(state.get("evaluation", {}))
    elif state:
        load_pretrained(run.loop.agent, state, Path(str(cfg.pretrained)))
        policy_file = Path(str(cfg.pretrained), "policy.pt")
        if algorithm.encoder_hash and policy_file.is_file():
            note_changed_encoder(read_policy(policy_file), algorithm.encoder_hash, policy_file.parent)
    return trainer


def _note_keys_that_torch_optim_ignores(agent: Agent, cfg: Config) -> None:
    if not any(isinstance(each, torch.optim.Optimizer) for each in torch_optimizers(agent).values()):
        return
    keys = ("anneal_lr", "cosine_lr", "cosine_actor_lr", "max_grad_norm")
    if ignored := [f"optim.{key}" for key in keys if getattr(cfg.optim, key, None)]:
        tqdm.write(
            f"A torch.optim optimiser ignores {', '.join(ignored)}. Apply that in your own code, or use an "
            "optimiser of sotarl.common.nn.optim."
        )


def _run_and_report(trainer: Trainer, log: MetricsLog | None, summary: dict[str, Any]) -> float | None:
    folder = trainer.folder
    progress = trainer.progress
    tqdm.write(f"Run folder: {folder}")
    try:
        signal = trainer.run(log)
    except BaseException as error:
        status = "failed" if isinstance(error, Exception) else "interrupted"
        with contextlib.suppress(UserError):  # On a full disk, the first error is the one to show.
            _report(trainer, summary, status, error=str(error))
        raise
    if signal:
        _report(trainer, summary, "interrupted")
        tqdm.write(f"Saved at step {trainer.loop.step:,}. Continue with resume={shlex.quote(str(folder))}")
        raise Interrupted(signal)
    _report(
        trainer,
        summary,
        "finished",
        objective=progress.reward,
        best_objective=progress.best_reward,
        evaluations_since_best=progress.evaluations_since_best,
        elapsed=progress.elapsed,
        stopped_by=trainer.stopped_by,
    )
    if trainer.stopped_by:
        tqdm.write(f"Stopped by {trainer.stopped_by} at step {trainer.loop.step:,}.")
    times = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in progress.seconds.items())
    episodes = counted(trainer.cfg.logger.num_test_episodes, "episode")
    score = "Saved" if progress.reward is None else f"Mean return {number(progress.reward)} over {episodes}"
    tqdm.write(f"{score} ({times}).")
    return progress.reward


def _report(trainer: Trainer, summary: dict[str, Any], status: str, **more: Any) -> None:
    summary.update(status=status, step=trainer.loop.step, seconds=trainer.progress.seconds, **more)
    if trainer.ranks.is_first:
        files.write_summary(trainer.folder, summary)
