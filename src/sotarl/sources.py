"""The source code of a user's classes, so that a run can keep a copy of it."""

import ast
import inspect
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

NOTEBOOK_FILE = "notebook.py"
DEFINITIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.Assign, ast.AnnAssign)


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
    training, and a change to another part of the notebook does not change it.
    """
    statements = list(_statements_of_main())
    kept: set[int] = set()
    wanted = [(name, len(statements)) for name in names]
    while wanted:
        name, before = wanted.pop()
        for index in _defining(name, statements[:before]):
            if index in kept:
                continue
            kept.add(index)
            statement = statements[index]
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    # `class A(A)` and `x = x + 1` use an earlier meaning of the name that they bind.
                    wanted.append((node.id, index if node.id in _bound_by(statement) else len(statements)))
    return "".join(ast.unparse(statements[index]) + "\n" for index in sorted(kept))


def _statements_of_main() -> Iterator[ast.stmt]:
    main = sys.modules["__main__"]
    file = file_of(main)
    # IPython keeps each cell that has run in `In`.
    for cell in [file.read_bytes()] if file else getattr(main, "In", []):
        try:
            body = ast.parse(cell).body
        except SyntaxError:
            continue
        for statement in body:
            is_guard = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
            inner = statement.body if isinstance(statement, ast.If) and is_guard else [statement]
            yield from (each for each in inner if isinstance(each, DEFINITIONS))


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
