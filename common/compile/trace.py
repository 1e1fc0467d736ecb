"""Records a step of training, backward pass and optimiser included, as one graph of ATen operations."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map_only

# A step takes no arguments: it reads and writes tensors that stay at one address.
Step = Callable[[], Tensor]
Traced = tuple[GraphModule, list[Tensor]]


class _OnlyFakes(FakeTensorMode):
    """The plain mode really runs arithmetic between a real tensor and a number, such as `steps += 1`."""

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self.lift_fns:
            args, kwargs = tree_map_only(Tensor, self._fake, (args, kwargs or {}))
        return super().dispatch(func, types, args, kwargs or {})

    def _fake(self, tensor: Tensor) -> Tensor:
        return tensor if self.is_our_fake(tensor) else self.from_tensor(tensor)


def trace(step: Callable[[], Any], rewrites: dict[Any, Callable] | None = None) -> Traced:
    """The graph of `step`, and the tensors it closes over, which become the graph's inputs.

    Fake tensors stand in for the real ones, so nothing is computed, changed or drawn at random.
    """
    with torch.compiler._compile_session_context(), _OnlyFakes(allow_non_fake_inputs=True):
        module = make_fx(lambda: tuple(tree_leaves(step())), rewrites, tracing_mode="fake")()
    graph = module.graph
    first = next(iter(graph.nodes))
    reads = graph.find_nodes(op="get_attr")
    inputs: dict[tuple, tuple[Tensor, torch.fx.Node]] = {}
    for node in reads:
        tensor = operator.attrgetter(node.target)(module)
        # `parameter.detach()` and the parameter itself must be one input, or a write to one is lost.
        key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in inputs:
            with graph.inserting_before(first):
                inputs[key] = tensor.detach(), graph.placeholder(f"input_{len(inputs)}")
        node.replace_all_uses_with(inputs[key][1])
    for node in reads:
        graph.erase_node(node)
    return GraphModule({}, graph), [tensor for tensor, _ in inputs.values()]
