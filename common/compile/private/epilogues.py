"""Moves work into our product kernels: a layer's bias and ReLU or tanh, and the gradients of those.

Inductor cannot fuse anything with a product, so it would make one more pass over memory for each.
"""

import copy
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from sotarl.common.compile.private.products import product_source
from sotarl.common.compile.private.tracing import PART_OF_TANH, PRODUCTS, may_write

aten = torch.ops.aten
LAST_STEPS = (aten.relu.default, aten.threshold_backward.default, aten.tanh_backward.default)
RESHAPES = (aten.view.default, aten._unsafe_view.default)
LEAST_SUMMED_SIDE = 32
# The plain forms. They run only where direct.py has no kernel for the layouts that Inductor chose.
EPILOGUES: dict[str, Any] = {
    "none": lambda sums, _: sums,
    "bias_relu": lambda sums, bias: (sums + bias).relu(),
    "relu_gradient": lambda sums, activations: sums.masked_fill(activations <= 0, 0),
    "bias_tanh": lambda sums, bias: (sums + bias).tanh(),
    "tanh_gradient": lambda sums, activations: sums * (1 - activations * activations),
}


def _product(left: Tensor, right: Tensor, extra: Tensor, epilogue: str, *, out: Any = None) -> Tensor:
    result = EPILOGUES[epilogue](left @ right, extra).contiguous()
    return result if out is None else out.copy_(result)


# Given an `out` form, Inductor allocates the result, and so reuses memory that is in the cache.
_library = torch.library.Library("sotarl", "FRAGMENT")
_ARGUMENTS = "Tensor left, Tensor right, Tensor extra, str epilogue"
_OUT_TAGS = [torch.Tag.out] if hasattr(torch.Tag, "out") else []  # An older torch never runs it.
_library.define(f"product({_ARGUMENTS}) -> Tensor", tags=[torch.Tag.flexible_layout])
_library.define(f"product.out({_ARGUMENTS}, *, Tensor(a!) out) -> Tensor(a!)", tags=_OUT_TAGS)
for _name in ("product", "product.out"):
    _library.impl(_name, _product, "CompositeExplicitAutograd")


def with_epilogues(module: GraphModule, inputs: list[Tensor]) -> GraphModule:
    graph = copy.deepcopy(module.graph)
    for node, tensor in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
        node.meta["val"] = tensor
    changes = [_fuse(node) for node in list(graph.nodes) if node.target in PRODUCTS]
    changes += [_sum_as_product(node) for node in list(graph.nodes) if node.target is aten.sum.dim_IntList]
    return GraphModule({}, graph) if any(changes) else module


def _layout(node: Node) -> Tensor:
    value = node.meta["val"]
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _fuse(product: Node) -> bool:
    chain = _chain_from(product)
    extra: Any
    steps = [node for node in chain[1:] if node.target not in RESHAPES and PART_OF_TANH not in node.meta]
    match [(node.target, *node.args[1:], *node.kwargs) for node in steps]:
        case [(aten.add.Tensor, Node() as extra)] if extra not in chain and PART_OF_TANH in chain[-1].meta:
            epilogue = "bias_tanh"
        case _ if PART_OF_TANH in chain[-1].meta:
            return False
        case [(aten.tanh_backward.default, extra)] if extra not in chain:
            epilogue = "tanh_gradient"
        case [(aten.add.Tensor, Node() as extra), (aten.relu.default,)] if extra not in chain:
            epilogue = "bias_relu"
        case [(aten.threshold_backward.default, extra, 0)] if extra not in chain:
            epilogue = "relu_gradient"
        case _ if product.target is aten.bmm.default and product.meta["val"].shape[1] == 1:
            chain, extra, epilogue = [product], product.args[0], "none"  # Inductor would make it a sum.
        case _:
            return False
    left, right = cast(tuple[Node, Node], product.args)
    if not all("val" in node.meta for node in (left, right, extra)):
        return False
    if not product_source(_layout(left), _layout(right), _layout(product), _layout(extra), epilogue):
        return False
    *replaced, last = chain
    last.target, last.args = torch.ops.sotarl.product.default, (left, right, extra, epilogue)
    for node in reversed(replaced):
        node.graph.erase_node(node)
    last.meta.pop(PART_OF_TANH, None)  # Or a product that gives its `extra` would take it for a tanh.
    return True


def _chain_from(product: Node) -> list[Node]:
    """A product, and the steps that alone use it. Nothing among them writes, so it may move to the last."""
    chain = [product]
    result = product.meta["val"]
    node = product.next
    while len(chain[-1].users) == 1 and chain[-1].target not in LAST_STEPS:
        if node in chain[-1].users and PART_OF_TANH in node.meta:
            while PART_OF_TANH in node.meta:
                chain.append(node)
                node = node.next
            break
        if node in chain[-1].users:
            if node.target not in (*RESHAPES, aten.add.Tensor, *LAST_STEPS) or node.args[0] is not chain[-1]:
                break
            # A gradient is laid out as its activations are, and later views count on that.
            value = node.meta["val"]
            if (value.shape, value.dtype) != (result.shape, result.dtype) or not value.is_contiguous():
                break
            chain.append(node)
        elif hasattr(node.target, "_schema") and may_write(node.target):
            break
        node = node.next
    return chain


def _sum_as_product(node: Node) -> bool:
    """Inductor sums over a batch one vector of columns at a time, and waits for each addition."""
    source: Any = node.args[0]
    if node.kwargs or len(source.users) == 1 or "val" not in source.meta:
        return False  # With no other use, the terms may never need to be stored.
    terms, out = _layout(source), _layout(node)
    if terms.dim() not in (2, 3) or out.shape != (*terms.shape[:-2], 1, terms.shape[-1]):
        return False
    ones = terms.new_empty(*terms.shape[:-2], 1, terms.shape[-2])
    is_large = min(terms.shape[-2:]) >= LEAST_SUMMED_SIDE
    if not is_large or not terms.is_contiguous() or not product_source(ones, terms, out):
        return False
    with node.graph.inserting_before(node):
        left = node.graph.call_function(aten.new_ones.default, (source, [*ones.shape]))
    node.target, node.args = torch.ops.sotarl.product.default, (left, source, left, "none")
    return True
