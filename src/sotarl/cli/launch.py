"""From a command line to jobs, through Hydra."""

import contextlib
import os
import shlex
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from sotarl.cli.arguments import Arguments, read_arguments
from sotarl.common.agent import Agent
from sotarl.common.compile.machine import keep_freed_memory
from sotarl.common.config.validation import validate
from sotarl.common.errors import UserError, exit_on_user_error
from sotarl.common.process_state import with_deep_stack
from sotarl.common.run.folder import remove_if_unused
from sotarl.jobs import run_job
from sotarl.scripts import Script
from sotarl.settings.compose import Composer
from sotarl.settings.files import file_errors, hydra_errors, output_folder, searching
from sotarl.settings.overrides import typed_text
from sotarl.settings.presets import hint_at_preset
from sotarl.sweeps.sweep import program_of, watching_for_sweep


@with_deep_stack
def main(agent_type: type[Agent], config_name: str) -> float | None:
    """Trains `agent_type` with `configs/<config_name>.yaml` and the overrides in `sys.argv`.

    Returns the objective, the last evaluation's mean return. A sweep returns None.
    """
    with exit_on_user_error():
        script = Script.of(agent_type, config_name)
        words = sys.argv[1:]
        wants_help = not {"-h", "--help"}.isdisjoint(words)
        arguments = read_arguments(script, [word for word in words if word not in ("-h", "--help")])
        if wants_help:
            from sotarl.cli.help import describe

            print(describe(arguments.composer))
            raise SystemExit(0)
        if arguments.shows_settings:
            _show_settings(arguments)
            return None
        return _run_through_hydra(arguments)


def _show_settings(arguments: Arguments) -> None:
    # The YAML has stdout to itself.
    with contextlib.redirect_stdout(sys.stderr):
        config = arguments.composer.settings_outside_a_job(arguments.composer.compose(arguments.overrides))
    validate(arguments.composer.script.config_type, config)
    print(OmegaConf.to_yaml(config), end="")


def _run_through_hydra(arguments: Arguments) -> float | None:
    composer = arguments.composer
    root = composer.root(typed_text(arguments.overrides, "preset"))
    launch_folder = Path.cwd()
    command = shlex.join([*program_of(composer.script), *sys.argv[1:]])
    objectives: list[float | None] = []

    # Launchers pickle this function to their workers.
    def job(composed: DictConfig) -> object:
        keep_freed_memory()
        with contextlib.chdir(launch_folder):  # Relative paths start there, whatever hydra.job.chdir says.
            if sweeps:
                from sotarl.sweeps.job import run_sweep_job

                return run_sweep_job(sweeps[0], composed)
            objectives.append(None)
            with exit_on_user_error():  # Hydra would add its own lines to the message.
                objectives[0] = _run_one(composer, composed, command)
            return objectives[0]

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us.
    typed = sys.argv
    name = composer.script.name
    with (
        watching_for_sweep(composer, arguments.repeated, arguments.tasks) as sweeps,
        searching(composer.folders),
    ):
        try:
            sys.argv = [typed[0], *arguments.overrides, *arguments.hydra_flags]
            with hydra_errors(name):
                hydra.main("pkg://sotarl.configs", root, version_base="1.3")(job)()
        except Exception as error:
            if objectives:
                raise
            if isinstance(error, OSError):
                raise UserError(
                    f"Could not start: {error}. Check hydra.run.dir or hydra.sweep.dir."
                ) from None
            if sweeps:
                raise
            with file_errors(name):
                raise
        finally:
            sys.argv = typed
    return objectives[0] if objectives else None


def _run_one(composer: Composer, composed: DictConfig, command: str) -> float | None:
    hydra_config = HydraConfig.get()
    folder = output_folder()
    try:
        plugins = {hydra_config.runtime.choices[f"hydra/{kind}"] for kind in ("launcher", "sweeper")}
        if plugins != {"basic"}:
            raise UserError("hydra/launcher and hydra/sweeper apply only to a sweep. Add -m.")
        config = composer.settings(composed, hydra_config)
        hint_at_preset(composer.script.name, config)
        cfg = validate(composer.script.config_type, config)
        return run_job(composer.script, cfg, Path(cfg.resume or folder).absolute(), command)
    finally:
        # Hydra has made a folder with the time as its name. A run that never used it leaves none.
        if "${now:" in str(OmegaConf.to_container(hydra_config.run, resolve=False)):
            remove_if_unused(folder)
