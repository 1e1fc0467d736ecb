"""Spares Inductor the work that has no effect on its CPU code, which is a quarter of its time."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import sympy
import torch


@contextlib.contextmanager
def taking_shortcuts() -> Iterator[None]:
    from torch._inductor.codegen import common

    # As it is imported, Inductor would compile the templates of its GPU kernels.
    lazy_template = functools.partial(_lazy_template, common.KernelTemplate._template_from_string)
    with mock.patch.object(common.KernelTemplate, "_template_from_string", staticmethod(lazy_template)):
        from torch._inductor import codecache, compile_fx, loop_body, scheduler, sizevars  # noqa: F401
        from torch._inductor.fx_passes import joint_graph
    shortcuts = [
        # It would hash all of torch's source.
        (codecache, "torch_key", lambda: f"{torch.__version__} {torch.version.git_version}".encode()),
        # The patterns that it registers are switched off.
        (joint_graph, "lazy_init", lambda *_: None),
        # Shapes are fixed, so there are no symbols.
        (scheduler.Scheduler, "get_graph_partition_symbol_inputs", lambda *_: []),
        # This singleton would be set up again for each operation.
        (common, "DtypePropagationOpsHandler", functools.cache(common.DtypePropagationOpsHandler)),
        # It simplifies indices only to find their strides, and there the terms cancel by themselves.
        (sizevars, "sympy", SimpleNamespace(**vars(sympy) | {"simplify": lambda index: index})),
        (loop_body.LoopBody, "__call__", _unless_in_an_empty_tail(loop_body.LoopBody.__call__)),
        (loop_body.InterpreterShim, "run_node", _run_node),
    ]
    with contextlib.ExitStack() as patches:
        for owner, name, shortcut in shortcuts:
            patches.enter_context(mock.patch.object(owner, name, shortcut))
        yield


def _lazy_template(compile_template: Callable, source: str) -> Any:
    return SimpleNamespace(render=lambda *args, **names: compile_template(source).render(*args, **names))


def _unless_in_an_empty_tail(write_body: Callable) -> Callable:
    """Inductor writes code for the last part of each vectorised loop, and drops it if that is empty."""
    from torch._inductor.codegen.cpp import CppVecKernel
    from torch._inductor.virtualized import V

    def write(*args: Any, **kwargs: Any) -> Any:
        # Not its subclass for two axes, whose empty tail stores a sum.
        is_empty = type(V.kernel) is CppVecKernel and V.kernel.tail_size == 0
        return None if is_empty else write_body(*args, **kwargs)

    return write


def _run_node(interpreter: Any, node: Any) -> Any:
    """Without the notes on where each node came from."""
    interpreter.current_node = node
    return getattr(interpreter, node.op)(node.target, *interpreter.fetch_args_kwargs_from_env(node))
