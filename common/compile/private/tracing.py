"""The private parts of torch that a trace needs."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import Graph, Node
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves

# A rewritten product's last node has the two matrices in its `meta`, as "factors".
PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.bmm.default)
# In the `meta` of a rewritten tanh's nodes, so that a product's kernel can take them over.
PART_OF_TANH = "part_of_tanh"


class _OnlyFakes(FakeTensorMode):
    """The plain mode really runs arithmetic between a real tensor and a number, such as `steps += 1`."""

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self.lift_fns:
            args, kwargs = _map_tensors(self._fake, (args, kwargs))
        return super().dispatch(func, types, args, kwargs or {})

    def _fake(self, tensor: Tensor) -> Tensor:
        return tensor if self.is_our_fake(tensor) else self.from_tensor(tensor)


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """torch's `tree_map` would take a tenth of the whole trace."""
    if type(value) in (list, tuple):
        return type(value)([_map_tensors(function, item) for item in value])
    if type(value) is dict:
        return {name: _map_tensors(function, item) for name, item in value.items()}
    return function(value) if isinstance(value, Tensor) else value


class _Recorder(TorchDispatchMode):
    """Adds each operation to a graph. `make_fx` does so too, but much more slowly."""

    def __init__(
        self, graph: Graph, input_for: Callable[[Tensor], Node], rewrites: dict[Any, Callable]
    ) -> None:
        super().__init__()
        self.graph = graph
        self.input_for = input_for
        self.rewrites = rewrites
        self.rewriting = False
        # By a tensor's id. Its node keeps it alive, so no id is used again.
        self.nodes: dict[int, Node] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default or func.namespace == "profiler":
            return func(*args, **kwargs)
        if (result := self._rewritten(func, args, kwargs)) is not NotImplemented:
            if func in PRODUCTS:
                self.nodes[id(result)].meta["factors"] = self.nodes_of(args)
            return result
        if func is torch.ops.aten.lift_fresh.default:
            func = torch.ops.aten.lift_fresh_copy.default  # Or a write would change the constant for good.
        if torch.Tag.inplace_view in func.tags and (node := self.nodes.get(id(args[0]))):
            node.meta["val"] = args[0].detach()  # It keeps the shape that it has now.
        result = func(*args, **kwargs)
        if not isinstance(result, int | float):  # A number is a fact about shapes or constants.
            options, arguments = self.nodes_of((kwargs, args))
            self._note(result, self.graph.call_function(func, arguments, options))
        return result

    def _rewritten(self, func: Any, args: Any, kwargs: Any) -> Any:
        # A rewrite runs below autograd, which would have split `matmul` and its like into simpler operations.
        rewrite = self.rewrites.get(func, func.decompose if self.rewriting else None)
        if rewrite is None:
            return NotImplemented
        was_rewriting, self.rewriting = self.rewriting, True
        try:
            with self:
                return rewrite(*args, **kwargs)
        finally:
            self.rewriting = was_rewriting

    def nodes_of(self, value: Any) -> Any:
        return _map_tensors(lambda tensor: self.nodes.get(id(tensor)) or self.input_for(tensor), value)

    def _note(self, result: Any, node: Node) -> None:
        node.meta["val"] = result
        if isinstance(result, Tensor):
            self.nodes[id(result)] = node
            return
        for index, part in enumerate(result or ()):
            if isinstance(part, Tensor | list):  # A GPU's attention also returns sizes.
                self._note(part, self.graph.call_function(operator.getitem, (node, index)))


def record_operations(
    function: Callable[[], Any],
    graph: Graph,
    input_for: Callable[[Tensor], Node],
    rewrites: dict[Any, Callable],
    decomposed: list[Any],
) -> None:
    """Runs `function` on fake tensors, and adds its operations to `graph`. `input_for` gets the real ones."""
    # A distribution checks its arguments by reading their values in Python.
    unchecked = mock.patch.object(torch.distributions.Distribution, "_validate_args", False)
    one_thread = torch.autograd.set_multithreading_enabled(False)
    recorder = _Recorder(graph, input_for, {**get_decompositions(decomposed), **rewrites})
    with one_thread, _as_compiling(), unchecked, _OnlyFakes(allow_non_fake_inputs=True), recorder:
        results = tuple(tree_leaves(function()))
    graph.output(recorder.nodes_of(results))


@contextlib.contextmanager
def marking(key: str) -> Iterator[None]:
    """Each operation that is traced under this gets `key` in its node's `meta`."""
    mode = _get_current_dispatch_mode()
    nodes: Any = mode.graph.nodes if isinstance(mode, _Recorder) else []
    before = len(nodes)
    yield
    for node in itertools.islice(reversed(nodes), len(nodes) - before):
        node.meta[key] = True


def _as_compiling() -> contextlib.AbstractContextManager:
    """Makes `torch.compiler.is_compiling()` true, which our code and tensordict's ask."""
    if hasattr(torch.compiler, "_compile_session_context"):  # New in torch 2.13.
        return torch.compiler._compile_session_context()
    return mock.patch.object(torch.compiler, "_is_compiling_flag", True)


def outside_the_trace() -> contextlib.AbstractContextManager:
    """Tensors that are made under this are real, although a trace is under way."""
    return _disable_current_modes()


@functools.cache
def may_write(operation: Any) -> bool:
    """Whether an ATen operation may change one of its arguments."""
    # Batch norm changes its running statistics, but does not declare it.
    return operation._schema.is_mutable or "batch_norm" in operation.name()


class OperationWatcher(TorchDispatchMode):
    """Inside a trace, notes what a function uses and does, apart from computing on `arguments`."""

    def __init__(self, arguments: list[Tensor]) -> None:
        super().__init__()
        self.known = {id(tensor): tensor for tensor in arguments}
        # The real tensors that it uses, such as weights.
        self.stored_tensors: list[Tensor] = []
        self.uses_earlier_results = False
        self.writes_or_draws = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if may_write(func) or torch.Tag.nondeterministic_seeded in func.tags:
            self.writes_or_draws = True
        if func is not torch.ops.aten.lift_fresh.default:  # This makes a constant.
            _map_tensors(self._note_use, (args, kwargs))
        result = func(*args, **(kwargs or {}))
        _map_tensors(lambda tensor: self.known.setdefault(id(tensor), tensor), result)
        return result

    def _note_use(self, tensor: Tensor) -> None:
        if id(tensor) in self.known:
            return
        self.known[id(tensor)] = tensor
        if isinstance(tensor, FakeTensor):
            self.uses_earlier_results = True
        else:
            self.stored_tensors.append(tensor)
