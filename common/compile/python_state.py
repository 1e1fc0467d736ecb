"""Notices state that lives in Python. A graph replays only tensor operations, so it would freeze it."""

import contextlib
import copy
import functools
import random
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

PLAIN_VALUES = (int, float, str, np.generic, type(None))
LARGEST_CHECKED_ARRAY = 2**24  # bytes
USE_A_BUFFER = "Make it a tensor with register_buffer and change it in place, as with add_ or copy_"
# An update switches to train mode and back, and its graph is right to keep that mode.
IGNORED_ATTRIBUTES = ("training",)


class FrozenStateError(Exception):
    """A step does something in Python that its graph would not repeat."""


@contextlib.contextmanager
def refusing_python_state(agent: nn.Module) -> Iterator[None]:
    """Wraps a trace. Raises if the step changed Python state, and always puts that state back."""
    before = _Snapshot(agent)
    try:
        with register_optimizer_step_pre_hook(_refuse_optimizer), _RefuseHostReads():
            yield
        changed = before.first_difference(_Snapshot(agent))
    finally:
        before.restore()
    if changed is None:
        return
    if changed.endswith(".grad"):
        fix = "Use the optimisers of sotarl.common.nn.optim, or torch.autograd.grad"
    elif changed in before.generators:
        fix = "Draw with torch.rand or torch.randn"
    else:
        fix = USE_A_BUFFER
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


class _Snapshot:
    """The Python values that an agent holds at any depth, its gradients, and the global generators."""

    def __init__(self, agent: nn.Module) -> None:
        self.values: dict[str, Any] = {}
        self.generators: set[str] = set()
        self.restorers: list[Callable[[], Any]] = []
        self.visited: dict[int, Any] = {}
        self._add_generator("random", random.getstate(), random.setstate)
        self._add_generator("numpy.random", np.random.get_state(), np.random.set_state)
        self._add("self", agent)

    def restore(self) -> None:
        for restore in self.restorers:
            restore()

    def first_difference(self, later: "_Snapshot") -> str | None:
        for name in later.values | self.values:
            if not _same(self.values.get(name), later.values.get(name)):
                return name
        return None

    def _add(self, name: str, value: Any) -> None:
        if isinstance(value, (*PLAIN_VALUES, Tensor)):
            self.values[name] = value
        if isinstance(value, PLAIN_VALUES) or id(value) in self.visited:
            return
        self.visited[id(value)] = value
        if isinstance(value, Tensor):
            self._add_gradient(name, value)
        elif isinstance(value, np.ndarray):
            self._add_array(name, value)
        elif isinstance(value, np.random.Generator):
            set_state = functools.partial(setattr, value.bit_generator, "state")
            self._add_generator(name, value.bit_generator.state, set_state)
        elif isinstance(value, np.random.RandomState):
            self._add_generator(name, value.get_state(), value.set_state)
        elif isinstance(value, random.Random):
            self._add_generator(name, value.getstate(), value.setstate)
        elif isinstance(value, dict | list | deque | set | tuple):
            self._add_container(name, value)
        elif isinstance(value, nn.Module) or _is_plain_object(value):
            self._add_attributes(name, value)

    def _add_gradient(self, name: str, tensor: Tensor) -> None:
        if tensor.is_leaf and tensor.requires_grad:
            self.values[f"{name}.grad"] = tensor.grad
            self.restorers.append(functools.partial(setattr, tensor, "grad", tensor.grad))

    def _add_array(self, name: str, array: np.ndarray) -> None:
        if array.flags.writeable and array.nbytes <= LARGEST_CHECKED_ARRAY:
            self.values[name] = array.tobytes()
            self.restorers.append(functools.partial(np.copyto, array, array.copy()))

    def _add_generator(self, name: str, state: Any, set_state: Callable[[Any], None]) -> None:
        self.generators.add(name)
        with np.printoptions(threshold=10_000):  # NumPy's state is an array of 624 numbers.
            self.values[name] = repr(state)
        self.restorers.append(functools.partial(set_state, state))

    def _add_container(self, name: str, container: Any) -> None:
        if not isinstance(container, tuple):
            self.restorers.append(functools.partial(_refill, container, copy.copy(container)))
        items = container.items() if isinstance(container, dict) else enumerate(container)
        for key, item in items:
            self._add(f"{name}[{key!r}]", item)

    def _add_attributes(self, name: str, owner: Any) -> None:
        tables = [vars(owner)]
        if isinstance(owner, nn.Module):
            tables += [owner._modules, owner._parameters, owner._buffers]
        self.visited.update({id(table): table for table in tables})
        for table in tables:
            self.restorers.append(functools.partial(_refill, table, dict(table)))
            for key, value in table.items():
                is_cache = isinstance(getattr(type(owner), key, None), functools.cached_property)
                if not is_cache and key not in IGNORED_ATTRIBUTES:
                    self._add(f"{name}.{key}", value)


def _is_plain_object(value: Any) -> bool:
    is_code = isinstance(value, type | types.ModuleType | types.FunctionType)
    # A TensorDict fills caches of its own as it is read.
    return hasattr(value, "__dict__") and not is_code and not isinstance(value, TensorDictBase)


def _refill(container: Any, contents: Any) -> None:
    if _identities(container) == _identities(contents):
        return
    container.clear()
    if isinstance(container, list | deque):
        container.extend(contents)
    else:
        container.update(contents)


def _identities(container: Any) -> list[int]:
    items = [*container, *container.values()] if isinstance(container, dict) else container
    return [id(item) for item in items]


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    comparable = (*PLAIN_VALUES, bytes)
    return isinstance(first, comparable) and isinstance(second, comparable) and bool(first == second)


class AttributesRead:
    """The agent's own attributes that a trace read. The graph holds their values of that moment."""

    def __init__(self, agent: nn.Module) -> None:
        self.agent = agent
        self.entries: list[tuple[dict[str, Any], str, Any]] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        agent = self.agent
        names = set()
        get_attribute = type(agent).__getattribute__

        def note_and_get(module: nn.Module, name: str) -> Any:
            if module is agent:
                names.add(name)
            return get_attribute(module, name)

        with mock.patch.object(type(agent), "__getattribute__", note_and_get):
            yield
        for name in sorted(names.difference(IGNORED_ATTRIBUTES)):
            if isinstance(getattr(type(agent), name, None), PLAIN_VALUES):  # Not a method or a property.
                self._watch(name)

    def _watch(self, name: str) -> None:
        agent = self.agent
        tables: list[dict[str, Any]] = [agent._modules, agent._parameters, agent._buffers]
        table = next((table for table in tables if name in table), vars(agent))
        if isinstance(table.get(name), (*PLAIN_VALUES, Tensor, nn.Module)):
            self.entries.append((table, name, table.get(name)))

    def problem(self) -> str | None:
        """Says which of them has since been given a new value, if one has."""
        for table, name, value in self.entries:
            if table.get(name) is not value and self._differs(name, value):
                return f"'self.{name}' was given a new value, but a graph keeps the old one. {USE_A_BUFFER}"
        return None

    def _differs(self, name: str, value: Any) -> bool:
        if value is None:  # The trace read the class's default.
            value = getattr(type(self.agent), name, None)
        return not _same(getattr(self.agent, name, None), value)
