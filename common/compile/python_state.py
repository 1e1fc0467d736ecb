"""Notices state that lives in Python. A graph replays only tensor operations, so it would freeze it."""

import contextlib
import copy
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from sotarl.common.imports import is_users_module

PLAIN_VALUES = (int, float, str, bytes, np.generic, type(None))
CONTAINERS = (dict, list, deque, set, tuple)
GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator)
# What is followed from a variable. A library's objects, such as loggers, change inside as they are used.
FOLLOWED = (*CONTAINERS, Tensor, np.ndarray, nn.Module, type, types.FunctionType, types.SimpleNamespace)
LARGEST_CHECKED_ARRAY = 2**24  # bytes
# Anything larger would take too long to look at after each update.
MOST_WATCHED_NUMBERS = 10_000
MOST_WATCHED_ITEMS = 256
USE_A_BUFFER = "Make it a tensor, as with register_buffer, and change it in place, as with add_ or copy_"
# Every module has these. An update switches `training` on and off, and its graph is right to keep it on.
MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


class FrozenStateError(Exception):
    """A step does something in Python that its graph would not repeat."""


@contextlib.contextmanager
def refusing_python_state(owners: dict[str, Any]) -> Iterator[None]:
    """Wraps a trace. Raises if the step changed Python state, and always puts that state back."""
    before = PythonState(owners)
    try:
        with register_optimizer_step_pre_hook(_refuse_optimizer), _RefuseHostReads():
            yield
        new = (place[0] for place in PythonState(owners).places if place not in before.places)
        changed = before.first_change() or next(new, None)
    finally:
        before.restore()
    if changed is None:
        return
    fix = "Draw with torch.rand or torch.randn" if changed in before.generators else USE_A_BUFFER
    if changed.endswith(".grad"):
        fix = "Use the optimisers of sotarl.common.nn.optim, or torch.autograd.grad"
    raise FrozenStateError(f"'{changed}' changes during a step, which a graph would not repeat. {fix}")


def _refuse_optimizer(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    raise FrozenStateError(
        f"torch.optim.{type(optimizer).__name__} keeps its step count and its rate in Python, where a graph "
        "would freeze them. Use the optimisers of sotarl.common.nn.optim"
    )


class _RefuseHostReads(TorchFunctionMode):
    """These read a real tensor's memory directly, so the trace would keep the value of that moment."""

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__):
            raise FrozenStateError("a step reads a tensor's value in Python. Keep it a tensor")
        return func(*args, **(kwargs or {}))


def noting_reads(owner: Any, names: set[str]) -> contextlib.AbstractContextManager:
    """Adds to `names` each attribute of `owner` that is read."""
    get_attribute: Any = type(owner).__getattribute__

    def note_and_get(instance: Any, name: str) -> Any:
        if instance is owner:
            names.add(name)
        return get_attribute(instance, name)

    return mock.patch.object(type(owner), "__getattribute__", note_and_get)


