"""A script: one of the table's, or a user's variant of one."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import cloudpickle

from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.imports import resolve
from sotarl.common.run.algorithm import Algorithm, read_source, short_hash
from sotarl.scripts.definitions import (
    NOTEBOOK_FILE,
    definitions_in_main,
    file_of,
    main_file_name,
    name_in_main,
    saved_definitions,
    values_in_main,
)
from sotarl.scripts.table import BUILDS_ON, SCRIPTS
from sotarl.scripts.values import SCALARS, SourceValues

if TYPE_CHECKING:
    from sotarl.common.agent import Agent
    from sotarl.common.config import Config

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
    # The text that stands for the class in its hash, where `own_source` is not a whole file.
    hashed_source: str | None = None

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
            return cls._without_script(name, agent_type)
        if _is_a_copy(agent_type, name):
            return cls(name, agent_type)
        return cls(name, agent_type, (file.name, _read(file)), file)

    @classmethod
    def of_class(cls, agent_type: type["Agent"]) -> Self:
        """For `train(agent_type)`. It takes the YAML of the nearest of our algorithms that it builds on."""
        name = _nearest_script(agent_type)
        return (
            cls(name, agent_type) if _is_a_copy(agent_type, name) else cls._without_script(name, agent_type)
        )

    @classmethod
    def _without_script(cls, name: str, agent_type: type["Agent"]) -> Self:
        file_name, text = _source_of(agent_type)
        if agent_type.__module__ != "__main__":
            return cls(name, agent_type, (file_name, text))
        return cls(name, agent_type, (file_name, saved_definitions([agent_type.__name__]).text), None, text)

    @property
    def variant(self) -> str | None:
        """How a run's files name a user's variant."""
        return self.own_source and f"{self.own_source[0]}:{self.load().__name__}"

    def load(self) -> type["Agent"]:
        if self.agent_type is not None:
            return self.agent_type
        folder, stem, class_name = SCRIPTS[self.name]
        return getattr(importlib.import_module(f"sotarl.algos.{folder}.{stem}"), class_name)

    @property
    def config_type(self) -> type["Config"]:
        return self.load().config_type

    @functools.cached_property
    def source(self) -> tuple[str, str]:
        return self.own_source or _source_of(Script(self.name).load())

    @property
    def class_hash(self) -> str:
        return short_hash(self.hashed_source or self.source[1], self._attributes_text())

    @property
    def code_hash(self) -> str:
        """As `class_hash`, but comments, docstrings and layout do not count."""
        text = self.hashed_source or self.source[1]
        return short_hash(read_source(text)[0] or short_hash(text), self._attributes_text())

    def _attributes_text(self) -> str:
        return repr(self._source_values().without_other_texts(plain_attributes(self.load())))

    def _source_values(self) -> SourceValues:
        if self.file or not self.variant:
            return SourceValues(map(ast.parse, [self.source[1]]), {})
        return values_in_main(self.source[1])

    def algorithm(self, encoder: Any = "auto", env_function: str | None = None) -> Algorithm:
        """What a run records. It keeps the code that only the running script or notebook has."""
        agent_type = self.load()
        if self.variant:
            _check_overrides(agent_type, self.source[1])
        sources = dict([self.source])
        hashed = []
        values = self._source_values()
        attributes = plain_attributes(agent_type) if self.variant else {}
        in_main = [env_function] if env_function else []
        for_loading: dict[str, Any] = {
            "class_attributes": {name: value for name, value in attributes.items() if values.hold(value)},
            "unsaved_in_env": saved_definitions(in_main).unsaved if in_main and not self.file else [],
        }
        name = encoder if isinstance(encoder, str) and ":" in encoder else None
        if name:
            encoder = resolve(name, "network.encoder")
        encoder_hash = hash_of_encoder(encoder)
        if encoder_hash and not isinstance(encoder, type):
            hashed.append(encoder_hash)
            for_loading |= _how_to_rebuild(encoder, name)
            if "encoder_in_main" in for_loading:
                in_main.append(for_loading["encoder_in_main"])
            encoder = encoder.func if "encoder_arguments" in for_loading else None
        if encoder_hash and encoder and encoder.__module__ == "__main__":
            in_main.append(encoder.__name__)
        elif encoder_hash and encoder:
            hashed.append(encoder_hash)
            # For the user to read. Nothing imports it.
            sources = {ENCODER_FILE: _source_of(encoder)[1]} | sources
        # A script that calls `main` is kept whole.
        if in_main and self.file is None:
            own_class = [agent_type.__name__] if agent_type.__module__ == "__main__" else []
            sources[main_file_name()] = saved_definitions([*own_class, *in_main]).text
            hashed.append(definitions_in_main([*own_class, *in_main]))
        class_hash = self.class_hash
        script_hash = short_hash(class_hash, *hashed) if hashed else class_hash
        hashes = class_hash, self.code_hash, encoder_hash, script_hash
        return Algorithm(agent_type, self.name, self.variant, sources, *hashes, env_function, for_loading)

    def __reduce__(self) -> tuple[Any, ...]:
        """Launchers send a script to their workers, which cannot import `__main__` by its name."""
        if self.own_source is None:
            return Script, (self.name,)
        pickled_class = None
        # A class that cannot be pickled, as when it holds a lock, is taken from its file instead.
        with contextlib.suppress(Exception) if self.file else contextlib.nullcontext():
            pickled_class = cloudpickle.dumps(self.agent_type)
        rest = self.own_source, self.file, self.hashed_source
        return _in_worker, (self.name, self.load().__name__, pickled_class, *rest)


def _in_worker(
    name: str,
    class_name: str,
    pickled_class: bytes | None,
    source: tuple[str, str],
    file: Path | None,
    hashed_source: str | None,
) -> Script:
    module = import_script(file) if file else None
    agent_type = cloudpickle.loads(pickled_class) if pickled_class else getattr(module, class_name)
    return Script(name, agent_type, source, file, hashed_source)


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


def plain_attributes(agent_type: type) -> dict[str, Any]:
    """The class's own numbers, flags and texts. A script may set them after the class is defined."""
    attributes = vars(agent_type).items()
    return {name: value for name, value in attributes if type(value) in SCALARS and not name.startswith("_")}


