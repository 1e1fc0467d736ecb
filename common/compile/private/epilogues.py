"""Moves work into our product kernels: a layer's bias and ReLU or tanh, and the gradients of those.

Inductor cannot fuse anything with a product, so it would make one more pass over memory for each. The casts
around a bf16 product move into its kernel too.
"""

import copy
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from sotarl.common.compile.private.products import multiplies_in_bf16, product_source
from sotarl.common.compile.private.tracing import PART_OF_TANH, PRODUCTS, may_write
from sotarl.common.compile.trace import is_view

aten = torch.ops.aten
LAST_STEPS = (aten.relu.default, aten.threshold_backward.default, aten.tanh_backward.default)
RESHAPES = (aten.view.default, aten._unsafe_view.default)
TURNS = (aten.t.default, aten.transpose.int, aten.permute.default, aten.detach.default)
MAY_ROUND = "may_round"  # In the `meta` of a float32 product that was one in bf16.
LEAST_SUMMED_SIDE = 32
# The plain forms. They run only where direct.py has no kernel for the layouts that Inductor chose.
EPILOGUES: dict[str, Any] = {
    "none": lambda sums, _: sums,
    "bias_relu": lambda sums, bias: (sums + bias).relu(),
    "relu_gradient": lambda sums, activations: sums.masked_fill(activations <= 0, 0),
    "bias_tanh": lambda sums, bias: (sums + bias).tanh(),
    "tanh_gradient": lambda sums, activations: sums * (1 - activations * activations),
}


def _product(
    left: Tensor, right: Tensor, extra: Tensor, epilogue: str, _: bool, *, out: Any = None
) -> Tensor:
    result = EPILOGUES[epilogue](left @ right, extra).contiguous()
    return result if out is None else out.copy_(result)


# Given an `out` form, Inductor allocates the result, and so reuses memory that is in the cache.
_library = torch.library.Library("sotarl", "FRAGMENT")
_ARGUMENTS = "Tensor left, Tensor right, Tensor extra, str epilogue, bool may_round"
_OUT_TAGS = [torch.Tag.out] if hasattr(torch.Tag, "out") else []  # An older torch never runs it.
_library.define(f"product({_ARGUMENTS}) -> Tensor", tags=[torch.Tag.flexible_layout])
_library.define(f"product.out({_ARGUMENTS}, *, Tensor(a!) out) -> Tensor(a!)", tags=_OUT_TAGS)
for _name in ("product", "product.out"):
    _library.impl(_name, _product, "CompositeExplicitAutograd")


def with_epilogues(module: GraphModule, inputs: list[Tensor]) -> GraphModule:
    graph = copy.deepcopy(module.graph)
    for node, tensor in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
        node.meta["val"] = tensor
    products = [node for node in graph.nodes if node.target in PRODUCTS]
    changes = [_take_casts(node) for node in products] if multiplies_in_bf16() else []
    changes += [_fuse(node) for node in products]
    changes += [_sum_as_product(node) for node in list(graph.nodes) if node.target is aten.sum.dim_IntList]
    return GraphModule({}, graph) if any(changes) else module


def _layout(node: Node) -> Tensor:
    value = node.meta["val"]
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _take_casts(product: Node) -> bool:
    """Makes a bf16 product read and give float32, if it stands between casts from and to that."""
    result: Any = next(iter(product.users), None)
    if len(product.users) != 1 or not _is_cast(result, torch.bfloat16, torch.float32):
        return False
    paths = [_path_from_cast(cast(Node, operand), product) for operand in product.args]
    if not all(paths):
        return False
    operands = []
    for first, *turns in paths:
        operand: Any = first.args[0]
        for turn in turns:
            value = cast(Any, turn.target)(_layout(operand), *turn.args[1:])
            with product.graph.inserting_before(product):
                operand = product.graph.call_function(cast(Any, turn.target), (operand, *turn.args[1:]))
            operand.meta["val"] = value
        operands.append(operand)
    left, right = map(_layout, operands)
    if not product_source(left, right, _layout(result), may_round=True):
        return False
    product.args = tuple(operands)
    product.meta |= {"val": result.meta["val"], MAY_ROUND: True}
    result.replace_all_uses_with(product)
    product.graph.erase_node(result)
    return True


def _is_cast(node: Any, source: torch.dtype, result: torch.dtype) -> bool:
    if node.target is not aten._to_copy.default or not all("val" in x.meta for x in (node, node.args[0])):
        return False
    before, after = node.args[0].meta["val"], node.meta["val"]
    return (before.dtype, after.dtype) == (source, result)


def _path_from_cast(operand: Node, product: Node) -> list[Node]:
    """A cast to bf16, and the transposes after it. Empty if there is none, or either side may change."""
    path = [operand]
    while path[0].target in TURNS:
        path.insert(0, cast(Node, path[0].args[0]))
    if not _is_cast(node := path[0], torch.float32, torch.bfloat16):
        return []
    sides = {_memory(node.args[0]), node}
    while (node := node.next) is not product:
        if _writes(node) and sides.intersection(map(_memory, node.all_input_nodes)):
            return []
    return path


def _memory(node: Any) -> Any:
    """The same for a tensor, its views, and the results of changing it in place."""
    while is_view(node) or _writes(node):
        node = node.kwargs.get("out", node.args[0])
    return node.meta["val"].untyped_storage().data_ptr() if node.op == "placeholder" else node


def _writes(node: Node) -> bool:
    return hasattr(node.target, "_schema") and may_write(node.target)


def _fuse(product: Node) -> bool:
    chain = _chain_from(product)
    may_round = MAY_ROUND in product.meta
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
        # Inductor would make a sum of a batch of single rows.
        case _ if may_round or (product.target is aten.bmm.default and product.meta["val"].shape[1] == 1):
            chain, extra, epilogue = [product], product.args[0], "none"
        case _:
            return False
    left, right = cast(tuple[Node, Node], product.args)
    if not all("val" in node.meta for node in (left, right, extra)):
        return False
    if not product_source(
        _layout(left), _layout(right), _layout(product), _layout(extra), epilogue, may_round
    ):
        return False
    *replaced, last = chain
    last.target, last.args = torch.ops.sotarl.product.default, (left, right, extra, epilogue, may_round)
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
        elif _writes(node):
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
    node.target, node.args = torch.ops.sotarl.product.default, (left, source, left, "none", False)
    return True
