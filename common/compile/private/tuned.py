"""The tuned path, for a CPU: one call of the C++ compiler for all kernels, and direct calls of them."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.fx import GraphModule

from sotarl.common.compile.private import recall
from sotarl.common.compile.private.direct import direct_call, loop_step_maker
from sotarl.common.compile.private.epilogues import with_epilogues
from sotarl.common.compile.private.inductor import CPU_OPTIONS, CompiledGraph, PlainInductor
from sotarl.common.compile.private.kernels import KernelBatch
from sotarl.common.compile.private.shortcuts import taking_shortcuts
from sotarl.common.config import CompileConfig

# To add a version, list it here and run tests/compile/ on it, with the slow tests.
TESTED_VERSIONS = ("2.13.0", "2.14.1")


def why_not_tuned() -> str | None:
    version = torch.__version__.partition("+")[0]
    tested = " and ".join(TESTED_VERSIONS)
    return None if version in TESTED_VERSIONS else f"they are tested on torch {tested}, and this is {version}"


class TunedInductor(PlainInductor):
    def __init__(self, cfg: CompileConfig, device: torch.device) -> None:
        super().__init__(cfg, device)
        self.kernels = KernelBatch(CPU_OPTIONS)
        self.note: Path | None = None  # That of the graph that was compiled last.

    def compile(self, graph: GraphModule, inputs: list[Tensor]) -> CompiledGraph:
        graph = with_epilogues(graph, inputs)
        self.note = recall.note_for(graph, inputs, self.options)
        with self.kernels.gathering():
            scope = recall.recall(self.note)
        if scope is None:
            return self._compile_now(graph, inputs)
        # `bind` needs only the module. The graph is compiled after all if something else calls it.
        compiled = functools.cache(lambda: self._compile_now(graph, inputs))
        return lambda *arguments: compiled()(*arguments)

    def _compile_now(self, graph: GraphModule, inputs: list[Tensor]) -> CompiledGraph:
        with taking_shortcuts(), self.kernels.gathering():
            return super().compile(graph, inputs)

    def for_a_loop(self, compiled: CompiledGraph, inputs: list[Tensor]) -> Callable[[], CompiledGraph]:
        return self._direct(loop_step_maker, inputs) or super().for_a_loop(compiled, inputs)

    def bind(self, compiled: CompiledGraph, inputs: list[Tensor]) -> Callable[[], Tensor]:
        return self._direct(direct_call, inputs) or super().bind(compiled, inputs)

    def _direct(self, make: Callable, inputs: list[Tensor]) -> Callable | None:
        scope = self.kernels.latest_scope
        direct = make(scope, inputs, self.kernels) if scope else None
        if direct and scope and self.note:
            recall.remember(self.note, scope)
        return direct

    def build(self) -> None:
        self.kernels.build()
