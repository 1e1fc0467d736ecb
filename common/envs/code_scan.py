"""Finds the global generators that an env can reach. Only those need swapping at each step.

Swapping them all takes half a step of CartPole. Watching an env for a while would miss a rare draw,
so this reads its code and follows what it refers to. Whatever it does not know counts as a use.
"""

import builtins
import dis
import enum
import gc
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from sotarl.common.envs.randomness import ALL_GENERATORS

# These never touch the global generators by themselves. NumPy's `random` is looked for separately.
# Not all of the standard library belongs here: `statistics`, for one, draws from `random`.
HARMLESS_PACKAGES = {
    *("numpy", "gymnasium", "mujoco", "Box2D", "pygame"),
    *("builtins", "abc", "_abc", "collections", "_collections", "contextlib", "copy", "dataclasses", "enum"),
    *("functools", "_functools", "itertools", "operator", "_operator", "types", "typing", "warnings"),
    *("array", "bisect", "_bisect", "heapq", "_heapq", "math", "numbers", "time", "io", "_io", "weakref"),
}
OUR_ENV_CODE = ("sotarl.common.envs.", "sotarl.common.spec.")
# What `np.random` offers for making a generator of one's own.
OWN_GENERATORS = {"default_rng", "Generator", "SeedSequence", "PCG64", "RandomState"}
RUNS_UNSEEN_CODE = {"eval", "exec", "__import__", "globals"}
MOST_OBJECTS = 20_000
# What `sys` offers that runs no other code.
HARMLESS_IN_SYS = {"exit", "stdin", "stdout", "stderr", "float_info", "maxsize", "platform", "version_info"}


class Reach(enum.Enum):
    """Stands for something that may use a generator."""

    PYTHON = "python"
    NUMPY = "numpy"
    ANY = "any"


def generators_in_reach(env: Any) -> frozenset[str]:
    """The names, among `ALL_GENERATORS`, of those that the env may use."""
    waiting = [env]
    seen: dict[int, Any] = {}
    names = set()
    while waiting:
        value = waiting.pop()
        if value is Reach.ANY or len(seen) > MOST_OBJECTS:
            return ALL_GENERATORS
        if type(value) is Reach:
            names.add(value.value)
        elif id(value) not in seen and type(value) not in (bool, int, float, str, bytes):
            seen[id(value)] = value
            waiting.extend(_references(value))
    return frozenset(names)


def _is_harmless(module: Any) -> bool:
    if not isinstance(module, str) or module.startswith(("numpy.random", "numpy.matlib")):
        return False
    return module.startswith(OUR_ENV_CODE) or module.partition(".")[0] in HARMLESS_PACKAGES


def _references(value: Any) -> list[Any]:
    if isinstance(value, np.random.Generator):
        return []
    if isinstance(value, types.ModuleType | np.random.RandomState):  # It may be `np`, or NumPy's own.
        return [Reach.ANY]
    if isinstance(value, type):
        return _class_references(value)
    if isinstance(value, types.FunctionType):
        return _function_references(value)
    if isinstance(value, types.BuiltinFunctionType):
        if value.__self__ is None or isinstance(value.__self__, types.ModuleType):
            return [] if _is_harmless(value.__module__) else [Reach.ANY]
        return [value.__self__]
    if isinstance(value, np.ndarray):
        return [Reach.ANY] if value.dtype.hasobject else []
    if callable(value) and "cython_function" in type(value).__name__:  # Such as `np.random.seed`.
        return [] if value.__name__ in OWN_GENERATORS else [Reach.ANY]
    if isinstance(value, np.ufunc | np.dtype | np.generic):
        return []
    return [type(value), *gc.get_referents(value)]


def _class_references(kind: type) -> list[Any]:
    if _is_harmless(kind.__module__) or kind is np.random.Generator:
        return []
    members = list(vars(kind).values())
    compiled = types.MethodDescriptorType | types.WrapperDescriptorType
    if any(isinstance(member, compiled) for member in members):
        return [Reach.ANY]
    return [*kind.__bases__, *members]


def _function_references(function: types.FunctionType) -> list[Any]:
    # A decorator copies the name of the module, so this asks where the code really is.
    held = [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]
    if _is_harmless(function.__globals__.get("__name__")):
        return held
    return [*held, *_code_references(function.__code__, function.__globals__)]


def _code_references(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_references(constant, namespace)
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME" and (not _is_harmless(name) or name.startswith("numpy")):
            yield Reach.ANY
        if instruction.opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
            continue
        value = namespace.get(name, None if hasattr(builtins, name) else Reach.ANY)
        if name in RUNS_UNSEEN_CODE:
            yield Reach.ANY
        elif isinstance(value, types.ModuleType):
            yield from _module_references(value, _attribute_names(instructions[index + 1 : index + 3]))
        else:
            yield value


def _attribute_names(instructions: list[dis.Instruction]) -> list[str]:
    """For `np.random.normal`, the instructions after `np` give `random` and `normal`."""
    names = []
    for instruction in instructions:
        if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            break
        names.append(instruction.argval)
    return names


def _module_references(module: types.ModuleType, attributes: list[str]) -> list[Reach]:
    """What a use of the module, with these attributes after it, may reach."""
    name, *path = [*module.__name__.split("."), *attributes]
    if not attributes:
        return [Reach.ANY]
    if name == "random":
        return [Reach.PYTHON]
    if name == "numpy" and path[0] == "random" and len(path) > 1:
        return [] if path[1] in OWN_GENERATORS else [Reach.NUMPY]
    if name == "sys" and path[0] in HARMLESS_IN_SYS:
        return []
    # `gymnasium.make` runs the code of whichever env it is asked for.
    is_harmless = _is_harmless(module.__name__) and path[0] not in ("random", "matlib", "make", "make_vec")
    return [] if is_harmless else [Reach.ANY]
