"""One training run in its folder, new or resumed. The command line and `sotarl.train` both call this."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import StaleGraphError
from sotarl.common.config import Config
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.errors import UserError, counted
from sotarl.common.nn.optim import torch_optimizers
from sotarl.common.numbers import number
from sotarl.common.ranks import Ranks
from sotarl.common.run import folder as files
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.assembly import assemble, open_inputs
from sotarl.common.run.cluster import joined_ranks
from sotarl.common.run.evaluator import Evaluator, check_nothing_needs_evaluation
from sotarl.common.run.identity import Difference, Identity
from sotarl.common.run.memory import explaining_lack_of_memory
from sotarl.common.run.metrics import MetricsLog
from sotarl.common.run.pretrained import load_pretrained, read_pretrained, weights_digest
from sotarl.common.run.request import RunRequest
from sotarl.common.run.resume import EarlierRun, how_to_resume, inputs_as_left
from sotarl.common.run.signals import Interrupted
from sotarl.common.run.state import restore_checkpoint, save_checkpoint
from sotarl.common.run.trainer import Trainer
from sotarl.common.spec import Spec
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
        try:
            return _train_in(folder, algorithm, cfg, request, ranks)
        except StaleGraphError as error:
            tqdm.write(f"Fell back to eager: {error}. The run goes back to its last checkpoint.")
        eager = cfg.compile.model_copy(update={"compile": False, "cudagraphs": False})
        return _train_in(folder, algorithm, cfg.model_copy(update={"compile": eager}), request, ranks)


def _train_in(folder: Path, algorithm: Algorithm, cfg: Config, request: RunRequest, ranks: Ranks) -> Outcome:
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(PrivateRandomness().active())
        cleanup.enter_context(timeit.apart())
        cleanup.enter_context(explaining_lack_of_memory(cfg))
        earlier = EarlierRun.find(folder)
        identity = Identity.of(algorithm, cfg, request)
        before = None
        changes: list[Difference] = []
        has_new_scores = False
        if earlier.can_continue:
            if earlier.summary:
                files.check_same_script(folder, earlier.summary, algorithm)
            before = earlier.identity(type(cfg))
            identity = _with_pretrained_as_it_is(earlier.without_own_changes(before, identity))
            # The other ranks' env objects may have arguments of their own.
            changes = ranks.from_first(before.differences(identity))
            earlier.check_may_continue(algorithm, before, changes, bool(cfg.resume))
            has_new_scores = any(change.changes_scores for change in changes)
            done = ranks.from_first(earlier.reason_it_is_done(before, cfg, request, has_new_scores))
            if done and earlier.summary:
                _check_result_holds(algorithm, earlier, before, identity, changes, request)
                tqdm.write(done)
                return Outcome(folder, earlier.summary["objective"])
            identity = earlier.continued(algorithm, before, identity, changes)
        trainer = _build_trainer(algorithm, identity, earlier, before, request, ranks, cleanup)
        if earlier.summary is None and trainer.loop.finished:  # It finished, and then lost its summary.
            earlier.check_result_holds(cfg, changes)
        if trainer.evaluator and before and not has_new_scores:
            trainer.evaluator.restore(earlier.state.get("evaluation", {}))

        # Nothing in the folder has changed up to here, so a run that is refused loses nothing.
        ranks.wait_for_all()
        summary = files.new_summary(
            algorithm, earlier.summary if earlier.checkpoint else None, request.command
        )
        summary["at_default"] = files.keys_at_default(trainer.cfg)
        summary["ranks"] = ranks.count
        summary["identity"] = trainer.assembly.identity
        # A run that continues keeps the record of the env that it began on.
        given_env = (earlier.checkpoint and earlier.given_env) or (request.env and request.env.facts)
        if given_env:
            summary["given_env"] = given_env
        log = _start_writing(trainer, earlier, summary, cleanup) if ranks.is_first else None
        if has_new_scores:
            _start_scores_again(trainer)
        del earlier  # It holds the checkpoint's tensors.
        try:
            return Outcome(folder, _run_and_report(trainer, log, summary))
        finally:
            with contextlib.suppress(UserError):
                inputs_as_left[summary["id"]] = Identity.of(algorithm, cfg, request).parts


def _with_pretrained_as_it_is(identity: Identity) -> Identity:
    """A run that has saved needs its source no more. That is an input only while a call names it."""
    if identity.cfg.pretrained and not identity.cfg.resume:
        with contextlib.suppress(UserError):
            state = read_pretrained(Path(identity.cfg.pretrained))
            return identity.with_parts(pretrained={"weights": weights_digest(state)})
    return identity


def _check_result_holds(
    algorithm: Algorithm,
    earlier: EarlierRun,
    before: Identity,
    now: Identity,
    changes: list[Difference],
    request: RunRequest,
) -> None:
    """It opens the data and a given env, but builds no network and starts no worker."""
    options = request.training_options(now.cfg, algorithm.agent_type, before.spec)
    rows = before.parts.get("data", {}).get("rows")
    opened = _differences_once_open(before, now, *open_inputs(algorithm.agent_type, now.cfg, options, rows))
    earlier.check_may_continue(algorithm, before, opened, bool(now.cfg.resume))
    earlier.check_result_holds(now.cfg, changes)


def _differences_once_open(
    before: Identity, now: Identity, spec: Spec | None, dataset: Dataset | None
) -> list[Difference]:
    changes = before.differences(now.with_opened(spec, dataset))
    return [change for change in changes if change.part in ("data", "spaces")]


def _start_scores_again(trainer: Trainer) -> None:
    progress = trainer.progress
    progress.forget_scores()
    if trainer.loop.finished or progress.reason_to_stop(trainer.cfg):
        progress.evaluated = min(progress.evaluated, trainer.loop.step - 1)  # It still needs an objective.
    if trainer.ranks.is_first:
        files.keep_best_policy(trainer.folder)
    # At once, so that a kill cannot leave the old best score beside a new best policy.
    save_checkpoint(trainer.assembly, progress, {}, trainer.folder)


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
    identity: Identity,
    earlier: EarlierRun,
    before: Identity | None,
    request: RunRequest,
    ranks: Ranks,
    cleanup: contextlib.ExitStack,
) -> Trainer:
    """`before` is the identity of the run that this one continues."""
    cfg = identity.cfg
    if not cfg.evaluates:
        check_nothing_needs_evaluation(cfg)
    state = earlier.state
    if cfg.pretrained and not before:
        state = read_pretrained(Path(cfg.pretrained))
        identity = identity.with_parts(pretrained={"weights": weights_digest(state)})
    saved_spec = Spec(**state["spec"]) if state else None

    def check_inputs(spec: Spec, dataset: Dataset | None) -> None:
        changes = _differences_once_open(before or Identity(cfg, {}, saved_spec), identity, spec, dataset)
        if before:
            earlier.check_may_continue(algorithm, before, changes, bool(cfg.resume))
        elif changes:
            raise UserError(
                f"pretrained={cfg.pretrained} does not fit: {changes[0].words}. Use the env as it was, "
                "or leave out pretrained."
            )

    options = request.training_options(cfg, algorithm.agent_type, saved_spec)
    was_compiled = bool(before.cfg.compile.compile) if before else None
    fingerprint = state["dataset"] if before else None
    run = assemble(
        algorithm.agent_type, cfg, cleanup, was_compiled, options, fingerprint, ranks, check_inputs
    )
    run = run._replace(identity=identity.with_opened(run.loop.agent.spec, run.dataset).parts)
    _note_keys_that_torch_optim_ignores(run.loop.agent, cfg)
    evaluator = Evaluator(run, request, earlier.folder, cleanup) if cfg.evaluates and ranks.is_first else None
    trainer = Trainer(algorithm, run, earlier.folder, evaluator, request.on_log)
    if earlier.checkpoint:
        trainer.progress = restore_checkpoint(run, state, earlier.checkpoint)
    elif state:
        load_pretrained(run.loop.agent, state, Path(str(cfg.pretrained)))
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
            _report(trainer, summary, status, error=files.error_to_store(error))
        raise
    if signal:
        _report(trainer, summary, "interrupted")
        tqdm.write(f"Saved at step {trainer.loop.step:,}. Continue with {how_to_resume(folder, trainer.cfg)}")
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
