"""Builds a saved agent, with the classes that trained it. Nothing is imported without the user's consent."""

import contextlib
import functools
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import default_torch_modes
from sotarl.common.config.validation import validate
from sotarl.common.errors import UserError
from sotarl.common.imports import BUILT, name_of, resolve
from sotarl.common.run.folder import CODE_FOLDER
from sotarl.common.run.policy_file import load_acting_weights, read_policy
from sotarl.common.run.probe import find_difference
from sotarl.common.self_contained import SelfContained
from sotarl.common.spec import Spec
from sotarl.common.trust import require_trust
from sotarl.scripts import Script, hash_of_encoder, import_script, plain_attributes

HOW_TO_GO_ON = (
    "A run keeps your source code, the weights and the command line's numbers, but no other value that the "
    "code read or computed. Set the same environment variables and files as in training. Or assign those "
    f"values at the top level of a copy of the file in {CODE_FOLDER}/, and give it: --script PATH, or "
    "load_policy's script=PATH or encoder=ENCODER. A tensor that the network holds with register_buffer is "
    "saved with the weights."
)


class SavedPolicy:
    def __init__(
        self, path: str | os.PathLike, script: str | os.PathLike | None = None, trust: bool = False
    ) -> None:
        """`path` is a policy file or a run folder. `script` is the user's own, if they named it."""
        self.file = Path(path).expanduser()
        if self.file.is_dir():
            self.file /= "policy.pt"
        self.saved = read_policy(self.file)
        self.script = Path(script).expanduser().resolve() if script else None
        self.trust = trust
        self._modules: dict[Path, ModuleType] = {}
        self._encoder_name: str = self.saved["config"]["network"]["encoder"]
        module, _, name = self._encoder_name.rpartition(":")
        name = name.removesuffix(BUILT) if self.saved["encoder_arguments"] else name
        self._encoder_name_in_main = self.saved["encoder_in_main"] or (name if module == "__main__" else None)
        if self.saved["probe"] is None:
            warnings.warn(f"{self.file} has no probe, so it loads unchecked.", stacklevel=1)

    def build_agent(self, agent_type: type[Agent] | None = None, encoder: Any = None) -> Agent:
        """The saved agent, in eval mode. It finds the classes that are not given."""
        agent_types = [agent_type] if agent_type else [*self.defined_agent_types(), None]
        encoders = [encoder] if encoder is not None else [*self.defined_encoders(), None]
        *guesses, last = itertools.product(agent_types, encoders)
        for guess in guesses:
            with contextlib.suppress(Exception):  # A class of the same name may be any code at all.
                return self._checked_agent(*guess)
        return self._checked_agent(*last)

    def _checked_agent(self, agent_type: type[Agent] | None, encoder: Any) -> Agent:
        agent_type = agent_type or self.agent_type()
        config = self.saved["config"]
        network = config["network"] | {"encoder": self.encoder() if encoder is None else encoder}
        cfg = validate(agent_type.config_type, config | {"network": network})
        probe = self.saved["probe"]
        try:
            # Building networks must not move the caller's random stream.
            with torch.random.fork_rng(devices=[]), default_torch_modes():
                agent = agent_type(cfg, Spec(**self.saved["spec"])).eval()
                agent.can_sample = load_acting_weights(agent, self.saved, self.file)
                difference = probe and find_difference(agent, probe)
        except Exception as error:
            cause = error.__cause__ or error
            if isinstance(cause, UserError):
                raise
            raise UserError(f"The code of {self.file} failed: {cause!r}. {HOW_TO_GO_ON}") from error
        if difference:
            raise UserError(
                f"{self.file} would not act as it did in training: {difference}. Its code, or a value that "
                f"the code reads, is not the same. {HOW_TO_GO_ON}"
            )
        if cfg.env.self_contained and max(cfg.env.frame_skip or 1, cfg.env.stacked_frames) > 1:
            return SelfContained(agent)
        return agent

    def defined_agent_types(self) -> list[type[Agent]]:
        """This program's classes that may be the policy's. Its probe tells or, if it has none, a hash."""
        if self.saved["variant"] is None or self.script:
            return []
        class_name = self.saved["variant"].rpartition(":")[2]
        namesakes = [each for each in _subclasses(Agent) if each.__name__ == class_name]
        if self.saved["probe"]:
            return namesakes
        return [each for each in namesakes if Script.of_class(each).class_hash == self.saved["class_hash"]]

    def defined_encoders(self) -> list[Any]:
        """The same, for an encoder from a script or a notebook."""
        if self.script or not (name := self._encoder_name_in_main):
            return []
        if self.saved["encoder_in_main"]:
            found = getattr(sys.modules["__main__"], name, None)
            is_encoder = isinstance(found, nn.Module | functools.partial)
            return [found] if is_encoder and name_of(found) == self._encoder_name else []
        namesakes = [each for each in _subclasses(nn.Module) if name_of(each) == f"__main__:{name}"]
        if not self.saved["probe"]:
            namesakes = [each for each in namesakes if hash_of_encoder(each) == self.saved["encoder_hash"]]
        return [self._with_arguments(each) for each in namesakes]

    def agent_type(self) -> type[Agent]:
        if self.saved["variant"] is None:
            return Script(self.saved["algorithm"]).load()
        file_name, _, class_name = self.saved["variant"].rpartition(":")
        found = self._from_script(class_name, file_name)
        if not (isinstance(found, type) and issubclass(found, Agent)):
            raise UserError(f"{class_name} is not an agent class. Give the script that trained this run.")
        # The script may have set these under `if __name__ == "__main__"`, which importing it skips.
        own = plain_attributes(found)
        for name, value in self.saved["class_attributes"].items():
            if name in own or not hasattr(found, name):
                setattr(found, name, value)
        return found

    def encoder(self) -> Any:
        """A value for `network.encoder`."""
        name = self._encoder_name
        if ":" not in name:
            return name
        if name.endswith(BUILT) and not (self.saved["encoder_in_main"] or self.saved["encoder_arguments"]):
            raise UserError(
                f"{self.file} was trained with the encoder {name}, which its run cannot build again. Give "
                "that object: load_policy(..., encoder=ENCODER). The commands can build one that is "
                "assigned at the top level of your script or notebook."
            )
        if in_main := self._encoder_name_in_main:
            return self._with_arguments(self._from_script(in_main))
        name = name.removesuffix(BUILT)
        loaded = next((each for each in _subclasses(nn.Module) if name_of(each) == name), None)
        # A class that is loaded already may do anything with arguments that the file chose.
        needs_consent = loaded is None or self.saved["encoder_arguments"] is not None
        in_script = vars(self._import(self.script)).values() if needs_consent and self.script else ()
        if needs_consent and name not in [name_of(each) for each in in_script if isinstance(each, type)]:
            require_trust({"network": {"encoder": name}}, "This policy", trusted=self.trust)
        return self._with_arguments(loaded or resolve(name, "network.encoder"))

    def env_function(self) -> Any:
        """The script's or notebook's function that made the env, or None if the run has no such thing."""
        name = self.saved["env_function"]
        if unsaved := self.script is None and self.saved["unsaved_in_env"]:
            raise UserError(
                f"This run's env, from {name}, depends on {', '.join(unsaved)}, whose value its source code "
                "does not give. Name an env with env.name=, or use sotarl.evaluate(policy, env) from Python."
            )
        return name and self._from_script(name)

    def _with_arguments(self, encoder: Any) -> Any:
        if self.saved["encoder_arguments"] is None:
            return encoder
        if not (isinstance(encoder, type) and issubclass(encoder, nn.Module)):
            raise UserError(f"{self._encoder_name} is not an encoder. Give the script that trained this run.")
        arguments, keywords = self.saved["encoder_arguments"]
        return functools.partial(encoder, *arguments, **keywords)

    def _from_script(self, name: str, file_name: str | None = None) -> Any:
        file_name = file_name or self.saved["source_files"][-1]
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
        if script in self._modules:
            return self._modules[script]
        own_arguments, sys.argv = sys.argv, [str(script)]  # It must not take ours for its own.
        try:
            self._modules[script] = import_script(script)
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            where = next((f" at `{each.line}`" for each in frames if each.name == "<module>"), "")
            raise UserError(f"Importing {script} failed{where}: {error!r}. {HOW_TO_GO_ON}") from error
        finally:
            sys.argv = own_arguments
        return self._modules[script]


def _subclasses(base: type) -> Iterator[Any]:
    """Those that this process has defined already, the newest first."""
    subclasses: list[type] = type.__subclasses__(base)
    for subclass in reversed(subclasses):
        yield from _subclasses(subclass)
        yield subclass
