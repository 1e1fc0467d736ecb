"""The one place that compiles graphs, checks them, and falls back when it cannot use them."""

import collections
import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.fx import GraphModule
from tqdm import tqdm

from sotarl.common.compile.check import find_mismatch, undone
from sotarl.common.compile.graph_step import GraphStep
from sotarl.common.compile.python_state import (
    USE_A_BUFFER,
    FrozenStateError,
    PythonState,
    noting_reads,
    refusing_python_state,
)
from sotarl.common.compile.recurrence import recording_loops
from sotarl.common.compile.trace import StepFunction, Trace, trace
from sotarl.common.config import CompileConfig, Config
from sotarl.common.errors import UserError
from sotarl.common.imports import is_users_module
from sotarl.common.process_state import collection_paused, with_deep_stack
from sotarl.common.ranks import without_exchanges
from sotarl.common.timing import timeit

LONGEST_REASON = 300  # characters
# Each is some times larger than the rounding of that precision. A GPU's convolutions use TF32.
NUDGES = {"fp32": 1e-4, "tf32": 2e-3, "bf16": 2e-2}
GRAPH_KEYS = ("compile", "cudagraphs")


class StaleGraphError(Exception):
    """A graph that has already trained the agent does not do what the eager code does."""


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
        self.said: set[str] = set()
        # The objects whose Python values the graphs may have frozen, by their names in a message.
        self.owners: dict[str, Any] = {"self": agent}
        self.reads: dict[str, set[str]] = collections.defaultdict(set)
        self.frozen = PythonState({})
        # Graphs that have trained the agent since the last check, and were then given up.
        self.dropped: list[tuple[GraphStep, StepFunction]] = []
        # A fault that was found between two checks, in a graph that had already run.
        self.fault: str | None = None

    @property
    def uses_graphs(self) -> bool:
        # A CUDA graph freezes Python state just as a compiled one does, so it needs the same checks.
        return bool(self.cfg.compile.compile or self.cfg.compile.cudagraphs)

    @with_deep_stack
    def __call__(self, step: StepFunction) -> StepFunction:
        """Traces `step`. It is compiled by `finish`, or else on its first call."""
        step = self._in_precision(step)
        if not self.uses_graphs:
            return step
        try:
            self.steps.append(self._graph_step(step))
        except UserError:
            raise
        except Exception as error:
            self._give_up(GRAPH_KEYS, _reason(error, "tracing a step failed"), error)
            return step
        self.frozen = PythonState(self.owners, self.reads)
        return self.steps[-1]

    @with_deep_stack
    def finish(self) -> None:
        """Compiles every step so far."""
        waiting = [step for step in self.steps if step.compiled is None]
        if not waiting or not self.cfg.compile.compile:
            return
        try:
            with self._compiling():
                self._compile_on_best_path(waiting)
        except Exception as error:
            self._give_up(["compile"], _reason(error, "compiling failed"), error)

    def lasting_zeros_like(self, tensor: Tensor) -> Tensor:
        """For a step that makes its own storage on its first call. It is real, also during a trace."""
        scope: contextlib.AbstractContextManager = contextlib.nullcontext()
        if torch.compiler.is_compiling():
            from sotarl.common.compile.private.tracing import outside_the_trace

            scope = outside_the_trace()
        with scope:
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=self.device)

    def follow_changes(self) -> None:
        """Call it after a user's code has run between two steps. No step then runs on a stale graph."""
        if reason := self._frozen_change():
            self._give_up(GRAPH_KEYS, reason)

    def check(self) -> str | None:
        """Why the steps since the last check cannot be trusted, or None if they can.

        It changes no state, but may overwrite a step's last result, as another call would.
        """
        reason = self.fault or self._frozen_change()
        for step, graph in self.dropped + self._unchecked():
            reason = reason or self._check_out_of_turn(step, graph)
        self.dropped = []
        return reason

    def _unchecked(self) -> list[tuple[GraphStep, StepFunction]]:
        ran = [step for step in self.steps if step.ran_since_check]
        return [(step, step.run) for step in ran if step.run and step.run is not step.eager]

    def _check_out_of_turn(self, step: GraphStep, graph: StepFunction) -> str | None:
        """In a user's loop, a step may index past an end out of its turn. It is then checked in its turn."""
        # Once a Python value has changed, only the trace still does what the graph should.
        is_stale = not self.uses_graphs and self.frozen.first_change()
        if is_stale and not all(hasattr(loop, "forward_steps") for loop in step.loops):
            return None  # A CUDA graph of eager code. Its trace cannot run, as its loops are not compiled.
        expected = step.replay_trace if is_stale else step.eager
        try:
            reason = self._mismatch(step, graph, expected)
        except IndexError as error:
            if self._runs(step, expected):
                return _reason(error, "a graph failed where the eager code does not")
            cause = _reason(error, "A step cannot run out of its turn")
            self._say_once(f"{cause}, so its graph is checked only on its next call, after each save.")
            step.run = None
            return None
        step.ran_since_check = False
        return reason

    def _runs(self, step: GraphStep, function: StepFunction) -> bool:
        with contextlib.suppress(IndexError), undone(step.written, self.device), without_exchanges():
            function()
            return True
        return False

    def refuse_training(self, reason: str) -> None:
        """Raises for a reason that `check` gave."""
        self._raise_if_required(GRAPH_KEYS, reason)
        raise StaleGraphError(reason)

    def _prepare(self, step: GraphStep) -> None:
        """A graph may load or tune its kernels on its first call, so it can still fail here."""
        self.finish()
        self.follow_changes()
        if self.cfg.compile.compile:
            self._try_graph(step, "compile", "a graph failed on its first call", lambda: step.compiled)
        if self.cfg.compile.cudagraphs:
            plain = step.compiled or step.eager
            failure = "capturing a CUDA graph failed"
            self._try_graph(step, "cudagraphs", failure, lambda: self._capture(plain, step.written))
        step.run = step.run or step.compiled or step.eager

    def _capture(self, step: StepFunction, written: list[Tensor]) -> StepFunction:
        from sotarl.common.compile.cuda_graph import capture

        with self._compiling():
            return capture(step, written, self.device)

    def _try_graph(self, step: GraphStep, key: str, what_failed: str, make_graph: Callable[[], Any]) -> None:
        """Puts the graph in use, or gives `key` up."""
        try:
            graph = make_graph()
            reason, cause = self._mismatch(step, graph, step.eager), None
        except Exception as error:
            with undone(step.written, self.device), without_exchanges():
                step.eager()  # If this fails too, the fault is the step's and not the graph's.
            reason, cause = _reason(error, what_failed), error
        if reason:
            self._give_up([key], reason, cause)
            if step.ran_since_check and cause is None:
                self.fault = reason
        else:
            step.run = graph

    def _mismatch(self, step: GraphStep, graph: Any, expected: StepFunction) -> str | None:
        precision = (
            "tf32" if self.device.type == "cuda" and self.cfg.precision == "fp32" else self.cfg.precision
        )
        weights = [weight for weight in self.agent.parameters() if weight.is_floating_point()]
        with timeit("check"), without_exchanges():
            index = find_mismatch(expected, graph, step.written, weights, self.device, NUDGES[precision])
        if index is None:
            return None
        names = {value.data_ptr(): f"'{name}'" for name, value in self.agent.state_dict().items()}
        wrong = "its result" if index == len(step.written) else names.get(step.written[index].data_ptr())
        return (
            f"a graph and the eager code differ in {wrong or 'a tensor that the step writes'}. Either the "
            "step reads something in Python that has changed, or the compiler has a fault"
        )

    def _frozen_change(self) -> str | None:
        name = self.frozen.first_change() if self.uses_graphs else None
        return name and f"'{name}' changed between steps, but a graph keeps the old value. {USE_A_BUFFER}"

    @contextlib.contextmanager
    def _compiling(self) -> Iterator[None]:
        # torch makes hidden progress bars, and tqdm would start a thread that watches them for ever.
        no_monitor = mock.patch.object(tqdm, "monitor_interval", 0)
        with undone([], self.device), timeit("compile"), no_monitor, collection_paused():
            yield

    def _in_precision(self, step: Callable[[], Any]) -> Callable[[], Any]:
        if self.cfg.precision != "bf16":
            return step
        # A cached cast would outlive the optimiser's write to its weight.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)(step)

    def _graph_step(self, step: StepFunction) -> GraphStep:
        with self._compiling(), refusing_python_state(self.owners), contextlib.ExitStack() as noting:
            for name, owner in self.owners.items():
                noting.enter_context(noting_reads(owner, self.reads[name]))
            with recording_loops(self.agent) as loops:
                traced = self._trace(step)
            for loop in loops:
                loop.trace(traced, lambda part, inputs: self._trace(self._in_precision(part), inputs))
        return GraphStep(step, traced, loops, self._prepare)

    def _trace(self, step: Callable[[], Any], first_inputs: Sequence[Tensor] = ()) -> Trace:
        from sotarl.common.compile.rewrites import CPU_REWRITES

        return trace(step, CPU_REWRITES if self.device.type == "cpu" else None, first_inputs)

    def _compile_on_best_path(self, steps: list[GraphStep]) -> None:
        """The tuned path where it can be used and works, and otherwise the plain path."""
        from sotarl.common.compile.private import inductor, tuned

        if self.device.type != "cpu":
            return self._compile_and_heal(steps, inductor.PlainInductor)
        why_plain = tuned.why_not_tuned()
        if why_plain is None:
            try:
                return self._compile_and_heal(steps, tuned.TunedInductor)
            except Exception as error:
                why_plain = f"they failed ({_summary(error)})"
        self._compile_and_heal(steps, inductor.PlainInductor)
        self._say_once(f"Fell back to plain Inductor, without sotarl's speed-ups: {why_plain}.")

    def _compile_and_heal(self, steps: list[GraphStep], inductor_type: type) -> None:
        """Tries once more after a failure, which may have come from a damaged entry in the cache."""
        from sotarl.common.compile.cache import compiling_in
        from sotarl.common.compile.private import inductor

        try:
            with compiling_in(inductor.cache_folder()):
                return self._compile(steps, inductor_type)
        except Exception as error:
            inductor.forget_entries(error)
        with compiling_in(inductor.cache_folder()):
            return self._compile(steps, inductor_type)

    def _compile(self, steps: list[GraphStep], inductor_type: type) -> None:
        self.inductor = inductor_type(self.cfg.compile, self.device)
        for step in steps:
            for loop in step.loops:
                loop.compile(lambda graph, x: self.inductor.for_a_loop(self._compile_graph(graph, x), x))
            graph, inputs = step.traced
            step.compiled = self.inductor.bind(self._compile_graph(graph, inputs), inputs)
        self.inductor.build()

    def _compile_graph(self, graph: GraphModule, inputs: list[Tensor]) -> Any:
        return self.inductor.compile(graph, inputs)

    def _say_once(self, line: str) -> None:
        if (start := line.partition("(")[0]) not in self.said:
            self.said.add(start)
            tqdm.write(line)

    def _raise_if_required(self, keys: Sequence[str], reason: str, cause: Exception | None = None) -> None:
        for key in keys:
            if getattr(self.requested, key) is True:
                raise UserError(
                    f"compile.{key}=true, but {reason}. compile.{key}=false runs without it."
                ) from cause

    def _give_up(self, keys: Sequence[str], reason: str, cause: Exception | None = None) -> None:
        """Switches these keys of the `compile` section off, or raises if the user set one to `true`."""
        self._raise_if_required(keys, reason, cause)
        section = self.cfg.compile.model_copy(update=dict.fromkeys(keys, False))
        self.cfg = self.cfg.model_copy(update={"compile": section})
        self.dropped += self._unchecked()
        for step in self.steps:
            step.compiled = step.compiled if section.compile else None
            step.run = None
        path = "compiled, without CUDA graphs" if section.compile else "eager"
        tqdm.write(f"Fell back to {path}{' with CUDA graphs' if section.cudagraphs else ''}: {reason}.")


def _reason(error: Exception, what_failed: str) -> str:
    kind = type(error).__name__
    if isinstance(error, FrozenStateError):
        reason = str(error)
    elif "DataDependent" in kind or kind == "DynamicOutputShapeException":
        reason = (
            "a step reads a tensor's value in Python, or makes a shape that depends on one. "
            "Keep shapes fixed, and use torch.where for a branch"
        )
    else:
        reason = f"{what_failed} ({_summary(error)})"
    return reason + _users_line(error)


def _users_line(error: Exception) -> str:
    """The last line of an algorithm or an env that ran before the error."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        module = frame.f_globals.get("__name__") or ""
        if module.startswith("sotarl.algos") or is_users_module(module):
            return f" ({frame.f_code.co_filename}, line {line})"
    return ""


def _summary(error: Exception) -> str:
    """One line. A C++ compiler's failure spans many, and the first that says "error:" has the cause."""
    lines = str(error).strip().splitlines() or [""]
    causes = [line for line in lines if "error:" in line]
    line = (causes or lines)[0]
    return f"{type(error).__name__}: {line.strip()[:LONGEST_REASON]}"
