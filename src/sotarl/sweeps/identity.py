"""What tells one job of a sweep from another. A new key, at its default, changes nothing here."""

import contextlib
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotarl.common.config import Config
from sotarl.common.config.keys import flatten, is_within
from sotarl.common.config.validation import keys_of, validate
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.envs.arguments import digest_of, resolved
from sotarl.common.errors import UserError
from sotarl.common.run.folder import read_summary
from sotarl.common.run.identity import Identity
from sotarl.common.run.resume import MAY_CHANGE_ON_RESUME, TEACHER_PARTS
from sotarl.jobs import Job, with_dataset_found
from sotarl.scripts import Script

CODE_PARTS = ("code", "env_code", "env_in_main", "test_code", *TEACHER_PARTS, "teacher_weights")


@dataclass(frozen=True)
class JobIdentity:
    script: Script
    # None if the settings were refused. The overrides then stand for them.
    cfg: Config | None
    overrides: list[str]
    # The option of each config group.
    groups: dict[str, Any]

    @functools.cached_property
    def digest(self) -> str:
        """Of the script and of the settings that a resume may not change."""
        settings = self.overrides if self.cfg is None else _fixed_settings(self.cfg)
        return digest_of([self.script.name, self.script.variant, settings])

    @functools.cached_property
    def code(self) -> dict[str, str]:
        """The digests of the user's own code, from the run's fingerprint."""
        code = {self.script.variant: self.script.code_hash} if self.script.variant else {}
        with contextlib.suppress(Exception):  # The job itself then says what is wrong.
            if self.cfg is not None:
                algorithm = self.script.algorithm(self.cfg.network.encoder)
                parts = Identity.of(algorithm, self.cfg, Job(self.script, self.cfg).request).parts
                for part in CODE_PARTS:
                    code = parts.get(part, {}) | code
        return code

    @functools.cached_property
    def changeable(self) -> dict[str, Any]:
        """The settings that a resume may change, and the groups."""
        values = {} if self.cfg is None else flatten(self.cfg.model_dump(mode="json"))
        return {
            key: value for key, value in values.items() if is_within(key, MAY_CHANGE_ON_RESUME)
        } | self.groups

    def edited_code(self, entry: dict[str, Any]) -> list[str]:
        """The names of the code that has changed since an entry of sweep.json was written."""
        variant = self.script.variant
        if variant and variant == entry["variant"] and not entry["code"]:  # It knows only the script's text.
            return [] if entry["script_hash"] == self.script.class_hash else [variant]
        return [name for name, old in entry["code"].items() if self.code.get(name, old) != old]

    def owns(self, entry: dict[str, Any], folder: Path, swept: list[str]) -> bool:
        """Whether an entry of sweep.json is this job's.

        A changeable setting tells two jobs apart only if it is swept. So raising every job's budget
        continues them, but a sweep over budgets has a folder for each.
        """
        if "swept" not in entry or self.edited_code(entry):
            return False
        # An entry that is older than a key had that key's default.
        earlier = ({} if self.cfg is None else _class_defaults(type(self.cfg))) | entry["loose"]
        for key in self.changeable:
            is_swept = any(
                is_within(other, [key]) or is_within(key, [other]) for other in [*swept, *entry["swept"]]
            )
            if is_swept and earlier.get(key) != self.changeable[key]:
                return False
        if entry["settings"]:
            return entry["settings"] == self.digest
        return self._matches_saved_config(folder)

    def _matches_saved_config(self, folder: Path) -> bool:
        """For an entry that has no digest of its settings."""
        if self.cfg is None:
            return False
        try:
            summary = read_summary(folder) or {}
            if (summary.get("algorithm"), summary.get("variant")) != (self.script.name, self.script.variant):
                return False
            saved = validate(type(self.cfg), read_yaml(folder / "config.yaml"))
            # A run saves its dataset's full path, and the env that the dataset records.
            wanted = with_dataset_found(self.script, self.cfg, folder)
            return _fixed_settings(saved) == _fixed_settings(wanted)
        except UserError:
            return False


def _fixed_settings(cfg: Config) -> dict[str, Any]:
    defaults = _class_defaults(type(cfg))
    with contextlib.suppress(UserError):
        cfg = cfg.model_copy(update={"env": resolved(cfg.env)})
    if cfg.env.action_mask is False:  # That was the default when older sweeps stored their digests.
        defaults["env.action_mask"] = False
    return {
        key: value
        for key, value in flatten(cfg.model_dump(mode="json")).items()
        if not is_within(key, MAY_CHANGE_ON_RESUME) and (key not in defaults or value != defaults[key])
    }


def _class_defaults(config_type: type[Config]) -> dict[str, Any]:
    fields = {key: field for key, field in keys_of(config_type).items() if not field.is_required()}
    defaults = {key: field.get_default(call_default_factory=True) for key, field in fields.items()}
    return json.loads(json.dumps(defaults, default=str))
