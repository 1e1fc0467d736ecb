"""Records a step of training, backward pass and optimiser included, as one graph of ATen operations."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

# A step takes no arguments: it reads and writes tensors that stay at one address.
StepFunction = Callable[[], Tensor]


class Trace(NamedTuple):
    graph: GraphModule
    inputs: list[Tensor]  # The tensors that the step closes over, in the order that the graph takes them.


def trace(
    step: Callable[[], Any], rewrites: dict[Any, Callable] | None = None, first_inputs: Sequence[Tensor] = ()
) -> Trace:
    """Fake tensors stand in for the real ones, so nothing is computed, changed or drawn at random.

    The graph's inputs start with `first_inputs`, whether or not the step uses them. They end with the
    step's Python numbers.
    """
    from sotarl.common.compile.numbers import DECOMPOSED, NUMBER_REWRITES, lift_numbers
    from sotarl.common.compile.private.tracing import may_write, record_operations

    graph = Graph()
    tensors: list[Tensor] = []
    placeholders: dict[tuple, Node] = {}

    def add_input(tensor: Tensor) -> None:
        placeholders[memory_of(tensor)] = graph.placeholder(f"input_{len(tensors)}")
        tensors.append(tensor)

    def input_for(tensor: Tensor) -> Node:
        if memory_of(tensor) not in placeholders:
            add_input(tensor)
        return placeholders[memory_of(tensor)]

    for tensor in first_inputs:
        add_input(tensor)
    record_operations(step, graph, input_for, NUMBER_REWRITES | (rewrites or {}), DECOMPOSED)
    inputs = [tensor.detach() for tensor in tensors]
    for node in reversed(graph.find_nodes(op="placeholder")):
        if node is not (first := next(iter(graph.nodes))):
            first.prepend(node)  # The inputs come first.
    inputs += lift_numbers(graph, inputs)
    for node in list(graph.nodes):
        draws = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if draws and not may_write(node.target):
            _keep_layouts_for(node)
    return Trace(GraphModule({}, graph), inputs)


def _keep_layouts_for(draw: Node) -> None:
    """`randn_like` and dropout fill memory in their input's order, which Inductor would be free to change."""
    for source in draw.all_input_nodes:
        value = source.meta.get("val")
        if isinstance(value, Tensor) and value.ndim > 1:
            strides = torch.empty_strided(value.shape, value.stride(), device="meta").clone().stride()
            with draw.graph.inserting_before(draw):
                # Inductor would drop a `clone`, and in torch 2.11 `as_strided` then loses a slice's offset.
                copy = draw.graph.call_function(torch.ops.aten.mul.Tensor, (source, True))
                kept = draw.graph.call_function(
                    torch.ops.aten.as_strided.default, (copy, [*value.shape], strides)
                )
            draw.replace_input_with(source, kept)


def memory_of(tensor: Tensor) -> tuple:
    """`parameter.detach()` and the parameter itself must be one input, or a write to one is lost."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def written_inputs(traced: Trace) -> list[Tensor]:
    """The inputs that the graph may change."""
    inputs = zip(traced.graph.graph.find_nodes(op="placeholder"), traced.inputs, strict=True)
    return [tensor for node, tensor in inputs if not node.name.startswith("numbers") and _is_written(node)]


def _is_written(node: Node) -> bool:
    from sotarl.common.compile.private.tracing import may_write

    users = [user for user in node.users if user.op == "call_function"]
    return any(_is_written(user) if is_view(user) else may_write(user.target) for user in users)


def is_view(node: Node) -> bool:
    other_views = (operator.getitem, torch.ops.aten._unsafe_view.default)
    return node.target in other_views or getattr(node.target, "is_view", False)
