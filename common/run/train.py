"""One training run in its folder, new or resumed. The command line and `sotarl.train` both call this."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.compile.compiler import StaleGraphError
from sotarl.common.config import Config
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.errors import UserError, counted, number
from sotarl.common.free_memory import free_earlier_runs
from sotarl.common.nn.optim import torch_optimizers
from sotarl.common.ranks import Ranks
from sotarl.common.run import folder as files
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.assembly import assemble
from sotarl.common.run.cluster import joined_ranks
from sotarl.common.run.evaluator import Evaluator, check_nothing_needs_evaluation
from sotarl.common.run.identity import Identity
from sotarl.common.run.memory import explaining_lack_of_memory
from sotarl.common.run.metrics import MetricsLog
from sotarl.common.run.pretrained import NewStart
from sotarl.common.run.request import RunRequest
from sotarl.common.run.resume import Resume, how_to_resume, inputs_as_left
from sotarl.common.run.signals import Interrupted, Paused
from sotarl.common.run.state import save_checkpoint
from sotarl.common.run.trainer import Trainer
from sotarl.common.run.verdict import Verdict
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.storage.files import write_json
from sotarl.common.timing import timeit


class Outcome(NamedTuple):
    # With several ranks, the one that the first was given.
    folder: Path
    # The last evaluation's mean return, if there is one, and it kept any cost limit.
    objective: float | None
    verdict: Verdict


def train(algorithm: Algorithm, cfg: Config, folder: Path, request: RunRequest) -> Outcome:
    """Trains to the end, and leaves the process as it found it.

    On a stop signal it saves, and raises `Interrupted`.
    """
    with joined_ranks(cfg, algorithm.label) as ranks, contextlib.ExitStack() as cleanup:
        folder = _claim_folder(folder, ranks, cleanup)
        summary = None
        try:
            summary = _train_in(folder, algorithm, cfg, request, ranks)
        except StaleGraphError as error:
            tqdm.write(f"Fell back to eager: {error}. The run goes back to its last checkpoint.")
        if summary is None:
            eager = cfg.compile.model_copy(update={"compile": False, "cudagraphs": False})
            summary = _train_in(folder, algorithm, cfg.model_copy(update={"compile": eager}), request, ranks)
        return Outcome(folder, summary["objective"], Verdict.stored(summary))


def _claim_folder(folder: Path, ranks: Ranks, cleanup: contextlib.ExitStack) -> Path:
    if ranks.is_first:
        cleanup.enter_context(files.locked(folder))
    folder = ranks.from_first(folder)
    if not all(ranks.gather((folder / files.LOCK).exists())):
        raise UserError(
            f"Not every rank can see {folder}. Put the run folder on a disk that all machines share."
        )
    return folder


def _train_in(folder: Path, algorithm: Algorithm, cfg: Config, request: RunRequest, ranks: Ranks) -> dict:
    """The summary of the finished run."""
    free_earlier_runs()
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(PrivateRandomness().active())
        cleanup.enter_context(timeit.apart())
        cleanup.enter_context(explaining_lack_of_memory(cfg))

        start = _find_start(folder, algorithm, Identity.of(algorithm, cfg, request), ranks)
        if isinstance(start, Resume) and (reason := ranks.from_first(start.reason_it_is_done(request))):
            start.check_stored_result(request)
            _repeat_verdict(start.summary or {}, cfg)
            tqdm.write(reason)
            return start.summary or {}

        run = assemble(algorithm.agent_type, cfg, cleanup, request, ranks, start)
        if not cfg.evaluates:
            check_nothing_needs_evaluation(cfg, validates=bool(run.dataset and run.dataset.held_out))
        run = run._replace(identity=start.identity.with_opened(run.loop.agent.spec, run.dataset).parts)
        _note_keys_that_torch_optim_ignores(run.loop.agent, cfg)
        evaluator = Evaluator(run, request, folder, cleanup) if cfg.evaluates and ranks.is_first else None
        trainer = Trainer(algorithm, run, folder, evaluator, request.on_log)
        start.load_into(trainer)

        # Nothing in the folder has changed up to here, so a run that is refused loses nothing.
        ranks.wait_for_all()
        summary = _first_summary(trainer, request, start.summary)
        log = _start_writing(trainer, summary, isinstance(start, Resume), cleanup) if ranks.is_first else None
        if start.has_new_scores:
            _start_scores_again(trainer)
        del start  # It holds the checkpoint's tensors.
        try:
            _run_and_report(trainer, log, summary)
            return summary
        finally:
            with contextlib.suppress(UserError):
                inputs_as_left[summary["id"]] = Identity.of(algorithm, cfg, request).parts


def _repeat_verdict(summary: dict[str, Any], cfg: Config) -> None:
    verdict = Verdict.stored(summary)
    if summary.get("verdict"):
        tqdm.write(str(verdict))
    if cfg.logger.baseline and verdict.get("baseline") != cfg.baseline_name:
        tqdm.write("The run was not compared with this baseline. `sotarl eval FOLDER --baseline` does that.")


def _find_start(folder: Path, algorithm: Algorithm, now: Identity, ranks: Ranks) -> Resume | NewStart:
    summary = files.read_summary(folder)
    if summary is None:
        files.check_nothing_is_overwritten(folder)
    if Checkpoints(folder).latest() or (summary and summary["status"] == "finished"):
        return Resume(folder, summary, algorithm, now, ranks)
    return NewStart(now)


def _note_keys_that_torch_optim_ignores(agent: Agent, cfg: Config) -> None:
    if not any(isinstance(each, torch.optim.Optimizer) for each in torch_optimizers(agent).values()):
        return
    keys = ("anneal_lr", "cosine_lr", "cosine_actor_lr", "max_grad_norm")
    if ignored := [f"optim.{key}" for key in keys if getattr(cfg.optim, key, None)]:
        tqdm.write(
            f"A torch.optim optimiser ignores {', '.join(ignored)}. Apply that in your own code, or use an "
            "optimiser of sotarl.common.nn.optim."
        )


def _first_summary(trainer: Trainer, request: RunRequest, earlier: dict[str, Any] | None) -> dict[str, Any]:
    return files.new_summary(trainer.algorithm, earlier, request.command) | {
        "ranks": trainer.ranks.count,
        "at_default": files.keys_at_default(trainer.cfg),
        # A run that continues keeps the record of the env that it began on.
        "given_env": (earlier and earlier["given_env"]) or (request.env.facts if request.env else {}),
        "identity": trainer.assembly.identity,
    }


def _start_writing(
    trainer: Trainer, summary: dict[str, Any], is_resume: bool, cleanup: contextlib.ExitStack
) -> MetricsLog:
    folder = trainer.folder
    if not is_resume and (folder / "summary.json").exists():
        files.set_aside(folder)
    _report(trainer, summary, "running")
    files.write_config(folder, trainer.cfg)
    files.write_code(folder, trainer.algorithm)
    last_step = trainer.progress.logged if is_resume else -1
    log = MetricsLog(folder, trainer.cfg, trainer.algorithm.name, summary["id"], last_step)
    cleanup.callback(lambda: log.close(succeeded=summary["status"] != "failed"))
    return log


def _start_scores_again(trainer: Trainer) -> None:
    progress = trainer.progress
    progress.forget_scores()
    if trainer.loop.finished or progress.reason_to_stop(trainer.cfg):
        progress.evaluated = min(progress.evaluated, trainer.loop.step - 1)  # It still needs an objective.
    if trainer.ranks.is_first:
        files.keep_best_policy(trainer.folder)
    # At once, so that a kill cannot leave the old best score beside a new best policy.
    save_checkpoint(trainer.assembly, progress, {}, trainer.folder)


def _run_and_report(trainer: Trainer, log: MetricsLog | None, summary: dict[str, Any]) -> None:
    folder = trainer.folder
    progress = trainer.progress
    tqdm.write(f"Run folder: {folder}")
    try:
        signal = trainer.run(log)
    except Paused as pause:
        _report(trainer, summary, "interrupted", stopped_by=str(pause))
        tqdm.write(f"Paused by the {pause} at step {trainer.loop.step:,}.")
        raise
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
        objective=progress.objective,
        best_objective=progress.best_reward,
        cost=progress.cost,
        within_limit=progress.within_limit,
        evaluations_since_best=progress.evaluations_since_best,
        elapsed=progress.elapsed,
        stopped_by=trainer.stopped_by,
        verdict=trainer.verdict,
    )
    if trainer.stopped_by:
        tqdm.write(f"Stopped by {trainer.stopped_by} at step {trainer.loop.step:,}.")
    times = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in progress.seconds.items())
    episodes = counted(trainer.cfg.logger.num_test_episodes, "episode")
    score = "Saved" if progress.reward is None else f"Mean return {number(progress.reward)} over {episodes}"
    tqdm.write(f"{score} ({times}).")
    if trainer.cfg.cost_limit is not None:
        tqdm.write(progress.describe_limit(trainer.cfg.cost_limit))
    if trainer.verdict:
        tqdm.write(str(trainer.verdict))


def _report(trainer: Trainer, summary: dict[str, Any], status: str, **more: Any) -> None:
    summary.update(status=status, step=trainer.loop.step, seconds=trainer.progress.seconds, **more)
    if trainer.ranks.is_first:
        write_json(trainer.folder / "summary.json", summary)
