"""The one way from YAML files, a preset and typed keys to the settings of a run.

Hydra combines the files. `Composer.settings` does the rest, for the command line, for sweeps and for Python.
The caller then validates the settings, once it has added its own.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from tqdm import tqdm

from sotarl.common.config.keys import dotted, get_key, is_within, nested, set_key
from sotarl.common.config.validation import keys_of
from sotarl.common.envs.arguments import VARIABLE
from sotarl.common.errors import UserError
from sotarl.scripts import SCRIPTS, Script
from sotarl.settings.files import check_preset_file, compose_files, file_errors, unresolved
from sotarl.settings.overrides import for_hydra, quoted, typed_keys, typed_text, with_plain_groups
from sotarl.settings.presets import CONFIGS, GROUPS, root_for_preset
from sotarl.settings.values import NULL_WORDS, check_sections, is_code, plain, read_nulls_and_paths

ENV_ARGUMENTS = ("env.kwargs", "env.wrappers", "logger.test_env.kwargs", "logger.test_env.wrappers")

# For a size that follows another key, as in ${times:24,${collector.env_per_collector}}.
OmegaConf.register_new_resolver("times", lambda a, b: int(a) * int(b), replace=True)


def from_dict(script: Script, values: Mapping[str, Any], *, trust: bool = False) -> dict[str, Any]:
    """The nested settings for dotted or nested keys, `preset` and `budget` among them."""
    with file_errors(script.name):
        given = nested(plain(values, ""))
        classes = {key: value for key, value in dotted(values).items() if is_code(value, key)}
    if "hydra" in given:
        raise UserError("The hydra keys belong to the command line. From Python, give folder=.")
    if "suite" in given:
        raise UserError(
            "A suite is many runs, so it belongs to the command line: sotarl train SCRIPT suite=NAME. From "
            "Python, call train once for each env."
        )
    overrides = []
    for group in GROUPS:
        option = given.pop(group, None)
        if option not in (None, *NULL_WORDS):
            overrides.append(f"{group}={quoted(os.path.expanduser(str(option)))}")
    composer = Composer(script, trust)
    composed = composer.compose(overrides)
    config = composer.settings(composed, composed.hydra, given)
    for key, value in classes.items():  # So far it has only their names.
        set_key(config, key, value)
    return config


def from_overrides(script: Script, words: Sequence[str], *, trust: bool = False) -> dict[str, Any]:
    """The settings for `key=value` words, as the command line takes them."""
    config_type = script.config_type
    composer = Composer(script, trust)
    composed = composer.compose(with_plain_groups([for_hydra(word, config_type, ()) for word in words]))
    return composer.settings(composed, composed.hydra)


@dataclass(frozen=True)
class Composer:
    """Makes one script's settings. A sweep pickles it to its jobs."""

    script: Script
    # Whether the run that `resume` or `pretrained` names may name code to import.
    trust: bool = False
    # Where the YAML files are. The first folder that has a file wins.
    folders: tuple[Path, ...] = (CONFIGS,)
    # The YAML to start from, if it is not the script's.
    config_name: str | None = None

    def root(self, preset: str | None) -> str:
        ours = root_for_preset(self.script.name, preset)
        return self.config_name or ours

    def compose(self, overrides: list[str]) -> DictConfig:
        root = self.root(typed_text(overrides, "preset"))
        with file_errors(self.script.name):
            return compose_files(root, overrides, self.folders)

    def settings(
        self, composed: DictConfig, hydra_config: Any, given: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """From what Hydra composed. `given` has nested keys from Python."""
        config_type = self.script.config_type
        overrides = unresolved(hydra_config.overrides.task)
        typed = typed_keys(overrides) | dotted(given or {}).keys()
        choices = {group: hydra_config.runtime.choices.get(group) for group in GROUPS}
        values = _without_hydra(composed)
        self._check_preset(choices["preset"], values, overrides, hydra_config.job.config_name)
        _merge(values, given or {})
        for_teacher = _apply_keys_for_teacher(values, typed)
        check_sections(values, config_type)
        if self.script.variant and self.script.name in SCRIPTS:  # A copy lacks the keys added since.
            newer = set(keys_of(Script(self.script.name).config_type)) - set(keys_of(config_type))
            for key in sorted((newer - typed) & dotted(values).keys()):
                section, _, name = key.rpartition(".")
                del (values[section] if section else values)[name]
                tqdm.write(f"{self.script.variant} has no key {key}, so it is left out.")
        if "env.seed" in typed and "seed" not in typed:
            values["seed"] = "${env.seed}"  # A typed key wins over a file's, under either name.

        translation = None
        if not all(is_within(key, keys_of(config_type)) for key in dotted(values)):
            from sotarl.settings.torchrl import Translation, our_names

            translation = Translation(config_type, values, typed)
            translation.rename(values)
            typed = our_names(typed, config_type)
        config = _resolved(values, composed) | choices
        read_nulls_and_paths(config, config_type)
        _check_one_task(config, typed)

        preset = choices["preset"] if "preset" in typed else None
        if config.get("resume"):
            from sotarl.settings.resume import saved_with_changes

            config = saved_with_changes(self.script, config, typed | self._keys_of_preset(preset), self.trust)
        elif config.get("pretrained"):
            from sotarl.settings.pretrained import inherit_settings

            preset_keys = self._keys_of_preset(preset) | for_teacher
            config = inherit_settings(self.script, config, typed, preset_keys, self.trust)
        if translation:
            translation.convert(config)
            translation.announce()
        return config

    def settings_outside_a_job(self, composed: DictConfig) -> dict[str, Any]:
        outer = HydraConfig.instance().cfg
        try:
            HydraConfig.instance().set_config(composed)  # Lets ${hydra:...} be resolved.
            return self.settings(composed, composed.hydra)
        finally:
            HydraConfig.instance().cfg = outer

    def _check_preset(self, preset: Any, values: dict[str, Any], overrides: list[str], root: str) -> None:
        """Refuses each case where Hydra would leave a named preset out, or apply it to the wrong defaults."""
        if preset is None:
            return
        named = {typed_text([override], "preset") for override in overrides} - {None}
        if not isinstance(preset, str) or len(named) > 1:
            raise UserError("A run takes one preset. To combine two, name one in the other's defaults list.")
        if isinstance(values.get("preset"), dict):
            raise UserError(
                f"preset={preset} sets none of the run's keys. Start it with: # @package _global_"
            )
        if self.root(preset) != root:
            raise UserError(
                f"preset={preset} builds on {self.root(preset)}.yaml, but this sweep's first preset builds "
                f"on {root}.yaml. Give it a sweep of its own."
            )
        check_preset_file(preset, self.folders)

    def _keys_of_preset(self, preset: str | None) -> set[str]:
        """With those of the files that it builds on."""
        from sotarl.settings.torchrl import our_names

        if preset is None:
            return set()
        with file_errors(self.script.name):
            alone = compose_files(None, [f"+preset={quoted(preset)}"], self.folders)
        return our_names(dotted(_without_hydra(alone)), self.script.config_type)


def _check_one_task(config: dict[str, Any], typed: set[str]) -> None:
    """The task in env.name=cheetah-run replaces a file's env.task, but not a typed one."""
    name, task = (get_key(config, f"env.{key}") for key in ("name", "task"))
    in_name = str(name).partition("-")[2] if get_key(config, "env.library") == "dm_control" else ""
    if "env.task" in typed and in_name and task not in (None, in_name):
        raise UserError(f"env.name={name} names its own task. Leave out env.task={task}.")


def _without_hydra(composed: DictConfig) -> dict[str, Any]:
    return {key: value for key, value in unresolved(composed).items() if key != "hydra"}


def _merge(config: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(config.get(key), dict):
            _merge(config[key], value)
        else:
            config[key] = value


def _apply_keys_for_teacher(values: dict[str, Any], typed: set[str]) -> set[str]:
    """Returns the keys that it changed. One that a budget or another file has set stays as it is."""
    changed = set()
    for key, pair in dotted(values.pop("with_teacher", None) or {}).items():
        if not isinstance(pair, list) or len(pair) != 2:
            raise UserError(f"with_teacher.{key} must be a pair: [the usual value, the one with a teacher].")
        has_teacher = values.get("teacher") not in (None, *NULL_WORDS)
        if has_teacher and key not in typed and get_key(values, key) == pair[0]:
            set_key(values, key, pair[1])
            changed.add(key)
    return changed


def _with_variables_escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_variables_escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_variables_escaped(item) for item in value]
    if isinstance(value, str) and VARIABLE in value:
        return re.sub(r"(?<!\\)(?=\$\{oc\.(env|decode):)", r"\\", value)
    return value


def _resolved(values: dict[str, Any], composed: DictConfig) -> dict[str, Any]:
    """An env's arguments keep each `${oc.env:NAME}`, which is read only to build the env."""
    for key in ENV_ARGUMENTS:
        if arguments := get_key(values, key):
            set_key(values, key, _with_variables_escaped(arguments))
    try:
        written = OmegaConf.create(values)
        OmegaConf.copy_cache(composed, written)  # So ${now:...} is the time in the folder's name.
        config: Any = OmegaConf.to_container(written, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} has no value. Set it.") from None
    except OmegaConfBaseException as error:
        problem = str(error).splitlines()[0]
        raise UserError(f"The value of {error.full_key} cannot be resolved: {problem}") from None
    return config
