"""The one place that compiles graphs and captures CUDA graphs, and that falls back when it cannot."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from tensordict.nn import CudaGraphModule
from torch import Tensor, nn
from torch.fx import GraphModule
from tqdm import tqdm

from sotarl.common.compile.cache import remove_damaged_entries, remove_precompiled_headers
from sotarl.common.compile.graph_step import GraphStep, save_generators
from sotarl.common.compile.python_state import AttributesRead, FrozenStateError, refusing_python_state
from sotarl.common.compile.recurrence import recording_loops
from sotarl.common.compile.rewrites import CPU_REWRITES
from sotarl.common.compile.trace import StepFunction, Trace, trace
from sotarl.common.config import CompileConfig, Config
from sotarl.common.errors import UserError
from sotarl.common.garbage import collection_paused
from sotarl.common.timing import timeit

CUDA_GRAPH_WARMUP_CALLS = 3
LONGEST_REASON = 300  # characters


class Compiler:
    """Prepares the steps of one agent, as the `precision` and `compile` keys of `cfg` say.

    `cfg` has every `auto` decided. `requested` is the section as the user gave it. What was `auto` there
    is switched off in `self.cfg` if it fails. What was `true` raises a UserError. Without `requested`, as
    in a worker process, both keys count as `auto`.
    """

    def __init__(self, cfg: Config, agent: nn.Module, requested: CompileConfig | None = None) -> None:
        self.cfg = cfg
        self.agent = agent
        self.requested = requested or CompileConfig(compile="auto", compile_mode=None, cudagraphs="auto")
        self.device = torch.device(cfg.device or "cpu")
        self.steps: list[GraphStep] = []
        self.inductor: Any = None
        self.said_plain = False

    def __call__(self, step: StepFunction) -> StepFunction:
        """Traces `step`. It is compiled by `finish`, or else on its first call."""
        step = self._in_precision(step)
        # A CUDA graph freezes Python state just as a compiled one does, so it needs the same checks.
        if not self.cfg.compile.compile and not self.cfg.compile.cudagraphs:
            return step
        try:
            with self._compiling():
                self.steps.append(self._graph_step(step))
        except Exception as error:
            self._fall_back(error, "tracing a step failed")
            return step
        return self.steps[-1]

    def finish(self) -> None:
        """Compiles every step so far."""
        waiting = [step for step in self.steps if step.replay is None and not step.is_eager]
        if not waiting:
            with timeit("compile"):  # An eager run logs this timer too, as 0.
                return
        replays = [step.eager for step in waiting]
        if self.cfg.compile.compile:
            try:
                with self._compiling():
                    replays = self._compile_on_best_path(waiting)
            except Exception as error:
                self._give_up(["compile"], _reason(error, "compiling failed"), error)
        if not self.cfg.compile.compile and not self.cfg.compile.cudagraphs:
            return
        for step, replay in zip(waiting, replays, strict=True):
            step.replay = replay
            if self.cfg.compile.cudagraphs:
                step.replay = CudaGraphModule(replay, warmup=CUDA_GRAPH_WARMUP_CALLS, device=self.device)
                step.trial_calls += CUDA_GRAPH_WARMUP_CALLS + 1

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        restore_generators = save_generators(self.device)
        try:
            # torch makes hidden progress bars, and tqdm would start a thread that watches them for ever.
            with timeit("compile"), mock.patch.object(tqdm, "monitor_interval", 0), collection_paused():
                yield
        finally:
            restore_generators()

    def _in_precision(self, step: Callable[[], Any]) -> Callable[[], Any]:
        if self.cfg.precision != "bf16":
            return step
        # A cached cast would outlive the optimiser's write to its weight.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)(step)

    def _graph_step(self, step: StepFunction) -> GraphStep:
        attributes = AttributesRead(self.agent)
        with refusing_python_state(self.agent), attributes.recording():
            with recording_loops(self.agent) as loops:
                traced = self._trace(step)
            for loop in loops:
                loop.trace(traced, lambda part, inputs: self._trace(self._in_precision(part), inputs))
        return GraphStep(
            step,
            traced,
            loops,
            attributes,
            device=self.device,
            finish=self.finish,
            on_failure=lambda error: self._fall_back(error, "a graph failed on its first call"),
        )

    def _trace(self, step: Callable[[], Any], first_inputs: Sequence[Tensor] = ()) -> Trace:
        return trace(step, CPU_REWRITES if self.device.type == "cpu" else None, first_inputs)

    def _compile_on_best_path(self, steps: list[GraphStep]) -> list[StepFunction]:
        """The tuned path where it can be used and works, and otherwise the plain path."""
        from sotarl.common.compile.private import inductor, tuned

        remove_damaged_entries(inductor.cache_folder(), inductor.name_of_source)
        if self.device.type != "cpu":
            return self._compile_and_heal(steps, inductor.PlainInductor)
        why_plain = tuned.why_not_tuned()
        if why_plain is None:
            try:
                return self._compile_and_heal(steps, tuned.TunedInductor)
            except Exception as error:
                why_plain = f"they failed ({_summary(error)})"
        replays = self._compile_and_heal(steps, inductor.PlainInductor)
        if not self.said_plain:
            tqdm.write(f"Fell back to plain Inductor, without sotarl's speed-ups: {why_plain}.")
            self.said_plain = True
        return replays

    def _compile_and_heal(self, steps: list[GraphStep], inductor_type: type) -> list[StepFunction]:
        """Tries once more after a failure, which may have come from a damaged entry in the cache."""
        from sotarl.common.compile.private import inductor

        try:
            return self._compile(steps, inductor_type)
        except Exception as error:
            inductor.forget_loaded_entries()
            folder = inductor.cache_folder()
            remove_damaged_entries(folder, inductor.name_of_source, after_a_failure=True)
            if re.search(r"precompiled header|\bPCH\b", str(error)):
                remove_precompiled_headers(inductor.precompiled_header_folder())
        return self._compile(steps, inductor_type)

    def _compile(self, steps: list[GraphStep], inductor_type: type) -> list[StepFunction]:
        self.inductor = inductor_type(self.cfg.compile, self.device)
        replays = []
        for step in steps:
            for loop in step.loops:
                loop.compile(self._compile_loop_step)
            graph, inputs = step.traced
            replays.append(self.inductor.bind(self._compile_graph(graph, inputs), inputs))
        self.inductor.build()
        return replays

    def _compile_loop_step(self, graph: GraphModule, inputs: list[Tensor]) -> Any:
        return self.inductor.for_a_loop(self._compile_graph(graph, inputs), inputs)

    def _compile_graph(self, graph: GraphModule, inputs: list[Tensor]) -> Any:
        return self.inductor.compile(graph, inputs)

    def _fall_back(self, error: Exception, what_failed: str) -> None:
        self._give_up(["compile", "cudagraphs"], _reason(error, what_failed), error)

    def _give_up(self, keys: list[str], reason: str, error: Exception) -> None:
        """Switches these keys of the `compile` section off, or raises if the user set one to `true`."""
        for key in keys:
            if getattr(self.requested, key) is True:
                raise UserError(
                    f"compile.{key}=true, but {reason}. compile.{key}=false runs without it."
                ) from error
        section = self.cfg.compile.model_copy(update=dict.fromkeys(keys, False))
        self.cfg = self.cfg.model_copy(update={"compile": section})
        if section.cudagraphs:
            tqdm.write(f"Fell back to eager with CUDA graphs: {reason}.")
            return
        for step in self.steps:
            step.go_eager()
        tqdm.write(f"Fell back to eager: {reason}.")


def _reason(error: Exception, what_failed: str) -> str:
    if isinstance(error, FrozenStateError):
        return str(error)
    kind = type(error).__name__
    if "DataDependent" in kind or kind == "DynamicOutputShapeException":
        return (
            "a step reads a tensor's value in Python, or makes a shape that depends on one. "
            "Keep shapes fixed, and use torch.where for a branch"
        )
    return f"{what_failed} ({_summary(error)})"


def _summary(error: Exception) -> str:
    """One line. A C++ compiler's failure spans many, and the first that says "error:" has the cause."""
    lines = str(error).strip().splitlines() or [""]
    causes = [line for line in lines if "error:" in line]
    line = (causes or lines)[0]
    return f"{type(error).__name__}: {line.strip()[:LONGEST_REASON]}"
