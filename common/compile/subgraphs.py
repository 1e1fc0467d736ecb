"""Cuts the traced graph of one time step into its forward part and its backward part."""

from collections.abc import Sequence

from torch.fx import Graph, GraphModule, Node

from sotarl.common.compile.trace import is_view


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
