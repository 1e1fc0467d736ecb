"""Makes a traced graph's Python numbers inputs, so that a new value of one needs no compile.

Each use of a number gets a slot of its own, whatever its value. So a 0, a 1 or two equal numbers give the
same graph as any others. Only operations on values are changed: a size or an axis stays in the graph.
"""

import collections
from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.fx import Graph, Node

from sotarl.common.compile.private.tracing import outside_the_trace

aten = torch.ops.aten
# A node with this key in its `meta` keeps its numbers.
KEEPS_NUMBERS = "keeps_numbers"
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "lerp"}
BOUNDS = {"clamp", "clamp_min", "clamp_max"}
FILLS = {"fill", "masked_fill"}
# These make a tensor whose value is their last argument.
MAKERS = {"scalar_tensor", "full", "full_like", "new_full"}
ASSIGNMENTS = (aten.fill_.Tensor, aten.copy_.default, aten.index_put_.default)
TENSOR_OVERLOADS = {"pow": "Tensor_Tensor", "floor_divide": "default", "pow_": "Tensor"}


def lift_numbers(graph: Graph, inputs: list[Tensor]) -> list[Tensor]:
    """Changes `graph`, and returns the inputs that it now takes after these: one for each dtype."""
    slots = _Slots(graph, inputs)
    on_gpu = not all(tensor.is_cpu for tensor in inputs)
    for node in list(graph.nodes):
        if getattr(node.target, "namespace", None) != "aten" or KEEPS_NUMBERS in node.meta:
            continue
        if "out" in node.kwargs:
            continue
        if on_gpu and node.target is aten.lift_fresh_copy.default:
            _lift_from_assignment(node, slots)
        if on_gpu and getattr(node.meta["val"], "is_cpu", False):
            continue  # As an input, it would be copied to the GPU at each step, which a CUDA graph refuses.
        name = _name(node).removesuffix("_")
        if name in MAKERS:
            _lift_from_maker(node, slots)
        elif name in COMPARISONS | ARITHMETIC | BOUNDS | FILLS and any(map(_is_number, node.args)):
            _lift_from_operation(node, name, slots)
    return [
        torch.tensor(numbers, dtype=dtype, device=device)
        for (dtype, device), numbers in slots.numbers.items()
    ]


class _Slots:
    def __init__(self, graph: Graph, inputs: list[Tensor]) -> None:
        self.graph = graph
        self.inputs = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        self.numbers: dict[tuple, list[float]] = collections.defaultdict(list)
        self.placeholders: dict[tuple, Node] = {}

    def value_of(self, argument: Any) -> Any:
        """For a node, a tensor that has its dtype, shape and device."""
        if not isinstance(argument, Node):
            return argument
        return self.inputs[argument] if argument in self.inputs else argument.meta["val"]

    def add(self, number: float, dtype: torch.dtype, device: torch.device) -> Node:
        """A node that reads this number, as a tensor with no axes."""
        key = dtype, device
        if key not in self.placeholders:
            with self.graph.inserting_before(next(x for x in self.graph.nodes if x.op != "placeholder")):
                self.placeholders[key] = self.graph.placeholder(f"numbers_{len(self.placeholders)}")
        self.numbers[key].append(number)
        return self.graph.call_function(
            aten.select.int, (self.placeholders[key], 0, len(self.numbers[key]) - 1)
        )


def _lift_from_assignment(node: Node, slots: _Slots) -> None:
    """For `x[i] = 1.0` torch makes a tensor on the CPU. A CUDA graph refuses its copy to the GPU."""
    number = slots.value_of(node.args[0])
    for user in list(node.users):
        if user.target in ASSIGNMENTS and not number.ndim and not (x := slots.value_of(user)).is_cpu:
            with node.graph.inserting_before(user):
                on_device = slots.add(number.item(), number.dtype, x.device)
            user.args = user.args[0], *(on_device if each is node else each for each in user.args[1:])


def _lift_from_maker(node: Node, slots: _Slots) -> None:
    result = slots.value_of(node)
    maker: Any = node.target
    number: Any = node.args[-1]
    if not _is_number(number) or not _holds(result.dtype, number):
        return
    with node.graph.inserting_before(node):
        blank = node.graph.call_function(maker, (*node.args[:-1], 0), {**node.kwargs, "dtype": result.dtype})
        node.args = blank, slots.add(number, result.dtype, result.device)
    node.target, node.kwargs = aten.fill.Tensor, {}


