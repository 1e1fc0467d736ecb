"""From a command line to jobs, through Hydra."""

import contextlib
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf

from sotarl.cli.help import describe
from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.config.validation import keys_of, unknown_key
from sotarl.common.errors import UserError, exit_on_user_error
from sotarl.common.run.job import train
from sotarl.scripts import Script
from sotarl.settings.overrides import GROUPS, resolve, saved_with_overrides, with_pretrained
from sotarl.settings.presets import hint_at_preset, root_config, unknown_option
from sotarl.sweeps.job import run_sweep_job
from sotarl.sweeps.plugins import choose_plugin, unknown_search
from sotarl.sweeps.sweep import watching_for_sweep


def main(agent_type: type[Agent], config_name: str) -> float | None:
    """Trains `agent_type` with `configs/<config_name>.yaml` and the overrides in `sys.argv`.

    Returns the objective, the last evaluation's mean return. A sweep returns None.
    """
    script = Script.of(agent_type, config_name)
    objectives: list[float | None] = []

    # Launchers pickle this function, so it holds the script's location rather than its class.
    def job(composed: DictConfig) -> float | None:
        if sweeps:
            return run_sweep_job(sweeps[0], composed)
        objectives.append(_run_job(script, composed))
        return objectives[0]

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us.
    program, *typed = sys.argv
    if {"-h", "--help"} & set(typed):
        print(describe(config_name, agent_type.config_type))
        raise SystemExit(0)
    with exit_on_user_error(), watching_for_sweep(script) as sweeps, _hydra_errors(config_name):
        try:
            sys.argv = [program, *(new for old in typed for new in _prepare(old, agent_type.config_type))]
            hydra.main("pkg://sotarl.configs", root_config(config_name, typed), version_base="1.3")(job)()
        finally:
            sys.argv = [program, *typed]
    return objectives[0] if objectives else None


@contextlib.contextmanager
def _hydra_errors(config_name: str) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if group == "search":
            raise UserError(unknown_search(option)) from None
        raise UserError(unknown_option(config_name, group, option) if group in GROUPS else error) from None
    except OverrideParseException as error:
        raise UserError(
            f"Could not read {error.override}. Close its brackets, or quote it: {error}"
        ) from None
    except HydraException as error:
        raise UserError(f"{error} {error.__cause__ or ''}".strip()) from None
    except OSError as error:
        if any(frame.f_code is _run_job.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise
        raise UserError(f"Could not start: {error}. Check hydra.run.dir or hydra.sweep.dir.") from None


def _prepare(argument: str, config_type: type[Config]) -> list[str]:
    """Refuses an unknown key, and lets a known one be set without Hydra's `+`."""
    key, is_override, value = argument.partition("=")
    if is_override and key.lstrip("+") in ("search", "hydra/launcher", "hydra/sweeper"):
        return [choose_plugin(key.lstrip("+"), value, config_type)]
    if not is_override or key.startswith(("-", "+", "~", "hydra")) or key in GROUPS:
        return [argument]
    keys = keys_of(config_type)
    if key == "resume" and value != "null":
        if {"-m", "--multirun"} & set(sys.argv):
            raise UserError("resume=FOLDER continues one run. Leave out -m.")
        folder = value.strip("'\"")
        if not Path(folder, "config.yaml").is_file():
            raise UserError(f"resume={value} is not a run folder. Give the folder that holds config.yaml.")
        quoted = QuotedString(folder.replace("${", r"\${"), Quote.single).with_quotes()
        return [f"resume={quoted}", f"hydra.run.dir={quoted}"]
    if key.startswith("env.kwargs") or (key in keys and not keys[key].is_required()):
        return [f"++{argument}"]
    if key in keys or key in config_type.model_fields:
        return [argument]
    raise UserError(unknown_key(key, config_type))


def _run_job(script: Script, composed: DictConfig) -> float | None:
    hydra_cfg = HydraConfig.get()
    folder = Path(hydra_cfg.runtime.output_dir)
    overrides: Any = OmegaConf.to_container(hydra_cfg.overrides.task)  # As typed, with any ${...}.
    try:
        with exit_on_user_error():
            if {hydra_cfg.runtime.choices[f"hydra/{kind}"] for kind in ("launcher", "sweeper")} != {"basic"}:
                raise UserError("hydra/launcher and hydra/sweeper apply only to a sweep. Add -m.")
            config = resolve(composed, hydra_cfg.runtime.choices)
            if config["resume"]:
                config = saved_with_overrides(script, folder, config, overrides)
            else:
                config = with_pretrained(script, config, overrides)
                hint_at_preset(script.name, config)
            return train(script, config, folder)
    finally:
        ours = not any(override.startswith("hydra.run.dir") for override in hydra_cfg.overrides.hydra)
        if ours and [path.name for path in folder.iterdir()] in ([], [".lock"]):  # Refused before it began.
            shutil.rmtree(folder, ignore_errors=True)
