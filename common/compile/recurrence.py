"""`unroll`: a differentiable loop over time whose step is compiled once, however long the sequence is.

In an update's graph the loop is two opaque operations, forward and backward. Each calls a small
compiled graph of one step, and the forward one keeps what the backward one needs.
"""

import contextlib
import itertools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from sotarl.common.compile.trace import Traced

_recording: list[list["Recurrence"]] = []
_by_number: "weakref.WeakValueDictionary[int, Recurrence]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def unroll(
    step: Callable[..., Tensor], state: Tensor, inputs: Sequence[Tensor], trained: Sequence[nn.Module]
) -> Tensor:
    """The states [T, ...] that `state = step(state, *(x[t] for x in inputs))` passes through.

    `step` draws no noise and changes nothing. Of the weights that it uses, `trained` holds all that the
    update changes, and no others. The first state takes no gradient.
    """
    if not _recording:
        states = [state.detach()]
        for now in zip(*inputs, strict=True):
            states.append(step(states[-1], *now))
        return torch.stack(states[1:])
    weights = [weight for module in trained for weight in module.parameters()]
    recurrence = Recurrence(step, state, inputs, weights)
    _recording[-1].append(recurrence)
    return _Unroll.apply(recurrence, state.detach(), *inputs, *weights)


@contextlib.contextmanager
def recording() -> Iterator[list["Recurrence"]]:
    """Gathers the loops of a step that is being traced. Each must then be compiled, and kept alive."""
    _recording.append([])
    try:
        yield _recording[-1]
    finally:
        _recording.pop()


class Recurrence:
    def __init__(
        self, step: Callable[..., Tensor], state: Tensor, inputs: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> None:
        self.step = step
        self.weights = weights
        self.tape = list[Sequence[Tensor]]()
        forms = [(state.shape, state.dtype, True), *((x.shape[1:], x.dtype, x.requires_grad) for x in inputs)]
        number = next(_numbers)
        _by_number[number] = self
        with _disable_current_modes():  # These are real tensors, though a trace is under way.
            # A tensor, so that the number is no part of the graph and of its key in the cache.
            self.number = torch.tensor(number)
            self.example = [
                torch.zeros(shape, dtype=dtype, device=state.device, requires_grad=learns)
                for shape, dtype, learns in forms
            ]

    def compile(self, trace: Callable[..., Traced], compile_graph: Callable[..., Any]) -> None:
        example = self.example
        gradient = torch.zeros_like(self.example[0])
        totals = [torch.zeros_like(weight) for weight in self.weights]
        learning = [x for x in example if x.requires_grad]

        def both_ways() -> list[Tensor]:
            state = self.step(*example)
            grads = torch.autograd.grad(state, [*learning, *self.weights], gradient)
            sums = map(torch.add, totals, grads[len(learning) :])
            return [x.contiguous() for x in (state, *grads[: len(learning)], *sums)]

        graph, tensors = trace(both_ways)
        given = {x.data_ptr(): index for index, x in enumerate([*example, gradient, *totals])}
        sources = dict(zip(graph.graph.find_nodes(op="placeholder"), tensors, strict=True))
        places = {given[x.data_ptr()]: node for node, x in sources.items() if x.data_ptr() in given}
        varying = [places[index] for index in range(len(given))]
        fixed = {node: x for node, x in sources.items() if node not in varying}
        self.fixed = list(fixed.values())
        outputs: Any = graph.graph.output_node().args[0]
        state, *grads = outputs
        now = varying[: len(example)]
        later = varying[len(example) :]
        kept = _worth_keeping(graph.graph, state, grads, now)
        first = [*(x.detach() for x in example), *self.fixed]
        self.forward_step = compile_graph(_subgraph([*now, *fixed], [state, *kept]), first)
        with torch.no_grad():
            second = [*first, *self.forward_step(*first), gradient, *totals]
        self.backward_step = compile_graph(_subgraph([*now, *fixed, state, *kept, *later], grads), second)

    def forward(self, state: Tensor, inputs: list[Tensor]) -> Tensor:
        self.tape = []
        states = []
        for now in zip(*inputs, strict=True):
            given = [state, *now, *self.fixed]
            outputs = self.forward_step(*given)
            self.tape.append([*given, *outputs])
            states.append(state := outputs[0])
        return torch.stack(states)

    def backward(self, gradients: Tensor) -> list[Tensor]:
        """The gradients of the inputs that take one, then of the weights."""
        count = sum(x.requires_grad for x in self.example[1:])
        by_step = []
        totals = [torch.zeros_like(weight) for weight in self.weights]
        carried = gradients.new_zeros(())
        for gradient in reversed(gradients.unbind()):
            carried, *rest = self.backward_step(*self.tape.pop(), gradient + carried, *totals)
            by_step.append(rest[:count])
            totals = rest[count:]
        return [*map(torch.stack, zip(*reversed(by_step), strict=True)), *totals]


def _worth_keeping(graph: Graph, state: Node, grads: Sequence[Node], now: list[Node]) -> list[Node]:
    """The results of the forward pass that the backward pass reads. Views are cheaper to make again."""
    forward = _ancestors([state], set())
    varies = set(now)
    for node in graph.nodes:
        if varies.intersection(node.all_input_nodes):
            varies.add(node)
    stored = {node for node in forward & varies if node.op == "call_function" and not _is_view(node)}
    read = _ancestors(grads, stored) & stored
    return [node for node in graph.nodes if node in read and node is not state]


def _is_view(node: Node) -> bool:
    views = operator.getitem, torch.ops.aten._unsafe_view.default
    return node.target in views or getattr(node.target, "is_view", False)


def _ancestors(nodes: Sequence[Node], stops: set[Node]) -> set[Node]:
    found = set()
    waiting = list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [] if node in stops else node.all_input_nodes
    return found


def _subgraph(inputs: list[Node], outputs: Sequence[Node]) -> GraphModule:
    graph = Graph()
    needed = _ancestors(outputs, set(inputs))
    copies = {node: graph.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    for node in outputs[0].graph.nodes:
        if node in needed and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return GraphModule({}, graph)


@torch.library.custom_op("sotarl::unroll", mutates_args=())
def _forward(number: Tensor, state: Tensor, inputs: list[Tensor], weights: list[Tensor]) -> Tensor:
    # Copies, as the graph reuses its arguments' memory before the backward pass reads them.
    state, *inputs = (x.clone(memory_format=torch.contiguous_format) for x in (state, *inputs))
    return _by_number[int(number)].forward(state, inputs)


@torch.library.custom_op("sotarl::unroll_backward", mutates_args=())
def _backward(number: Tensor, states: Tensor, gradients: Tensor, sources: list[Tensor]) -> list[Tensor]:
    """`states` and the weights in `sources` are arguments so that the graph keeps its order around this."""
    return _by_number[int(number)].backward(gradients.contiguous())


_forward.register_fake(lambda number, state, inputs, weights: state.new_empty(len(inputs[0]), *state.shape))
_backward.register_fake(lambda number, states, gradients, sources: [x.new_empty(x.shape) for x in sources])


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recurrence: Recurrence, state: Tensor, *sources: Tensor) -> Tensor:
        count = len(recurrence.example) - 1
        states = _forward(recurrence.number, state, list(sources[:count]), list(sources[count:]))
        ctx.number = recurrence.number
        ctx.save_for_backward(states, *itertools.compress(sources, ctx.needs_input_grad[2:]))
        return states

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> Any:
        states, *sources = ctx.saved_tensors
        grads = iter(_backward(ctx.number, states, gradients, sources))
        return tuple(next(grads) if needed else None for needed in ctx.needs_input_grad)
