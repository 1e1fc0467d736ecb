"""A step with its trace, and whichever form of it is in use."""

from collections.abc import Callable

import torch
from torch import Tensor

from sotarl.common.compile.recurrence import TimeLoop
from sotarl.common.compile.trace import StepFunction, Trace, memory_of, written_inputs


class GraphStep:
    """`prepare` is called before the first call, and must set `run`."""

    def __init__(
        self,
        eager: StepFunction,
        traced: Trace,
        loops: list[TimeLoop],
        prepare: Callable[["GraphStep"], None],
    ) -> None:
        self.eager = eager
        self.traced = traced
        self.loops = loops
        self.prepare = prepare
        self.written = written_inputs(traced)
        self.compiled: StepFunction | None = None
        # The eager step, the compiled one, or a CUDA graph of either.
        self.run: StepFunction | None = None
        self.ran_since_check = False

    def __call__(self) -> Tensor:
        if self.run is None:
            self.prepare(self)
        self.ran_since_check = True
        return self.run()  # type: ignore[misc]

    def computes_as(self, other: "GraphStep") -> bool:
        """Whether the two have the same operations, on the same tensors."""
        own, others = ([x.traced, *(loop.forward_trace for loop in x.loops)] for x in (self, other))
        if [trace.graph.code for trace in own] != [trace.graph.code for trace in others]:
            return False
        written = {memory_of(tensor) for tensor in self.written}
        loop_numbers = {memory_of(loop.number) for loop in self.loops}
        for first, second in zip(self.traced.inputs, other.traced.inputs, strict=True):
            if memory_of(first) == memory_of(second) or memory_of(first) in loop_numbers:
                continue
            # A constant that the step makes has a new address in each trace.
            if memory_of(first) in written or not torch.equal(first, second):
                return False
        return True
