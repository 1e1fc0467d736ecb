"""`unroll`: a differentiable loop over time whose step is compiled once, however long the sequence is.

In an update's graph the loop is two opaque operations, forward and backward. Each calls a small
compiled graph of one step, and the forward one keeps what the backward one needs.
"""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from sotarl.common.compile.subgraphs import defer_product, results_worth_keeping, subgraph
from sotarl.common.compile.trace import Trace


class _Recording(NamedTuple):
    agent: nn.Module
    loops: list["TimeLoop"]


_recording: ContextVar[_Recording | None] = ContextVar("recording", default=None)
_loops_by_number: "weakref.WeakValueDictionary[int, TimeLoop]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def unroll(step: Callable[..., Tensor], state: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """The states [T, ...] that `state = step(state, *(x[t] for x in inputs))` passes through.

    Under `torch.no_grad`, no backward graph is made. The first state takes no gradient.

    A step that draws noise, changes a tensor in place, or uses a result that is not among `inputs` is
    compiled once for each time step. That gives the same numbers, but takes longer to compile.
    """
    state = state.detach()
    recording = _recording.get()
    if recording is None:
        return torch.stack(_python_loop(step, state, inputs))
    from sotarl.common.compile.private.tracing import OperationWatcher

    first_inputs = [sequence[0] for sequence in inputs]
    with OperationWatcher([state, *first_inputs]) as watcher:
        first_state = step(state, *first_inputs)
    if watcher.writes_or_draws or watcher.uses_earlier_results:
        later_inputs = [sequence[1:] for sequence in inputs]
        return torch.stack([first_state, *_python_loop(step, first_state, later_inputs)])
    loop = TimeLoop(step, state, inputs, watcher.stored_tensors, recording.agent)
    recording.loops.append(loop)
    return _Unroll.apply(loop, state, *inputs, *loop.weights)


def _python_loop(step: Callable[..., Tensor], state: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    states = []
    for inputs_now in zip(*inputs, strict=True):
        state = step(state, *inputs_now)
        states.append(state)
    return states


@contextlib.contextmanager
def recording_loops(agent: nn.Module) -> Iterator[list["TimeLoop"]]:
    """Gathers the loops of a step that is being traced. Each must then be compiled, and kept alive."""
    loops: list[TimeLoop] = []
    token = _recording.set(_Recording(agent, loops))
    try:
        yield loops
    finally:
        _recording.reset(token)


class TimeLoop:
    """One call of `unroll`. Its sources are its input sequences, and then its weights."""

    def __init__(
        self,
        step: Callable[..., Tensor],
        state: Tensor,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        agent: nn.Module,
    ) -> None:
        from sotarl.common.compile.private.tracing import outside_the_trace

        self.step = step
        self.length = len(inputs[0])
        # Every stored tensor that the step uses, trained or not.
        self.weights = weights
        self.modes = {module: module.training for module in agent.modules()}
        self.has_backward = torch.is_grad_enabled()
        # For each time step, the arguments and the results of the forward graph.
        self.tape: list[Sequence[Tensor]] = []
        number = next(_numbers)
        _loops_by_number[number] = self
        with outside_the_trace():
            # A tensor, so that the number is no part of the graph and of its key in the cache.
            self.number = torch.tensor(number)
            self.example_state = torch.zeros(state.shape, dtype=state.dtype, device=state.device)
            self.example_inputs = [torch.zeros(x.shape[1:], dtype=x.dtype, device=x.device) for x in inputs]

    def trace(self, update: Trace, trace: Callable[..., Trace]) -> None:
        """Traces one step, with only the gradients that `update` goes on to use."""
        if not self.has_backward:
            self._trace_forward(trace)
            return
        wanted = self._sources_with_a_used_gradient(update)
        input_count = len(self.example_inputs)
        self.wanted_inputs = [index for index in wanted if index < input_count]
        self.wanted_weights = [index for index in wanted if index >= input_count]
        state = self.example_state.requires_grad_()
        sources = [*self.example_inputs, *self.weights]
        inputs = [sources[index].requires_grad_() for index in self.wanted_inputs]
        weights = [sources[index] for index in self.wanted_weights]
        state_gradient = torch.zeros_like(state)
        totals = [weight.new_zeros(weight.shape) for weight in weights]  # Contiguous, as later totals are.

        def forward_and_backward() -> list[Tensor]:
            next_state = self.step(state, *self.example_inputs)
            grads = torch.autograd.grad(
                next_state, [state, *inputs, *weights], state_gradient, materialize_grads=True
            )
            weight_grads = grads[1 + len(inputs) :]
            new_totals = [total + grad for total, grad in zip(totals, weight_grads, strict=True)]
            results = [next_state, *grads[: 1 + len(inputs)], *new_totals]
            return [*(result.contiguous() for result in results), *weight_grads]

        with _in_modes(self.modes):
            graph, tensors = trace(forward_and_backward, [state, *sources, state_gradient, *totals])
        self._split(graph, tensors)

    def _trace_forward(self, trace: Callable[..., Trace]) -> None:
        arguments = [self.example_state, *self.example_inputs]
        with _in_modes(self.modes), torch.no_grad():
            self.forward_trace = trace(
                lambda: self.step(*arguments).contiguous(), [*arguments, *self.weights]
            )
        self.constants = self.forward_trace.inputs[len(arguments) + len(self.weights) :]

    def _split(self, graph: GraphModule, tensors: list[Tensor]) -> None:
        """Cuts the step's graph into a forward graph and a backward graph."""
        placeholders = graph.graph.find_nodes(op="placeholder")
        varying_end = 1 + len(self.example_inputs)
        sources_end = varying_end + len(self.weights)
        gradients_end = sources_end + 1 + len(self.wanted_weights)
        arguments = placeholders[:sources_end] + placeholders[gradients_end:]
        gradients = placeholders[sources_end:gradients_end]
        outputs: Any = graph.graph.output_node().args[0]
        count = len(self.wanted_weights)
        totals_start = 2 + len(self.wanted_inputs)
        state, *grads = outputs[:totals_start]
        totals = outputs[totals_start : totals_start + count]
        weight_grads = outputs[totals_start + count :]
        self.deferred = {
            index: product for index, grad in enumerate(weight_grads) if (product := defer_product(grad))
        }
        self.summed = [index for index in range(count) if index not in self.deferred]
        grads += [rows for product in self.deferred.values() for rows in (product.left, product.right)]
        grads += [totals[index] for index in self.summed]
        gradients = [gradients[0], *(gradients[1 + index] for index in self.summed)]
        kept = results_worth_keeping(state, grads, placeholders[:varying_end])
        self.constants = tensors[gradients_end:]
        self.forward_trace = Trace(
            subgraph(arguments, [state, *kept]), tensors[:sources_end] + self.constants
        )
        self.backward_graph = subgraph([*arguments, state, *kept, *gradients], grads)
        self.example_gradients = [tensors[placeholders.index(node)] for node in gradients]

    def _sources_with_a_used_gradient(self, update: Trace) -> list[int]:
        """Imagination, say, runs through the world model's weights, but trains only the actor's."""
        graph = update.graph.graph
        tensors = dict(zip(graph.find_nodes(op="placeholder"), update.inputs, strict=True))
        used: set[int] = set()
        for node in graph.find_nodes(op="call_function", target=torch.ops.sotarl.unroll_backward.default):
            if torch.equal(tensors[node.args[0]], self.number):
                # Each user picks one gradient out of the operation's list.
                used.update(pick.args[1] for pick in node.users if pick.users)
        return sorted(used)

    def compile(self, compile_graph: Callable[[GraphModule, list[Tensor]], Any]) -> None:
        graph, arguments = self.forward_trace
        make_step = compile_graph(graph, arguments)
        self.forward_steps = [make_step() for _ in range(self.length)]
        if not self.has_backward:
            return
        with torch.no_grad():
            results = self.forward_steps[0](*arguments)
        backward_arguments = [*arguments, *results, *self.example_gradients]
        make_step = compile_graph(self.backward_graph, backward_arguments)
        self.backward_steps = [make_step() for _ in range(self.length)]

    def forward(self, state: Tensor, sources: list[Tensor]) -> Tensor:
        # Copies, as the update's graph reuses its arguments' memory before the backward pass reads them.
        state = state.clone(memory_format=torch.contiguous_format)
        inputs = [x.clone(memory_format=torch.contiguous_format) for x in sources[: len(self.example_inputs)]]
        weights = self._weights_among(sources)
        self.tape = []
        states = []
        for step, *inputs_now in zip(self.forward_steps, *inputs, strict=True):
            results = step(state, *inputs_now, *weights)
            if self.has_backward:
                self.tape.append([state, *inputs_now, *results])
            state = results[0]
            states.append(state)
        return torch.stack(states)

    def backward(self, gradients: Tensor, sources: list[Tensor]) -> list[Tensor]:
        """A gradient for each source. One that the update does not use is left uninitialised."""
        weights = self._weights_among(sources)
        varying_end = 1 + len(self.example_inputs)
        input_count = len(self.wanted_inputs)
        per_step = input_count + 2 * len(self.deferred)
        by_time: list[list[Tensor]] = []
        totals = [torch.zeros_like(total) for total in self.example_gradients[1:]]
        carried = gradients.new_zeros(())
        for step, gradient in zip(self.backward_steps, gradients.contiguous().unbind()[::-1], strict=True):
            taped = self.tape.pop()
            arguments = [*taped[:varying_end], *weights, *taped[varying_end:], gradient + carried, *totals]
            carried, *grads = step(*arguments)
            by_time.insert(0, grads[:per_step])
            totals = grads[per_step:]
        columns = list(zip(*by_time, strict=True))
        found = dict(zip(self.wanted_inputs, map(torch.stack, columns[:input_count]), strict=True))
        found |= {self.wanted_weights[index]: total for index, total in zip(self.summed, totals, strict=True)}
        rows = (torch.cat(column, -2) for column in columns[input_count:])
        for index, product in self.deferred.items():
            found[self.wanted_weights[index]] = product.finish(next(rows).mT @ next(rows))[0].contiguous()
        return [found[index] if index in found else x.new_empty(x.shape) for index, x in enumerate(sources)]

    def _weights_among(self, sources: list[Tensor]) -> list[Tensor]:
        """Not `self.weights`: if the update has already changed one, its graph holds the new value."""
        return [*sources[len(self.example_inputs) :], *self.constants]


