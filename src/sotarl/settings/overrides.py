"""From the config that Hydra composed to a job's settings, which may build on an earlier run's."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sotarl.common.errors import UserError
from sotarl.common.run.folder import check_same_script, read_config, read_summary
from sotarl.common.run.pretrained import inherit_settings
from sotarl.scripts import Script

GROUPS = ("preset", "budget")


def resolve(composed: DictConfig, choices: dict[str, Any]) -> dict[str, Any]:
    try:
        config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise UserError(f"The value of {error.full_key} cannot be resolved: {error.msg}") from None
    return config | {group: choices.get(group) for group in GROUPS}


def with_pretrained(script: Script, config: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    return inherit_settings(script.name, config, _keys(overrides)) if config.get("pretrained") else config


def _keys(overrides: list[str]) -> list[str]:
    return [override.lstrip("+~").partition("=")[0] for override in overrides]


def saved_with_overrides(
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
    merged = OmegaConf.create(saved)
    typed = OmegaConf.create(config)
    for key in keys:
        OmegaConf.update(merged, key, OmegaConf.select(typed, key), merge=False)
    return OmegaConf.to_container(merged)  # type: ignore[return-value]
