"""Cuts the traced graph of one time step into its forward part and its backward part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node

from sotarl.common.compile.trace import is_view

aten = torch.ops.aten
COPIES = (aten.clone.default, aten._to_copy.default)


class DeferredProduct(NamedTuple):
    """A weight's gradient, summed over time, is one product of all the steps' rows."""

    # One step's rows. The sum is `finish(left.mT @ right)`.
    left: Node
    right: Node
    finish: GraphModule


def defer_product(gradient: Node) -> DeferredProduct | None:
    """None unless `gradient` is a product of few rows, which writes far more numbers than it reads."""
    from sotarl.common.compile.private.tracing import PRODUCTS

    product: Any = gradient
    while "factors" not in product.meta and product.target not in PRODUCTS:
        if not is_view(product) and product.target not in COPIES:
            return None
        product = product.args[0]
    left, right = product.meta.get("factors", product.args)
    *_, inputs, outputs = product.meta["val"].shape
    if "val" not in left.meta or left.meta["val"].shape[-1] * (inputs + outputs) > inputs * outputs:
        return None
    graph = gradient.graph
    with graph.inserting_before(graph.output_node()):
        left = graph.call_function(aten.transpose.int, (left, -1, -2))
        layout: Any = {"memory_format": torch.contiguous_format}
        left, right = (graph.call_function(aten.clone.default, (rows,), layout) for rows in (left, right))
    return DeferredProduct(left, right, subgraph([product], [gradient]))


def results_worth_keeping(state: Node, grads: Sequence[Node], varying_inputs: list[Node]) -> list[Node]:
    """The results of the forward pass that the backward pass reads. Views are cheaper to make again."""
    graph = state.graph
    varying = set(varying_inputs)
    for node in graph.nodes:
        if varying.intersection(node.all_input_nodes):
            varying.add(node)
    forward = _ancestors([state], stops=set())
    computed = {node for node in forward & varying if node.op == "call_function" and not is_view(node)}
    read = _ancestors(grads, stops=computed) & computed
    return [node for node in graph.nodes if node in read and node is not state]


def subgraph(inputs: list[Node], outputs: Sequence[Node]) -> GraphModule:
    """The operations that lead from `inputs` to `outputs`."""
    graph = Graph()
    needed = _ancestors(outputs, stops=set(inputs))
    copies = {node: graph.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    for node in outputs[0].graph.nodes:
        if node in needed and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return GraphModule({}, graph)


def _ancestors(nodes: Sequence[Node], stops: set[Node]) -> set[Node]:
    found = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in found and node not in stops:
            waiting += node.all_input_nodes
        found.add(node)
    return found
