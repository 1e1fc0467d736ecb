"""Calls Inductor's CPU code with nothing around it.

A step's tensors never move. So the small buffers and the views that Inductor's wrapper makes on every
call can be made once, and its checks left out. On small networks they take a fifth of the time.
"""

import ast
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sotarl.common.compile.private.kernels import KernelBatch
from sotarl.common.compile.private.products import product_source

# Larger buffers are better allocated each time, as they then share the memory that is in the cache.
MOST_KEPT_ELEMENTS = 16_384
# The same draws, in place.
DRAWS = {"torch.ops.aten.randn.default": "normal_", "torch.ops.aten.rand.default": "uniform_"}
PRODUCTS = ("extern_kernels.mm", "extern_kernels.bmm")


def direct_call(
    scope: dict[str, Any], inputs: list[Tensor], kernels: KernelBatch
) -> Callable[[], Tensor] | None:
    """The `call` of Inductor's module as a step. None unless it takes just `inputs` and returns one tensor.

    The next call overwrites the result.
    """
    call, kept = _read_call(scope, inputs)
    *body, end = call.body[2:]
    match end:
        case ast.Return(ast.Tuple([result])) if kept is not None:
            body.append(ast.Return(result))
        case _:
            return None
    products = _ProductReplacer(scope, kept, kernels)
    hoister = _Hoister(scope, kept)
    statements = [hoister.visit(products.visit(statement)) for statement in body]
    lines = [f"  {ast.unparse(statement)}" for statement in statements if statement is not None]
    # The tensors are in a closure, as the module outlives the run.
    source = "\n".join([f"def bind({', '.join(kept)}):", " def step():", *lines, " return step"])
    exec(source, scope)
    return scope.pop("bind")(**kept)


def loop_call(scope: dict[str, Any], inputs: list[Tensor], kernels: KernelBatch) -> Callable | None:
    """The same for a time loop's step. Its tensors do move, so it makes its buffers on every call."""
    call, named_inputs = _read_call(scope, inputs)
    if named_inputs is None:
        return None
    defined: dict[str, Any] = {}
    exec(ast.unparse(_ProductReplacer(scope, named_inputs, kernels).visit(call)), scope, defined)
    return lambda *arguments: defined["call"](None, list(arguments))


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
        match node:
            case ast.Call(function, [left, right], [ast.keyword("out", out)]) if (
                ast.unparse(function) in PRODUCTS
            ):
                layouts = [x for x in map(self.layout_of, (left, right, out)) if x is not None]
                if len(layouts) == 3 and (source := product_source(*layouts)):
                    return ast.Call(ast.Name(self.kernels.add(self.scope, source, 3)), [left, right, out], [])
        return node


class _Hoister(ast.NodeTransformer):
    """Moves into `kept` what is the same on every call. Each buffer's name is assigned only once."""

    def __init__(self, scope: dict[str, Any], kept: dict[str, Tensor]) -> None:
        self.scope = scope
        self.kept = kept

    def is_kept(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.kept

    def keep(self, node: ast.AST) -> ast.Name:
        name = f"kept{len(self.kept)}"
        self.kept[name] = eval(ast.unparse(node), self.scope, self.kept)
        return ast.Name(name)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        function = ast.unparse(node.func)
        if function == "reinterpret_tensor" and self.is_kept(node.args[0]):
            return self.keep(node)
        allocates = function == "empty_strided_cpu" or function in DRAWS
        if not allocates or math.prod(ast.literal_eval(node.args[0])) > MOST_KEPT_ELEMENTS:
            return node
        if function not in DRAWS:
            return self.keep(node)
        empty = self.keep(ast.Call(ast.Name("torch.empty"), node.args, node.keywords))
        return ast.Call(ast.Attribute(empty, DRAWS[function]), [], [])

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        self.generic_visit(node)
        match node.value:
            case ast.Call(ast.Attribute(ast.Name(name), draw)) if (
                draw in DRAWS.values() and name in self.kept
            ):
                self.kept[ast.unparse(node.targets[0])] = self.kept[name]
                return ast.Expr(node.value)
        if not self.is_kept(node.value):
            return node
        self.kept[ast.unparse(node.targets[0])] = self.kept[ast.unparse(node.value)]
        return None

    def visit_Delete(self, node: ast.Delete) -> ast.AST | None:
        node.targets = [target for target in node.targets if not self.is_kept(target)]
        return node if node.targets else None
