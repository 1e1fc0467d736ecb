"""Calls Inductor's CPU code with nothing around it.

A step's tensors never move. So the small buffers and the views that Inductor's wrapper makes on every
call can be made once, and its checks left out. On small networks they take a fifth of the time.
"""

import ast
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sotarl.common.compile.private.draws import with_own_draw
from sotarl.common.compile.private.kernels import KernelBatch
from sotarl.common.compile.private.products import product_source

# Larger buffers are better allocated each time, as they then share the memory that is in the cache.
MOST_KEPT_ELEMENTS = 16_384
MOST_KEPT_IN_A_LOOP = 2_048
PRODUCTS = ("extern_kernels.mm", "extern_kernels.bmm")


def direct_call(
    scope: dict[str, Any], inputs: list[Tensor], kernels: KernelBatch
) -> Callable[[], Tensor] | None:
    """The `call` of Inductor's module as a step. None unless it takes just `inputs` and returns one tensor.

    The next call overwrites the result.
    """
    call, named = _read_call(scope, inputs)
    match call.body[-1]:
        case ast.Return(ast.Tuple([result])) if named is not None:
            call.body[-1] = ast.Return(result)
            return _step_maker(scope, call, named, kernels, _Hoister(named, MOST_KEPT_ELEMENTS))(*inputs)
    return None


def loop_step_maker(scope: dict[str, Any], inputs: list[Tensor], kernels: KernelBatch) -> Callable | None:
    """Makes a function for each time step of a loop. It takes its inputs, and has its own buffers."""
    call, named = _read_call(scope, inputs)
    return _step_maker(scope, call, named, kernels, _Hoister([], MOST_KEPT_IN_A_LOOP)) if named else None


def _step_maker(
    scope: dict[str, Any],
    call: ast.FunctionDef,
    inputs: dict[str, Tensor],
    kernels: KernelBatch,
    hoister: "_Hoister",
) -> Callable:
    """It takes the inputs that `hoister` keeps, and gives a function of the others."""
    fixed = ", ".join(name for name in inputs if name in hoister.kept)
    moving = ", ".join(name for name in inputs if name not in hoister.kept)
    products = _ProductReplacer(scope, inputs, kernels)
    body = [part for statement in call.body[2:] for part in with_own_draw(statement, scope, kernels.add)]
    statements = [hoister.visit(products.visit(statement)) for statement in body]
    lines = [f"  {ast.unparse(statement)}" for statement in statements if statement is not None]
    # The tensors are in a closure, as the module outlives the run.
    source = [f"def make({fixed}):", *hoister.lines, f" def step({moving}):", *lines, " return step"]
    exec("\n".join(source), scope)
    return scope.pop("make")


def _read_call(
    scope: dict[str, Any], inputs: list[Tensor]
) -> tuple[ast.FunctionDef, dict[str, Tensor] | None]:
    """The module's `call`, and `inputs` under its names for them, if it takes just those."""
    module = ast.parse(Path(scope["__file__"]).read_text())
    call = next(
        node for node in ast.walk(module) if isinstance(node, ast.FunctionDef) and node.name == "call"
    )
    # `call` unpacks its list of arguments, clears that list, does the work, and returns a tuple.
    match call.body:
        case [ast.Assign([ast.Tuple(names)]), *_] if len(names) == len(inputs):
            return call, {ast.unparse(name): tensor for name, tensor in zip(names, inputs, strict=True)}
    return call, None


class _ProductReplacer(ast.NodeTransformer):
    """Calls our own kernels for matrix products. It follows the buffers' layouts on the `meta` device."""

    def __init__(self, scope: dict[str, Any], inputs: dict[str, Tensor], kernels: KernelBatch) -> None:
        self.scope = scope
        self.kernels = kernels
        self.layouts: dict[str, Tensor | None] = dict(inputs)

    def layout_of(self, node: ast.AST) -> Tensor | None:
        """None for the result of an ATen operation."""
        match node:
            case ast.Name(name):
                return self.layouts.get(name)
            case ast.Call(ast.Name("empty_strided_cpu"), [shape, strides, ast.Attribute(attr=dtype_name)]):
                dtype = getattr(torch, dtype_name)
            case ast.Call(ast.Name("reinterpret_tensor"), [base, shape, strides, _]):
                if (layout := self.layout_of(base)) is None:
                    return None
                dtype = layout.dtype
            case _:
                return None
        return torch.empty_strided(
            ast.literal_eval(shape), ast.literal_eval(strides), dtype=dtype, device="meta"
        )

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.layouts[ast.unparse(node.targets[0])] = self.layout_of(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        options: list[ast.expr]
        match ast.unparse(node.func), node.args, node.keywords:
            case name, [left, right], [ast.keyword("out", out)] if name in PRODUCTS:
                tensors, options = [left, right, out, out], []
            case "torch.ops.sotarl.product.out", [left, right, extra, *options], [keyword]:
                tensors = [left, right, keyword.value, extra]
            case _:
                return node
        arguments: Any = (*map(self.layout_of, tensors), *map(ast.literal_eval, options))
        if all(x is not None for x in arguments) and (source := product_source(*arguments)):
            return ast.Call(ast.Name(self.kernels.add(self.scope, source, len(tensors))), tensors, [])
        return node


class _Hoister(ast.NodeTransformer):
    """Moves into `lines` what is the same on every call. Each buffer's name is assigned only once."""

    def __init__(self, kept: Iterable[str], most_elements: int) -> None:
        self.kept = set(kept)
        self.most_elements = most_elements
        self.lines: list[str] = []

    def is_kept(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.kept

    def keep(self, node: ast.AST, name: str = "") -> ast.Name:
        name = name or f"kept{len(self.kept)}"
        self.kept.add(name)
        self.lines.append(f" {name} = {ast.unparse(node)}")
        return ast.Name(name)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        function = ast.unparse(node.func)
        if function == "reinterpret_tensor" and self.is_kept(node.args[0]):
            return self.keep(node)
        if (
            function == "empty_strided_cpu"
            and math.prod(ast.literal_eval(node.args[0])) <= self.most_elements
        ):
            return self.keep(node)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        self.generic_visit(node)
        if not self.is_kept(node.value):
            return node
        self.keep(node.value, ast.unparse(node.targets[0]))
        return None

    def visit_Delete(self, node: ast.Delete) -> ast.AST | None:
        node.targets = [target for target in node.targets if not self.is_kept(target)]
        return node if node.targets else None