def _lift_from_operation(node: Node, name: str, slots: _Slots) -> None:
    result = slots.value_of(node)
    dtype = slots.value_of(node.args[0]).dtype if name in FILLS else result.dtype
    if name in COMPARISONS:
        dtype = torch.result_type(*map(slots.value_of, node.args))
    if not all(_holds(dtype, x) for x in node.args if _is_number(x)) or _is_better_fixed(node, name, result):
        return
    graph = node.graph
    # Eager arithmetic on 16-bit floats is done in float32, and does not round the number to 16 bits.
    widens = dtype in (torch.bfloat16, torch.float16) and name in ARITHMETIC
    dtype = torch.float32 if widens else dtype

    def lifted(argument: Any) -> Any:
        if _is_number(argument):
            return slots.add(argument, dtype, result.device)
        return (
            graph.call_function(aten._to_copy.default, (argument,), {"dtype": dtype}) if widens else argument
        )

    with graph.inserting_before(node):
        arguments = tuple(map(lifted, node.args))
        if name == "rsub":
            name, arguments = "sub", arguments[::-1]
        in_place = _name(node).endswith("_")
        if not widens:
            node.target, node.args = _on_tensors(name + "_" * in_place, node), arguments
            return
        wide = graph.call_function(_on_tensors(name, node), arguments, node.kwargs)
    if in_place:
        node.target, node.args, node.kwargs = aten.copy_.default, (node.args[0], wide), {}
    else:
        node.target, node.args, node.kwargs = aten._to_copy.default, (wide,), {"dtype": result.dtype}


def _is_better_fixed(node: Node, name: str, result: Tensor) -> bool:
    if name == "pow" and _is_number(exponent := node.args[1]):
        return 2 * exponent % 1 == 0  # Squares and roots have far quicker code.
    if node.target is aten.div.Scalar:
        return type(node.args[1]) is int  # The gradient of a mean, which divides by a size.
    if name in ("add", "sub", "rsub") and len(node.args) > 2:
        return True  # An `alpha` that has no place in the form for tensors.
    # Sums of whole numbers are indices, from which Inductor plans its loops. A counter has one element.
    return name in ARITHMETIC and not result.is_floating_point() and result.numel() > 1


def _on_tensors(name: str, node: Node) -> Callable:
    overload = "Tensor_mode" if "rounding_mode" in node.kwargs else TENSOR_OVERLOADS.get(name, "Tensor")
    return getattr(getattr(aten, name), overload)


def _name(node: Node) -> str:
    return node.target.overloadpacket.__name__  # type: ignore[union-attr]


def _is_number(argument: Any) -> TypeGuard[float]:
    return type(argument) in (int, float)


def _holds(dtype: torch.dtype, number: float) -> bool:
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return dtype.is_floating_point
    return torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max


# Rewrites, for a trace, of operations that take numbers into those above.


def _with_alpha(operation: Callable) -> Callable:
    def rewrite(x: Tensor, other: Any, alpha: float | None = None) -> Tensor:
        if alpha is None:
            return NotImplemented
        if isinstance(other, Tensor) and other.dtype != x.dtype:
            other = other.to(torch.result_type(x, other))  # Or the product would round or overflow.
        return operation(x, other * alpha)

    return rewrite


def _normal(x: Tensor, *moments: float, **options: Any) -> Tensor:
    if not moments:
        return NotImplemented
    mean, std = (*moments, 1.0)[:2]
    return x.normal_(**options).mul_(std).add_(mean)


def _uniform(x: Tensor, *bounds: float, **options: Any) -> Tensor:
    if not bounds:
        return NotImplemented
    low, high = (*bounds, 1.0)[:2]
    return x.uniform_(**options).mul_(high - low).add_(low)


def _linspace(*arguments: Any, **options: Any) -> Tensor:
    with outside_the_trace():
        values = torch.linspace(*arguments, **options)
    return values.clone()


NUMBER_REWRITES: dict[Any, Callable] = {
    **{x.Tensor: _with_alpha(x.Tensor) for x in (aten.add, aten.add_, aten.sub, aten.sub_)},
    aten.normal_.default: _normal,
    aten.normal.float_float: lambda mean, std, size, **options: torch.randn(size, **options) * std + mean,
    aten.uniform_.default: _uniform,
    aten.linspace.default: _linspace,
}
# For these, torch has such rewrites.
DECOMPOSED = [
    *(aten.addcmul, aten.addcmul_, aten.addcdiv, aten.addcdiv_),
    *(aten.huber_loss, aten.huber_loss_backward, aten.smooth_l1_loss, aten.smooth_l1_loss_backward),
    *(aten.leaky_relu, aten.leaky_relu_backward, aten.hardtanh, aten.hardtanh_backward),
]
