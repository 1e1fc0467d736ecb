"""The source code of a user's classes, so that a run can keep a copy of it."""

import ast
import inspect
import math
import symtable
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

NOTEBOOK_FILE = "notebook.py"
DEFINITIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.Assign, ast.AnnAssign)
# In characters. A larger value is data, and is kept as the statement that made it.
LONGEST_LITERAL = 10_000


def file_of(class_or_function: Any) -> Path | None:
    """None for what was typed into a notebook or a prompt."""
    try:
        file = Path(inspect.getfile(class_or_function))
    except (OSError, TypeError):
        return None
    return file.resolve() if file.is_file() else None


def main_file_name() -> str:
    file = file_of(sys.modules["__main__"])
    return file.name if file else NOTEBOOK_FILE


def definitions_in_main(names: Sequence[str]) -> str:
    """A module that defines `names` as the running script or notebook does, and does nothing else.

    It has the latest definition of each name, and of each name that those use. So importing it starts no
    training, and a change to another part of the notebook does not change it. A plain value is written as it
    is now, since a loop or a function may have set it.
    """
    statements = list(_statements_of_main())
    kept: set[int] = set()
    constants: dict[str, str] = {}
    wanted = [(name, len(statements)) for name in names]
    while wanted:
        name, before = wanted.pop()
        if before == len(statements) and (literal := _live_literal(name)):
            constants[name] = literal
            continue
        for index in _defining(name, statements[:before]):
            if index in kept:
                continue
            kept.add(index)
            statement = statements[index]
            for used in _globals_read_by(statement):
                # `class A(A)` and `x = x + 1` use an earlier meaning of the name that they bind.
                wanted.append((used, index if used in _bound_by(statement) else len(statements)))
    assignments = [f"{name} = {literal}\n" for name, literal in sorted(constants.items())]
    code = [ast.unparse(statements[index]) + "\n" for index in sorted(kept)]
    # A kept statement, such as `size, env = 3, Env()`, may set a constant to an older value.
    is_set_again = any(constants.keys() & _bound_by(statements[index]) for index in kept)
    return "".join([*assignments, *code, *(assignments if is_set_again else [])])


def _live_literal(name: str) -> str | None:
    """The global's value as Python source, if it is made of numbers, texts, lists, tuples and dicts."""
    namespace = vars(sys.modules["__main__"])
    if name not in namespace or name.startswith("__"):
        return None
    value = namespace[name]
    import numpy as np  # Not at the top: `sotarl list` and `--help` do without it.

    if isinstance(value, np.generic):
        value = value.item()
    if type(value) not in (bool, int, float, str, list, tuple, dict, type(None)):
        return None
    text = repr(value)
    try:
        return text if len(text) <= LONGEST_LITERAL and ast.literal_eval(text) == value else None
    except (ValueError, SyntaxError):
        return None


def _globals_read_by(statement: ast.stmt) -> set[str]:
    """Not a function's own variables, which may share a name with a global, as `seed` often does."""
    scopes = [symtable.symtable(ast.unparse(statement), "<main>", "exec")]
    names = set()
    for scope in scopes:  # The list grows as it is walked.
        scopes.extend(scope.get_children())
        in_function = isinstance(scope, symtable.Function)
        read = [symbol for symbol in scope.get_symbols() if symbol.is_referenced()]
        names |= {symbol.get_name() for symbol in read if symbol.is_global() or not in_function}
    return names


def _running_line() -> float:
    """Of the script's top level. What lies below it has not run yet."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals is vars(sys.modules["__main__"]) and frame.f_code.co_name == "<module>":
            return line
    return math.inf


def _statements_of_main() -> Iterator[ast.stmt]:
    main = sys.modules["__main__"]
    file = file_of(main)
    last_line = _running_line() if file else math.inf
    # IPython keeps each cell that has run in `In`.
    for cell in [file.read_bytes()] if file else getattr(main, "In", []):
        try:
            body = ast.parse(cell).body
        except SyntaxError:
            continue
        for statement in body:
            is_guard = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
            inner = statement.body if isinstance(statement, ast.If) and is_guard else [statement]
            yield from (each for each in inner if isinstance(each, DEFINITIONS) and each.lineno <= last_line)


def _defining(name: str, statements: list[ast.stmt]) -> Iterator[int]:
    """The place of the last statement that binds `name`, and of the later ones that set its attributes."""
    for index in reversed(range(len(statements))):
        statement = statements[index]
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        if any(isinstance(target, ast.Attribute) and ast.unparse(target.value) == name for target in targets):
            yield index
        if name in _bound_by(statement):
            yield index
            return


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.ClassDef | ast.FunctionDef):
        return {statement.name}
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}
