"""The one place that compiles graphs and captures CUDA graphs."""

from typing import Any

import torch
from tensordict.nn import CudaGraphModule
from torch import nn
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from sotarl.common.compile.direct import direct_step
from sotarl.common.compile.kernels import KernelBatch
from sotarl.common.compile.recurrence import recording
from sotarl.common.compile.rewrites import CPU_REWRITES
from sotarl.common.compile.trace import Step, Traced, trace
from sotarl.common.config import CompileConfig, Config
from sotarl.common.errors import UserError
from sotarl.common.timing import timeit

INDUCTOR_OPTIONS = {
    # Draw from torch's own generator, so that eager and compiled runs see the same noise.
    "fallback_random": True,
    # The inputs are the same tensors on every call.
    "size_asserts": False,
    "alignment_asserts": False,
}
CPU_OPTIONS = {
    # It would fold the bias back into the matrix product: see rewrites.py.
    "pattern_matcher": False,
    # Trust the CPU's flags. Probing them takes several seconds in every process.
    "cpp.vec_isa_ok": True,
    "cpp.enable_floating_point_contract_flag": "fast",
}


class Compiler:
    """Prepares the steps of one agent, as the run's settled `precision` and `compile` keys say."""

    def __init__(self, cfg: Config, agent: nn.Module, requested: CompileConfig | None = None) -> None:
        self.cfg = cfg
        self.requested = requested or cfg.compile
        self.agent = agent
        self.device = torch.device(cfg.device or "cpu")
        self.kernels = KernelBatch(CPU_OPTIONS)

    def finish(self) -> None:
        """Builds the kernels of every step so far, which their first call would otherwise do."""
        with timeit("compile"):
            self.kernels.build()

    def __call__(self, step: Step) -> Step:
        with timeit("compile"):
            step = self._in_precision(step)
            if self.cfg.compile.compile:
                step = self._compile(step)
            elif self.cfg.compile.cudagraphs:
                self._trace(step)  # A CUDA graph freezes Python state just as a trace does.
            if self.cfg.compile.cudagraphs:
                step = CudaGraphModule(step, warmup=3, device=self.device)
        return step

    def _in_precision(self, step: Step) -> Step:
        if self.cfg.precision == "fp32":
            return step
        # A cached cast would outlive the optimiser's write to its weight.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)(step)

    def _compile(self, step: Step) -> Step:
        with recording() as recurrences:
            graph, inputs = self._trace(step)
        for recurrence in recurrences:
            recurrence.compile(lambda part: self._trace(self._in_precision(part)), self._compile_graph)
        self.kernels.latest_scope = None
        compiled = self._compile_graph(graph, inputs)
        scope = self.kernels.latest_scope
        direct = direct_step(scope, inputs) if scope and self.device.type == "cpu" else None
        call: Any = direct or (lambda: compiled(*inputs)[0])
        call.recurrences = recurrences  # They live as long as the step that calls them.
        return call

    def _compile_graph(self, graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Any:
        # An eager run need not wait for these.
        from torch._inductor.codecache import PyCodeCache
        from torch._inductor.compile_fx import compile_fx

        options: dict[str, Any] = INDUCTOR_OPTIONS | (CPU_OPTIONS if self.device.type == "cpu" else {})
        options |= torch._inductor.list_mode_options(self.cfg.compile.compile_mode or "default")
        if self.cfg.compile.cudagraphs:
            options["triton.cudagraphs"] = False  # CUDA graphs do not nest.
        # Inductor caches a graph only if it is traced with a shape environment, even an unused one.
        context = TracingContext(FakeTensorMode(shape_env=ShapeEnv()))
        PyCodeCache.cache_clear()  # Or a graph seen before is not loaded again, and so not noticed.
        with torch.no_grad(), tracing(context), self.kernels.gathering():
            return compile_fx(graph, [*inputs], config_patches=options, ignore_shape_env=True)

    def _trace(self, step: Step) -> Traced:
        before = _python_state(self.agent)
        try:
            traced = trace(step, CPU_REWRITES if self.device.type == "cpu" else None)
        except Exception as error:
            error.add_note(
                "This happened while tracing a step. Traced code cannot read a tensor's value in Python: "
                "use torch.where for a branch, or run with compile.compile=false compile.cudagraphs=false."
            )
            raise
        for name, value in _python_state(self.agent).items():
            if before.get(name) is not value:
                raise UserError(
                    f"'{name}' is assigned during a step, which a replayed graph would silently skip. "
                    "Make it a tensor with register_buffer and change it in place, as with add_ or copy_."
                )
        return traced


def _python_state(agent: nn.Module) -> dict[str, Any]:
    return {
        f"{path or 'self'}.{name}": value
        for path, module in agent.named_modules()
        for name, value in (vars(module) | module._buffers).items()
        if isinstance(value, int | float | torch.Tensor)
    }
