"""A script: one of the table's, or a user's variant of one."""

import contextlib
import functools
import importlib
import importlib.util
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import cloudpickle

from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.imports import resolve
from sotarl.common.run.algorithm import Algorithm, plain_attributes, short_hash
from sotarl.script_table import SCRIPTS
from sotarl.sources import NOTEBOOK_FILE, definitions_in_main, file_of, main_file_name

if TYPE_CHECKING:
    from sotarl.common.agent import Agent

ENCODER_FILE = "encoder_module.txt"


@dataclass(frozen=True)
class Script:
    """An agent class, and the name of the YAML with its defaults. `Script(name)` is one of the table's."""

    name: str
    # The class as it was given. None takes the table's.
    agent_type: type["Agent"] | None = None
    # The name and the text of the file that defines a user's variant.
    own_source: tuple[str, str] | None = None
    # A user's script. Another process imports it, as it may register envs.
    file: Path | None = None

    def __post_init__(self) -> None:
        if self.agent_type is None and self.name not in SCRIPTS:
            raise UserError(
                f"There is no script '{self.name}'.{did_you_mean(self.name.lower(), SCRIPTS)} "
                f"Choose from: {', '.join(SCRIPTS)}."
            )

    @classmethod
    def of(cls, agent_type: type["Agent"], name: str) -> Self:
        """For `main(agent_type, name)`. An unchanged copy of one of the table's scripts is no variant."""
        file = file_of(agent_type)
        if file is None:
            return cls(name, agent_type, _source_of(agent_type))
        if name in SCRIPTS and _is_same_code(agent_type, cls(name).load()):
            return cls(name, agent_type)
        return cls(name, agent_type, (file.name, _read(file)), file)

    @classmethod
    def of_class(cls, agent_type: type["Agent"]) -> Self:
        """For `train(agent_type)`. It takes the YAML of the nearest of our algorithms that it builds on."""
        name = _nearest_script(agent_type)
        if name in SCRIPTS and _is_same_code(agent_type, cls(name).load()):
            return cls(name, agent_type)
        return cls(name, agent_type, _source_of(agent_type))

    @property
    def variant(self) -> str | None:
        """How a run's files name a user's variant."""
        return self.own_source and f"{self.own_source[0]}:{self.load().__name__}"

    def load(self) -> type["Agent"]:
        if self.agent_type is not None:
            return self.agent_type
        folder, stem, class_name = SCRIPTS[self.name]
        return getattr(importlib.import_module(f"sotarl.algos.{folder}.{stem}"), class_name)

    @functools.cached_property
    def source(self) -> tuple[str, str]:
        return self.own_source or _source_of(Script(self.name).load())

    @property
    def class_hash(self) -> str:
        return short_hash(self.source[1], repr(plain_attributes(self.load())))

    def algorithm(self, encoder: Any = "auto", env_function: str | None = None) -> Algorithm:
        """What a run records. It keeps the code that only the running script or notebook has."""
        agent_type = self.load()
        sources = dict([self.source])
        hashed = []
        if isinstance(encoder, str) and ":" in encoder:
            encoder = resolve(encoder, "network.encoder")
        encoder_hash = hash_of_encoder(encoder)
        in_main = [env_function] if env_function else []
        if encoder_hash and encoder.__module__ == "__main__":
            in_main.append(encoder.__name__)
        elif encoder_hash:
            hashed.append(encoder_hash)
            # For the user to read. Nothing imports it.
            sources = {ENCODER_FILE: _source_of(encoder)[1]} | sources
        # A script that calls `main` is kept whole.
        if in_main and self.file is None:
            own_class = [agent_type.__name__] if agent_type.__module__ == "__main__" else []
            sources[main_file_name()] = definitions_in_main([*own_class, *in_main])
            hashed.append(sources[main_file_name()])
        class_hash = self.class_hash
        script_hash = short_hash(class_hash, *hashed) if hashed else class_hash
        return Algorithm(
            agent_type, self.name, self.variant, sources, class_hash, encoder_hash, script_hash, env_function
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Launchers send a script to their workers, which cannot import `__main__` by its name."""
        if self.own_source is None:
            return Script, (self.name,)
        pickled_class = None
        # A class that cannot be pickled, as when it holds a lock, is taken from its file instead.
        with contextlib.suppress(Exception) if self.file else contextlib.nullcontext():
            pickled_class = cloudpickle.dumps(self.agent_type)
        return _in_worker, (self.name, self.load().__name__, pickled_class, self.own_source, self.file)


def _in_worker(
    name: str, class_name: str, pickled_class: bytes | None, source: tuple[str, str], file: Path | None
) -> Script:
    module = import_script(file) if file else None
    agent_type = cloudpickle.loads(pickled_class) if pickled_class else getattr(module, class_name)
    return Script(name, agent_type, source, file)


def import_script(file: Path) -> ModuleType:
    """Runs a user's file, apart from what it keeps under `if __name__ == "__main__"`."""
    spec = importlib.util.spec_from_file_location(f"sotarl_variant_{file.stem}", file)
    if spec is None or spec.loader is None or not file.is_file():
        raise UserError(f"{file} is not a Python file. Give the script that trained this run.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    # For the modules beside it. A run's copy has none, so they are looked for in the launch folder too.
    for folder in (str(file.parent), str(Path.cwd())):
        if folder not in sys.path:
            sys.path.append(folder)
    try:
        spec.loader.exec_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{file} needs the module '{error.name}', which is neither installed nor in {Path.cwd()}. "
            "Install it, or launch from the folder that holds it."
        ) from None
    return module


def hash_of_encoder(encoder: Any) -> str | None:
    """Of its module's text or, in a script or notebook, of the definitions that it uses. None for ours."""
    return short_hash(_source_of(encoder)[1]) if isinstance(encoder, type) else None


def _nearest_script(agent_type: type["Agent"]) -> str:
    """By the class's name, so that a copy of a script finds its YAML too."""
    for ancestor in agent_type.__mro__:
        for name, location in SCRIPTS.items():
            if ancestor.__name__ == location.class_name and _has_the_keys_of(agent_type, name):
                return name
    loop = agent_type.config_type.loop
    return f"generic/{loop}"


def _has_the_keys_of(agent_type: type["Agent"], name: str) -> bool:
    """Whether every section of that script's YAML has a place in the class's config."""
    return Script(name).load().config_type.model_fields.keys() <= agent_type.config_type.model_fields.keys()


def _is_same_code(agent_type: type, ours: type) -> bool:
    if agent_type is ours:
        return True
    file = file_of(agent_type)
    same_class = agent_type.__name__ == ours.__name__ and plain_attributes(agent_type) == plain_attributes(
        ours
    )
    return same_class and file is not None and _read(file) == _source_of(ours)[1]


def _source_of(agent_type: type) -> tuple[str, str]:
    if agent_type.__module__ == "__main__":
        return main_file_name(), definitions_in_main([agent_type.__name__])
    file = file_of(agent_type)
    return (file.name, _read(file)) if file else (NOTEBOOK_FILE, "")


def _read(file: Path) -> str:
    return importlib.util.decode_source(file.read_bytes())