class PythonState:
    """The Python values that `owners` hold at any depth, and the globals that the user's code names.

    A tensor's numbers are no part of it, but its address is. With `reads`, it takes only those attributes
    and methods of each owner.
    """

    def __init__(self, owners: dict[str, Any], reads: dict[str, set[str]] | None = None) -> None:
        # By a name and its scope: a function that reads the value, the value now, and any that writes it.
        self.places: dict[tuple[str, int], tuple[Callable[[], Any], Any, Callable | None]] = {}
        self.between_steps = reads is not None
        self.generators: set[str] = set()
        self.copies: list[tuple[Any, Any]] = []  # Each container that can change, with a copy.
        self.visited: dict[int, Any] = {id(owner): owner for owner in owners.values()}
        for name, draw in (("random", random.random), ("numpy.random", np.random.rand)):
            self._add(name, draw.__self__)  # type: ignore[attr-defined]
        for name, owner in owners.items():
            self._add_attributes(name, owner, reads[name] if reads else None)

    def first_change(self) -> str | None:
        """The name of a value that has changed. It is quick enough to ask after each update."""
        for (name, _), (read, value, _) in self.places.items():
            if (now := read()) is not value and not _same(now, value):
                return name
        return None

    def restore(self) -> None:
        for read, value, write in self.places.values():
            if write and not _same(read(), value):
                write(value)
        for container, contents in self.copies:
            if not _same(_items(container), _items(contents)):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(contents)

    def _watch(
        self, name: str, read: Callable[[], Any], write: Callable | None = None, scope: Any = None
    ) -> None:
        self.places[name, id(scope)] = read, read(), write

    def _add(self, name: str, value: Any) -> None:
        """What `value` holds."""
        if isinstance(value, PLAIN_VALUES) or id(value) in self.visited:
            return
        self.visited[id(value)] = value
        if isinstance(value, Tensor):
            self._add_tensor(name, value)
        elif isinstance(value, np.ndarray):
            too_slow = self.between_steps and value.size > MOST_WATCHED_NUMBERS
            if value.flags.writeable and value.nbytes <= LARGEST_CHECKED_ARRAY and not too_slow:
                contents = value.copy()
                self._watch(f"{name}[...]", value.tobytes, lambda _: np.copyto(value, contents))
        elif isinstance(value, (*GENERATORS, np.random.Generator)):
            self._add_generator(name, getattr(value, "bit_generator", value))
        elif isinstance(value, CONTAINERS):
            self._add_container(name, value)
        elif isinstance(value, type | types.FunctionType):
            self._add_code(value)
        elif _is_plain_object(value):
            self._add_attributes(name, value)

    def _add_tensor(self, name: str, tensor: Tensor) -> None:
        if type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided:
            self._watch(f"{name}.data", tensor.data_ptr)
        if isinstance(tensor, nn.Parameter) or (tensor.is_leaf and tensor.requires_grad):
            self._watch(f"{name}.requires_grad", partial(getattr, tensor, "requires_grad"))
            self._watch(f"{name}.grad", *_attribute(tensor, "grad"))

    def _add_generator(self, name: str, generator: Any) -> None:
        if not self.between_steps:  # There, any code may draw.
            self.generators.add(name)
            read, state = generator.__getstate__, generator.__getstate__()
            self._watch(name, lambda: pickle.dumps(read()), lambda _: generator.__setstate__(state))

    def _add_container(self, name: str, container: Any) -> None:
        if self.between_steps and len(container) > MOST_WATCHED_ITEMS:
            self._watch(name, container.__len__)
            return
        if not isinstance(container, tuple):
            self.copies.append((container, copy.copy(container)))
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(container, dict):
                self._watch(f"{name}[{key!r}]", partial(container.get, key))
            self._add(f"{name}[{key!r}]", item)
        self._watch(f"{name}[...]", partial(tuple, container))

    def _add_attributes(self, name: str, owner: Any, only: set[str] | None = None) -> None:
        tables = [vars(owner)]
        if isinstance(owner, nn.Module):
            tables += [owner._modules, owner._parameters, owner._buffers]
        self.copies += [(table, dict(table)) for table in tables]
        # One that is absent may be set later, and then hides the class's.
        homes = dict.fromkeys(sorted(only or ()), tables[0]) | {key: each for each in tables for key in each}
        for key, table in homes.items():
            # Filling a cached property is no change.
            is_cache = isinstance(getattr(owner.__class__, key, None), cached_property)
            if key not in MODULE_ATTRIBUTES and not is_cache and (only is None or key in only):
                self._watch(f"{name}.{key}", partial(table.get, key))
                self._add(f"{name}.{key}", table.get(key))
        for base in type(owner).__mro__:
            if id(base) not in self.visited:
                self.visited[id(base)] = base
                self._add_code(base, only)

    def _add_code(self, code: Any, methods: set[str] | None = None) -> None:
        """A user's class with its attributes, or a user's function with the variables that it names."""
        if not is_users_module(code.__module__ or ""):
            return
        if isinstance(code, type):
            for key, value in vars(code).items():
                if not key.startswith("__") and (methods is None or key in methods or not callable(value)):
                    self._add_variable(f"{code.__name__}.{key}", code, *_attribute(code, key))
            return
        scope = code.__globals__
        for key in sorted(_names_in(code.__code__) & scope.keys()):
            self._add_variable(key, scope, partial(scope.get, key), partial(scope.__setitem__, key))
        for key, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                self._add_variable(key, cell, *_attribute(cell, "cell_contents"))

    def _add_variable(self, name: str, scope: Any, read: Callable[[], Any], write: Callable) -> None:
        value = read()
        self._watch(name, read, write if isinstance(value, (*PLAIN_VALUES, Tensor)) else None, scope)
        if isinstance(value, FOLLOWED) or is_users_module(type(value).__module__):
            self._add(name, value)


def _attribute(holder: Any, key: str) -> tuple[Callable[[], Any], Callable]:
    return partial(getattr, holder, key, None), partial(setattr, holder, key)


def _is_plain_object(value: Any) -> bool:
    """Not a logger, a queue or a TensorDict, which change inside as they are used."""
    is_pythons = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    is_record = type(value).__name__.endswith("Namespace")
    return (
        hasattr(value, "__dict__") and (is_record or not is_pythons) and not isinstance(value, TensorDictBase)
    )


def _names_in(code: types.CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))


def _items(container: Any) -> tuple:
    return tuple(container.items() if isinstance(container, dict) else container)


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    comparable = (*PLAIN_VALUES, types.MethodType)
    return isinstance(first, comparable) and isinstance(second, comparable) and bool(first == second)
