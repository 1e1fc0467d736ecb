"""One job of a sweep, in whichever process the launcher gave it."""

import contextlib
import functools
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.errors import UserError
from sotarl.common.run import folder as files
from sotarl.common.run.signals import requeue_signal
from sotarl.common.storage.files import write_json
from sotarl.jobs import run_job
from sotarl.settings.files import output_folder, unresolved
from sotarl.sweeps.identity import JobIdentity
from sotarl.sweeps.parallel import Crash, free_gpu, in_own_process, is_stopping
from sotarl.sweeps.search.runs import Result, read_result, train_to_bar
from sotarl.sweeps.sweep import CACHE_VARIABLE, Sweep


class Outcome(NamedTuple):
    objective: float | None = None
    # As it may be stored.
    error: str | None = None


def run_sweep_job(sweep: Sweep, composed: DictConfig) -> Result | float | None:
    """The objective, or a search's result. None if it was stopped. A failure is recorded, and not raised."""
    if is_stopping():
        return None
    overrides = unresolved(HydraConfig.get().overrides.task)
    try:
        cfg = validate(sweep.script.config_type, sweep.composer.settings(composed, HydraConfig.get()))
        if cfg.resume:
            raise UserError("resume=FOLDER continues one run. Leave it out of a sweep.")
    except UserError as error:
        cfg, refusal = None, str(error)
    name = _folder_name(sweep, cfg, overrides)
    command = sweep.command_for(overrides)
    folder = sweep.folder / name
    folder.mkdir(parents=True, exist_ok=True)

    def attempt() -> Outcome:
        try:
            if cfg is None:
                raise UserError(refusal)
            return Outcome(_train(sweep, cfg, folder, command))
        except Exception as error:
            stored = files.error_to_store(error)
            if not isinstance(error, UserError):
                traceback.print_exc()
            elif stored != str(error):
                print(f"Error: {error}", file=sys.stderr)
            # A run's advice names the key for its folder, which a sweep refuses.
            return Outcome(error=stored.replace("hydra.run.dir or folder=", "hydra.sweep.dir"))

    crashed = False
    try:
        outcome = (
            in_own_process(attempt, share_imports=not sweep.shared_gpus) if sweep.parallel else attempt()
        )
    except Crash as crash:
        outcome = Outcome(error=str(crash))
        crashed = True
    except SystemExit as stopped:
        warning = requeue_signal()
        if warning and stopped.code == 128 + warning:
            signal.raise_signal(warning)  # The run has saved and let go. Now submitit's handler requeues it.
        raise
    number = int(HydraConfig.get().job.num)
    result = outcome or Outcome(error="It was stopped.")
    sweep.index.update(name, launch=sweep.id, number=number, command=command, **result._asdict())
    if outcome is None:
        return None
    if outcome.error is not None:
        print(f"Job {number} failed: {outcome.error}", file=sys.stderr)
        _record_failure(sweep, folder, command, outcome.error, crashed)
    return read_result(sweep.search, cfg, folder, outcome.error) if sweep.search else outcome.objective


def _folder_name(sweep: Sweep, cfg: Config | None, overrides: list[str]) -> str:
    hydra_config = HydraConfig.get()
    if not sweep.numbered:
        return os.path.relpath(output_folder(), sweep.folder)
    choices = unresolved(hydra_config.runtime.choices)
    groups = {group: option for group, option in choices.items() if not group.startswith("hydra/")}
    job = JobIdentity(sweep.script, cfg, overrides, groups)
    return sweep.index.claim(int(hydra_config.job.num), job, sweep.swept)


def _train(sweep: Sweep, cfg: Config, folder: Path, command: str) -> float | None:
    if cfg.logger.backend == "wandb" and not cfg.logger.group_name:
        cfg = cfg.model_copy(
            update={"logger": cfg.logger.model_copy(update={"group_name": sweep.folder.name})}
        )
    if sweep.compile_cache:
        os.environ[CACHE_VARIABLE] = sweep.compile_cache
    with contextlib.ExitStack() as cleanup:
        if sweep.shared_gpus and cfg.device in (None, "cuda"):
            gpu = cleanup.enter_context(free_gpu(sweep.folder, sweep.shared_gpus))
            cfg = cfg.model_copy(update={"device": gpu})
        train = functools.partial(run_job, sweep.script, cfg, folder, command)
        if sweep.search:
            bars = list(HydraConfig.get().sweeper.bars)
            return train_to_bar(train, sweep.search, bars, cfg, folder, owns_folder=sweep.numbered)
        return train()


def _record_failure(sweep: Sweep, folder: Path, command: str, error: str, crashed: bool) -> None:
    """For a job that could not say so itself. A run that was in the folder before stays as it is."""
    with contextlib.suppress(UserError), files.locked(folder):
        summary: dict[str, Any] | None = files.read_summary(folder)
        if not (folder / "config.yaml").exists() and (summary is None or summary["status"] == "failed"):
            summary = files.new_summary(sweep.script.algorithm(), None, command)
        elif not (crashed and summary and summary["status"] == "running"):
            return
        write_json(folder / "summary.json", summary | {"status": "failed", "error": error})
