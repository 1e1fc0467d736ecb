"""Finds envs that cannot reach the global generators, and so need no swapping of them at each step.

A swap takes about as long as a step of CartPole. Watching an env for a while would miss a rare draw,
so this reads its code and follows what it refers to. Whatever it does not know counts as a use.
"""

import builtins
import dis
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

# These never touch the global generators by themselves. NumPy's `random` is looked for separately.
HARMLESS_PACKAGES = {"numpy", "gymnasium", "mujoco", "Box2D", "pygame", *sys.stdlib_module_names}
HARMLESS_PACKAGES -= {"random", "_random", "__main__", "importlib", "pickle", "runpy", "sys", "ctypes"}
OUR_ENV_CODE = ("sotarl.common.envs.", "sotarl.common.spec.")
# What `np.random` offers for making a generator of one's own.
OWN_GENERATORS = {"default_rng", "Generator", "SeedSequence", "PCG64", "RandomState"}
RUNS_UNSEEN_CODE = {"eval", "exec", "__import__", "globals"}
MOST_OBJECTS = 20_000
# Stands for something that may use the generators.
UNKNOWN = object()


def may_use_global_generators(env: Any) -> bool:
    waiting = [env]
    seen: dict[int, Any] = {}
    while waiting:
        value = waiting.pop()
        if value is UNKNOWN or len(seen) > MOST_OBJECTS:
            return True
        if id(value) not in seen and type(value) not in (bool, int, float, str, bytes):
            seen[id(value)] = value
            waiting.extend(_references(value))
    return False


def _is_harmless(module: Any) -> bool:
    if not isinstance(module, str) or module.startswith(("numpy.random", "numpy.matlib")):
        return False
    return module.startswith(OUR_ENV_CODE) or module.partition(".")[0] in HARMLESS_PACKAGES


def _references(value: Any) -> list[Any]:
    if isinstance(value, np.random.Generator):
        return []
    if isinstance(value, types.ModuleType | np.random.RandomState):  # It may be `np`, or NumPy's own.
        return [UNKNOWN]
    if isinstance(value, type):
        return _class_references(value)
    if isinstance(value, types.FunctionType):
        return _function_references(value)
    if isinstance(value, types.BuiltinFunctionType):
        if value.__self__ is None or isinstance(value.__self__, types.ModuleType):
            return [] if _is_harmless(value.__module__) else [UNKNOWN]
        return [value.__self__]
    if isinstance(value, np.ndarray):
        return [UNKNOWN] if value.dtype.hasobject else []
    if callable(value) and "cython_function" in type(value).__name__:  # Such as `np.random.seed`.
        return [] if value.__name__ in OWN_GENERATORS else [UNKNOWN]
    if isinstance(value, np.ufunc | np.dtype | np.generic):
        return []
    return [type(value), *gc.get_referents(value)]


def _class_references(kind: type) -> list[Any]:
    if _is_harmless(kind.__module__) or kind is np.random.Generator:
        return []
    members = list(vars(kind).values())
    compiled = types.MethodDescriptorType | types.WrapperDescriptorType
    if any(isinstance(member, compiled) for member in members):
        return [UNKNOWN]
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
            yield UNKNOWN
        if instruction.opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
            continue
        value = namespace.get(name, None if hasattr(builtins, name) else UNKNOWN)
        if name in RUNS_UNSEEN_CODE:
            yield UNKNOWN
        elif isinstance(value, types.ModuleType):
            if not _is_harmless_use(value, _attribute_names(instructions[index + 1 : index + 3])):
                yield UNKNOWN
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


def _is_harmless_use(module: types.ModuleType, attributes: list[str]) -> bool:
    if not attributes or not _is_harmless(module.__name__):
        return False
    # `gymnasium.make` runs the code of whichever env it is asked for.
    return attributes[0] not in ("random", "matlib", "make") or attributes[-1] in OWN_GENERATORS
