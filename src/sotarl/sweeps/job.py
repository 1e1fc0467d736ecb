"""One job of a sweep, in whichever process the launcher gave it."""

import contextlib
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from sotarl.common.config.validation import flatten
from sotarl.common.errors import UserError
from sotarl.common.run import folder as files
from sotarl.common.run.job import train
from sotarl.common.run.signals import requeue_signal
from sotarl.settings.overrides import resolve, with_pretrained
from sotarl.sweeps.index import Index
from sotarl.sweeps.parallel import Crash, free_gpu, in_own_process, is_stopping
from sotarl.sweeps.sweep import CACHE_VARIABLE, Sweep


class Outcome(NamedTuple):
    objective: float | None = None
    error: str | None = None


def run_sweep_job(sweep: Sweep, composed: DictConfig) -> float | None:
    """The objective. A failure is recorded, and raised only for Optuna, which then goes on."""
    if is_stopping():
        return None
    index = Index(sweep.folder)
    overrides = list(HydraConfig.get().overrides.task)
    name = _folder_name(sweep, composed, overrides)
    command = sweep.command_for(overrides)
    folder = sweep.folder / name
    folder.mkdir(parents=True, exist_ok=True)

    def attempt() -> Outcome:
        try:
            with contextlib.chdir(sweep.launch_folder):
                return Outcome(_train(sweep, composed, overrides, folder, command))
        except UserError as error:
            # A run's advice names the key for its folder, which a sweep refuses.
            return Outcome(error=str(error).replace("hydra.run.dir", "hydra.sweep.dir"))
        except Exception as error:
            traceback.print_exc()
            return Outcome(error=f"{type(error).__name__}: {error}")

    crashed = False
    try:
        outcome = in_own_process(attempt) if sweep.parallel else attempt()
    except Crash as crash:
        outcome = Outcome(error=str(crash))
        crashed = True
    except SystemExit as stopped:
        if (warning := requeue_signal()) and stopped.code == 128 + warning:
            signal.raise_signal(warning)  # The run has saved and let go. Now submitit's handler requeues it.
        raise
    number = int(HydraConfig.get().job.num)
    result = outcome or Outcome(error="It was stopped.")
    index.update(name, launch=sweep.id, number=number, command=command, **result._asdict())
    if outcome is None:
        return None
    if outcome.error is not None:
        print(f"Job {number} failed: {outcome.error}", file=sys.stderr)
        _record_failure(sweep, folder, command, outcome.error, crashed)
        if sweep.direction:
            raise RuntimeError(outcome.error)
    return outcome.objective


def _folder_name(sweep: Sweep, composed: DictConfig, overrides: list[str]) -> str:
    hydra_cfg = HydraConfig.get()
    if not sweep.numbered:
        return os.path.relpath(hydra_cfg.runtime.output_dir, sweep.folder)
    try:
        settings = flatten(resolve(composed, hydra_cfg.runtime.choices))
    except UserError:  # The job will say so, in a folder of its own.
        settings = {"overrides": overrides}
    settings["script"] = [sweep.script.name, sweep.script.variant]
    groups = {key: x for key, x in hydra_cfg.runtime.choices.items() if not key.startswith("hydra/")}
    return Index(sweep.folder).claim(int(hydra_cfg.job.num), settings, groups, sweep.swept)


def _train(
    sweep: Sweep, composed: DictConfig, overrides: list[str], folder: Path, command: str
) -> float | None:
    config = with_pretrained(sweep.script, resolve(composed, HydraConfig.get().runtime.choices), overrides)
    if config["logger"]["backend"] == "wandb":
        config["logger"]["group_name"] = config["logger"]["group_name"] or sweep.folder.name
    if sweep.compile_cache:
        os.environ[CACHE_VARIABLE] = sweep.compile_cache
    with contextlib.ExitStack() as cleanup:
        if sweep.parallel and config["device"] in (None, "cuda") and (gpus := torch.cuda.device_count()):
            config["device"] = cleanup.enter_context(free_gpu(sweep.folder, gpus))
        return train(sweep.script, config, folder, command)


def _record_failure(sweep: Sweep, folder: Path, command: str, error: str, crashed: bool) -> None:
    """For a job that could not say so itself. A run that was in the folder before stays as it is."""
    with contextlib.suppress(UserError), files.locked(folder):
        summary: dict[str, Any] | None = files.read_summary(folder)
        if not (folder / "config.yaml").exists() and (summary is None or summary["status"] == "failed"):
            summary = files.new_summary(sweep.script, None, command) | {"step": 0, "seconds": {}}
        elif not (crashed and summary and summary["status"] == "running"):
            return
        files.write_summary(folder, summary | {"status": "failed", "error": error})