@contextlib.contextmanager
def _in_modes(modes: dict[nn.Module, bool]) -> Iterator[None]:
    """Puts each module in train mode or eval mode for a while."""
    with contextlib.ExitStack() as restore:
        for module, training in modes.items():
            restore.callback(setattr, module, "training", module.training)
            module.training = training
        yield


@torch.library.custom_op("sotarl::unroll", mutates_args=())
def _forward(number: Tensor, state: Tensor, sources: list[Tensor]) -> Tensor:
    return _loops_by_number[int(number)].forward(state, sources)


@torch.library.custom_op("sotarl::unroll_backward", mutates_args=())
def _backward(number: Tensor, states: Tensor, gradients: Tensor, sources: list[Tensor]) -> list[Tensor]:
    """`states` is an argument so that the graph runs this after the forward pass."""
    return _loops_by_number[int(number)].backward(gradients, sources)


_forward.register_fake(lambda number, state, sources: state.new_empty(len(sources[0]), *state.shape))
_backward.register_fake(lambda number, states, gradients, sources: [x.new_empty(x.shape) for x in sources])


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: TimeLoop, state: Tensor, *sources: Tensor) -> Tensor:
        states = _forward(loop.number, state, list(sources))
        ctx.number = loop.number
        ctx.save_for_backward(states, *sources)
        return states

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> Any:
        states, *sources = ctx.saved_tensors
        grads = [None, None, *_backward(ctx.number, states, gradients, sources)]
        return tuple(
            grad if needed else None for grad, needed in zip(grads, ctx.needs_input_grad, strict=True)
        )
