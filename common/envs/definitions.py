"""Carries what a script or a notebook defined to a worker process, which cannot import it."""

import dataclasses
import io
import pickle
import sys
import types
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sotarl.common.envs.registry import import_entry_point
from sotarl.common.errors import UserError


def is_importable(module: str) -> bool:
    """Whether another process could import it by this name."""
    package = module.partition(".")[0]
    return package != "__main__" and any(finder.find_spec(package, None) for finder in sys.meta_path)


class Definitions:
    """The registration of an env's id, and the classes or functions of `__main__` that a config names."""

    def __init__(self, env_name: str | None, other_names: list[str]) -> None:
        self.registered = _registrations(env_name) if env_name else []
        self.in_main = {}
        main = vars(sys.modules["__main__"])
        for name in [env_name or "", *other_names]:
            module, _, attribute = name.replace(":", ".").rpartition(".")
            if module == "__main__" and attribute in main:
                self.in_main[attribute] = main[attribute]

    def install(self) -> None:
        vars(sys.modules["__main__"]).update(self.in_main)
        for spec in self.registered:
            import_entry_point(spec)  # First, because its package may register the id too.
            gymnasium.registry[spec.id] = spec


def _registrations(env_name: str) -> list[EnvSpec]:
    module, _, name = env_name.rpartition(":")
    if module and is_importable(module):
        return []  # The worker imports it.
    found = []
    for spec in gymnasium.registry.values():
        if name not in (spec.id, spec.name):
            continue
        entry_point: Any = spec.entry_point
        if isinstance(entry_point, str):
            module = entry_point.partition(":")[0]
            if module in sys.modules and not is_importable(module):
                entry_point = load_env_creator(entry_point)
        found.append(dataclasses.replace(spec, entry_point=entry_point))
    return found


class _Pickler(cloudpickle.Pickler):
    """cloudpickle copies the code of `__main__`. This also copies that of a script loaded from its path."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.copied_modules: list[types.ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            name = value.__module__
            is_new = name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value()
            if is_new and name != "__main__" and not is_importable(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                self.copied_modules.append(sys.modules[name])
        return super().reducer_override(value)


def pickle_with_code(value: Any) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise UserError(
            f"The env or the algorithm cannot be sent to a worker process ({error}). Create that object "
            "inside the constructor, move the code to a module, or set collector.mode=inline."
        ) from None
    finally:
        for module in pickler.copied_modules:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()
