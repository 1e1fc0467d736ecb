"""Calls Inductor's CPU code with nothing around it.

A step's tensors never move. So the small buffers and the views that Inductor's wrapper makes on every
call can be made once, and its checks left out. On small networks they take a fifth of the time.
"""

import ast
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

# Larger buffers are better allocated each time, as they then share the memory that is in the cache.
MOST_KEPT_ELEMENTS = 16_384
# The same draws, in place.
DRAWS = {"torch.ops.aten.randn.default": "normal_", "torch.ops.aten.rand.default": "uniform_"}


def direct_call(scope: dict[str, Any], inputs: list[Tensor]) -> Callable[[], Tensor] | None:
    """The `call` of Inductor's module as a step. None unless it takes just `inputs` and returns one tensor.

    The next call overwrites the result.
    """
    module = ast.parse(Path(scope["__file__"]).read_text())
    call = next(
        node for node in ast.walk(module) if isinstance(node, ast.FunctionDef) and node.name == "call"
    )
    # `call` unpacks its list of arguments, clears that list, does the work, and returns a tuple.
    match call.body:
        case [ast.Assign([ast.Tuple(names)]), _, *body, ast.Return(ast.Tuple([result]))]:
            if len(names) != len(inputs):
                return None
        case _:
            return None
    kept = {ast.unparse(name): tensor for name, tensor in zip(names, inputs, strict=True)}
    hoister = _Hoister(scope, kept)
    statements = [hoister.visit(statement) for statement in [*body, ast.Return(result)]]
    lines = [f"  {ast.unparse(statement)}" for statement in statements if statement is not None]
    # The tensors are in a closure, as the module outlives the run.
    source = "\n".join([f"def bind({', '.join(kept)}):", " def step():", *lines, " return step"])
    exec(source, scope)
    return scope.pop("bind")(**kept)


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
        if not self.is_kept(node.value):
            return node
        self.kept[ast.unparse(node.targets[0])] = self.kept[ast.unparse(node.value)]
        return None

    def visit_Delete(self, node: ast.Delete) -> ast.AST | None:
        node.targets = [target for target in node.targets if not self.is_kept(target)]
        return node if node.targets else None
