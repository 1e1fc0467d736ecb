"""Finds the classes that a saved policy was trained with. Nothing is imported without the user's consent."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from sotarl.common.agent import Agent
from sotarl.common.errors import UserError
from sotarl.common.imports import name_of, resolve
from sotarl.common.run.algorithm import note_changed_encoder, plain_attributes
from sotarl.common.run.folder import CODE_FOLDER
from sotarl.common.trust import require_trust
from sotarl.scripts import Script, hash_of_encoder, import_script


@dataclass
class PolicyCode:
    file: Path
    saved: dict[str, Any]
    # The user's own script, if they named it.
    script: Path | None
    trust: bool
    _modules: dict[Path, ModuleType] = field(default_factory=dict)

    def agent_type(self) -> type[Agent]:
        if self.saved["variant"] is None:
            return Script(self.saved["algorithm"]).load()
        file_name, _, class_name = self.saved["variant"].rpartition(":")
        if self.script is None:
            namesakes = [loaded for loaded in _subclasses(Agent) if loaded.__name__ == class_name]
            for loaded in namesakes:
                if Script.of_class(loaded).class_hash == self.saved.get("class_hash"):
                    return loaded
        found = self._from_script(file_name, class_name)
        if not (isinstance(found, type) and issubclass(found, Agent)):
            raise UserError(f"{class_name} is not an agent class. Give the script that trained this run.")
        return self._with_saved_attributes(found)

    def encoder(self) -> Any:
        """A value for `network.encoder`."""
        name = self.saved["config"]["network"].get("encoder", "auto")
        module, _, class_name = name.rpartition(":")
        if not module:
            return name
        loaded = next((each for each in _subclasses(nn.Module) if name_of(each) == name), None)
        if module == "__main__":
            is_same = loaded and self.saved.get("encoder_hash") in (None, hash_of_encoder(loaded))
            if is_same and self.script is None:
                return loaded
            return self._from_script(self._main_file_name, class_name)
        if loaded is None:
            if self.script is None or name not in map(name_of, self._classes_in_script()):
                require_trust({"network": {"encoder": name}}, "This policy", trusted=self.trust)
            loaded = resolve(name, "network.encoder")
        note_changed_encoder(self.saved, hash_of_encoder(loaded), self.file)
        return loaded

    def env_function(self) -> Any:
        """The script's or notebook's function that made the env, or None if the run has no such thing."""
        name = self.saved.get("env_function")
        return name and self._from_script(self._main_file_name, name)

    @property
    def _main_file_name(self) -> str:
        return self.saved.get("source_files", ["your script"])[-1]

    def _classes_in_script(self) -> list[type]:
        assert self.script is not None
        return [value for value in vars(self._import(self.script)).values() if isinstance(value, type)]

    def _from_script(self, file_name: str, name: str) -> Any:
        script = self.script
        copy = self.file.parent / CODE_FOLDER / Path(file_name).name
        if script is None and self.trust and copy.is_file():
            script = copy
        if script is None:
            use_copy = f" To use the run's copy, {copy}, add --trust or trust=True." if copy.is_file() else ""
            raise UserError(
                f"{self.file} was trained by {file_name}, which is not one of sotarl's scripts, and this "
                f"program has no {name} with the same code. Name that file: load_policy(..., script=PATH), "
                f"or --script PATH.{use_copy}"
            )
        module = self._import(script)
        if not hasattr(module, name):
            raise UserError(
                f"{script} does not define {name} at its top level. Give the script that trained this run."
            )
        return getattr(module, name)

    def _import(self, script: Path) -> ModuleType:
        if script not in self._modules:
            self._modules[script] = import_script(script)
        return self._modules[script]

    def _with_saved_attributes(self, agent_type: type[Agent]) -> type[Agent]:
        """The script may have set them under `if __name__ == "__main__"`, which importing it skips."""
        own = plain_attributes(agent_type)
        for name, value in self.saved.get("class_attributes", {}).items():
            if name in own or not hasattr(agent_type, name):
                setattr(agent_type, name, value)
        return agent_type


def _subclasses(base: type) -> Iterator[Any]:
    """Those that this process has defined already, the newest first."""
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in reversed(subclasses):
        yield from _subclasses(subclass)
        yield subclass
