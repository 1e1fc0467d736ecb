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
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.errors import UserError, exit_on_user_error
from sotarl.common.run.folder import check_same_script, read_config, read_summary
from sotarl.common.run.job import train
from sotarl.common.run.presets import hint_at_preset, root_config, unknown_option
from sotarl.common.run.pretrained import inherit_settings
from sotarl.common.run.scripts import Script
from sotarl.common.run.validation import keys_of, unknown_key

GROUPS = ("preset", "budget")


def main(agent_type: type[Agent], config_name: str) -> float | None:
    """Trains `agent_type` with `configs/<config_name>.yaml` and the overrides in `sys.argv`.

    Returns the objective, the last evaluation's mean return, which sweepers also get from each job.
    """
    script, objectives = Script.of(agent_type, config_name), []

    # Launchers pickle this function, so it holds the script's location rather than its class.
    def job(composed: DictConfig) -> float | None:
        objectives.append(_run_job(script, composed))
        return objectives[-1]

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves errors to us.
    program, *typed = sys.argv
    with exit_on_user_error(), _hydra_errors(config_name):
        try:
            sys.argv = [program, *(new for old in typed for new in _prepare(old, agent_type.config_type))]
            hydra.main("pkg://sotarl.configs", root_config(config_name, typed), version_base="1.3")(job)()
        finally:
            sys.argv = [program, *typed]
    return objectives[0] if len(objectives) == 1 else None


@contextlib.contextmanager
def _hydra_errors(config_name: str) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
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
    folder, overrides = Path(hydra_cfg.runtime.output_dir), list(hydra_cfg.overrides.task)
    if hydra_cfg.mode == RunMode.MULTIRUN:
        try:
            config = resolve(composed, hydra_cfg.runtime.choices)
            return train(script, _with_pretrained(script, config, overrides), folder)
        except Exception as error:  # Hydra runs the other jobs, then raises the first failure.
            print(f"Job {hydra_cfg.job.num} failed: {error}", file=sys.stderr)
            raise
    try:
        with exit_on_user_error():
            config = resolve(composed, hydra_cfg.runtime.choices)
            if config["resume"]:
                config = _saved_with_overrides(script, folder, config, overrides)
            else:
                config = _with_pretrained(script, config, overrides)
                hint_at_preset(script.name, config)
            return train(script, config, folder)
    finally:
        ours = not any(override.startswith("hydra.run.dir") for override in hydra_cfg.overrides.hydra)
        if ours and [path.name for path in folder.iterdir()] in ([], [".lock"]):  # Refused before it began.
            shutil.rmtree(folder, ignore_errors=True)


def resolve(composed: DictConfig, choices: dict[str, Any]) -> dict[str, Any]:
    try:
        config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(f"The value of {error.full_key} cannot be resolved: {error.msg}") from None
    return config | {group: choices.get(group) for group in GROUPS}


def _with_pretrained(script: Script, config: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    return inherit_settings(script.name, config, _keys(overrides)) if config.get("pretrained") else config


def _keys(overrides: list[str]) -> list[str]:
    return [override.lstrip("+~").partition("=")[0] for override in overrides]


def _saved_with_overrides(
    script: Script, folder: Path, config: dict[str, Any], overrides: list[str]
) -> dict[str, Any]:
    if summary := read_summary(folder):
        check_same_script(folder, summary, script)
    saved = read_config(folder)
    keys = _keys(overrides)
    if "env.seed" in keys:
        keys.append("seed")
    if "device" in keys:
        saved["compile"]["cudagraphs"] = "auto"
    # `auto` repeats the saved choice where this machine can, and otherwise says why not.
    saved["compile"]["compile"] = "auto"
    merged, typed = OmegaConf.create(saved), OmegaConf.create(config)
    for key in keys:
        OmegaConf.update(merged, key, OmegaConf.select(typed, key), merge=False)
    return OmegaConf.to_container(merged)  # type: ignore[return-value]