def hash_of_encoder(encoder: Any) -> str | None:
    """Of its module's text or, in a script or notebook, of the definitions that it uses. None for ours."""
    if isinstance(encoder, str):
        return None
    if isinstance(encoder, functools.partial):
        arguments = _values_of_caller(encoder.func).without_other_texts([encoder.args, encoder.keywords])
        return short_hash(str(hash_of_encoder(encoder.func)), _without_addresses(arguments))
    if isinstance(encoder, type):
        return short_hash(_source_of(encoder)[1])
    if not hasattr(encoder, "modules"):
        return None  # A partial's function. By itself, it is refused as the networks are built.
    # Not a module's weights: a script that is run again, to continue its run, draws other ones.
    classes = dict.fromkeys(type(each) for each in encoder.modules())
    own = [_source_of(each)[1] for each in classes if not each.__module__.startswith("torch.")]
    numbers = [
        {name: value for name, value in vars(each).items() if type(value) in (int, float)}
        for each in encoder.modules()
    ]
    return short_hash(*own, _without_addresses([encoder, numbers]))


def _without_addresses(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _how_to_rebuild(encoder: Any, given_name: str | None) -> dict[str, Any]:
    """A policy's entries for a `partial` or a module. With none, loading needs its name or the object."""
    if given_name:
        module, _, attribute = given_name.partition(":")
        return {"encoder_in_main": attribute} if module == "__main__" else {}
    if isinstance(encoder, functools.partial) and isinstance(encoder.func, type):
        arguments = encoder.args, encoder.keywords
        if _values_of_caller(encoder.func).hold(arguments):
            return {"encoder_arguments": arguments}
    name = name_in_main(encoder)
    return {"encoder_in_main": name} if name else {}


def _values_of_caller(function: Any) -> SourceValues:
    """With those in the files that define `function` and that call sotarl."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next(each for each in frames if not each.f_globals.get("__name__", "").startswith("sotarl."))
    return values_in_main(*(_read(file) for file in (file_of(function), file_of(caller)) if file))


def _check_overrides(agent_type: type["Agent"], source: str) -> None:
    """Refuses a method that would override SAC's, say, in a subclass of TQC, where nothing calls it."""
    ours = next(base for base in agent_type.__mro__ if base.__module__.startswith("sotarl."))
    for name, location in SCRIPTS.items():
        if location.class_name not in BUILDS_ON.get(ours.__name__, ()):
            continue
        for method in vars(Script(name).load()):
            if hasattr(agent_type, method) and not hasattr(ours, method) and f"self.{method}" not in source:
                raise UserError(
                    f"{agent_type.__name__}.{method} would never be called: {location.class_name} has that "
                    f"method, but {ours.__name__} does not. Move it into __init__, a loss or update."
                )


def _nearest_script(agent_type: type["Agent"]) -> str:
    """By the class's name, so that a copy of a script finds its YAML too."""
    for ancestor in agent_type.__mro__:
        for name, location in SCRIPTS.items():
            if ancestor.__name__ == location.class_name and _has_the_keys_of(agent_type, name):
                return name
    return f"generic/{agent_type.config_type.loop}"


def _has_the_keys_of(agent_type: type["Agent"], name: str) -> bool:
    """Whether every section of that script's YAML has a place in the class's config."""
    return Script(name).config_type.model_fields.keys() <= agent_type.config_type.model_fields.keys()


def _is_a_copy(agent_type: type, name: str) -> bool:
    """Whether it is that script's class, or the same code in another file."""
    if name not in SCRIPTS:
        return False
    ours, file = Script(name).load(), file_of(agent_type)
    is_alike = agent_type.__name__ == ours.__name__ and plain_attributes(agent_type) == plain_attributes(ours)
    return agent_type is ours or (is_alike and file is not None and _read(file) == _source_of(ours)[1])


def _source_of(agent_type: type) -> tuple[str, str]:
    if agent_type.__module__ == "__main__":
        return main_file_name(), definitions_in_main([agent_type.__name__])
    file = file_of(agent_type)
    return (file.name, _read(file)) if file else (NOTEBOOK_FILE, "")


def _read(file: Path) -> str:
    return importlib.util.decode_source(file.read_bytes())
