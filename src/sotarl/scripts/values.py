"""The values of a user's source code, and the numbers of its command line. Others may be secrets, or data."""

import argparse
import ast
import contextlib
import functools
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# In characters. A larger value is data.
LONGEST_LITERAL = 10_000
SCALARS = (bool, int, float, str, type(None))
# The functions that give a loop its numbers, and how many of those count.
RANGES = ("range", "arange", "linspace", "logspace", "geomspace")
LONGEST_RANGE = 100
FROM_ARGV = re.compile(r"(int|float)\((sys\.)?argv\[-?\d+\]\)")


class SourceValues:
    """The numbers and texts that are in `trees` or were typed, or follow by arithmetic or a range."""

    def __init__(self, trees: Iterable[ast.AST], namespace: Mapping[str, Any]) -> None:
        self.trees = trees
        self.namespace = namespace

    def hold(self, value: Any) -> bool:
        return literal(value) is not None and all(_size(leaf) in self._known for leaf in _leaves(value))

    def without_other_texts(self, value: Any) -> Any:
        """For a hash, which a new password should not change."""
        if isinstance(value, dict):
            return {key: self.without_other_texts(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.without_other_texts, value))
        return "..." if isinstance(value, str) and value not in self._known else value

    @functools.cached_property
    def _known(self) -> set[Any]:
        nodes = [node for tree in self.trees for node in ast.walk(tree)]
        known: set[Any] = {None, True, False}
        known |= {node.value for node in nodes if isinstance(node, ast.Constant)}
        known |= {node.arg for node in nodes if isinstance(node, ast.keyword)}  # As in dict(width=3).
        for word in sys.argv[1:]:
            with contextlib.suppress(ValueError):
                known.add(abs(float(word.rpartition("=")[2])))
        for node in nodes:
            if isinstance(node, ast.BinOp | ast.JoinedStr | ast.Call) and self._follows_from(known, node):
                with contextlib.suppress(Exception):  # The program may never compute it.
                    result = eval(compile(ast.Expression(node), "<source>", "eval"), dict(self.namespace))
                    results = result if isinstance(node, ast.Call) else [result]
                    known.update(map(_size, itertools.islice(results, LONGEST_RANGE)))
        return known

    def _follows_from(self, known: set[Any], node: ast.AST) -> bool:
        if isinstance(node, ast.Name | ast.Attribute):
            name, _, option = ast.unparse(node).partition(".")
            value = self.namespace.get(name, ...)
            value = unwrapped(options_in(value).get(option, ...) if option else value)
            return type(value) in SCALARS and _size(value) in known
        if isinstance(node, ast.Call):
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            is_range = ast.unparse(node.func).removeprefix("np.").removeprefix("numpy.") in RANGES
            is_typed = bool(FROM_ARGV.fullmatch(ast.unparse(node)))
            return is_typed or (is_range and all(self._follows_from(known, each) for each in arguments))
        operands = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        is_pure = isinstance(
            node, ast.Constant | ast.BinOp | ast.UnaryOp | ast.JoinedStr | ast.FormattedValue
        )
        return is_pure and all(self._follows_from(known, each) for each in operands)


def literal(value: Any) -> str | None:
    """The value as Python source, if it is made of numbers, texts, lists, tuples and dicts."""
    if type(value) not in (*SCALARS, list, tuple, dict):
        return None
    text = repr(value)
    try:
        return text if len(text) <= LONGEST_LITERAL and ast.literal_eval(text) == value else None
    except (ValueError, SyntaxError):
        return None


def options_in(value: Any) -> dict[str, Any]:
    """Those that argparse gave."""
    return vars(value) if isinstance(value, argparse.Namespace) else {}


def unwrapped(value: Any) -> Any:
    """A NumPy number as Python's."""
    import numpy as np  # Not at the top: `sotarl list` and `--help` do without it.

    return value.item() if isinstance(value, np.generic) else value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple | set):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _size(value: Any) -> Any:
    """In source code, a minus sign is no part of its number."""
    return abs(value) if isinstance(value, int | float) else value
