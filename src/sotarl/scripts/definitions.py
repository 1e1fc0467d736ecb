"""The source code of a user's classes, so that a run can keep a copy of it."""

import ast
import contextlib
import inspect
import itertools
import math
import symtable
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from sotarl.scripts.values import SourceValues, literal, options_in, unwrapped

NOTEBOOK_FILE = "notebook.py"
ASSIGNMENTS = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.AugAssign)
BLOCKS = (ast.With, ast.If, ast.Try)
OWN_SCOPES = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.comprehension)
COMMAND_LINE = {"argv", "parse_args", "parse_known_args"}
ENCODER_KEYS = ("network.encoder", "encoder")
# What the run's copy calls an encoder that was built inside the config.
INLINE_ENCODER = "network_encoder"


class Definitions(NamedTuple):
    text: str
    # The globals that may have another value there than they have now.
    unsaved: list[str]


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
    """To hash, and never to store: `saved_definitions`, with the numbers that the source does not hold."""
    return _definitions(names, to_hash=True).text


def saved_definitions(names: Sequence[str]) -> Definitions:
    """A module that defines `names` as the running script or notebook does, and does nothing else.

    It has the latest definition of each name, and of each name that those use. So importing it starts no
    training, and a change to another part of the notebook does not change it. A plain value is written as it
    is now, since a loop or a function may have set it, but only if `SourceValues` holds that value.
    """
    return _definitions(names, to_hash=False)


def values_in_main(*other_sources: str) -> SourceValues:
    trees = itertools.chain(_cells_of_main(), map(ast.parse, other_sources))
    return SourceValues(trees, vars(sys.modules["__main__"]))


def name_in_main(encoder: Any) -> str | None:
    """A name by which `saved_definitions` gives this object, if the script or notebook built it."""
    for name, value in vars(sys.modules["__main__"]).items():
        if value is encoder and not name.startswith("_"):  # IPython keeps results in `_` and the like.
            return name
    return INLINE_ENCODER if _inline_encoder(list(_statements_of_main())) else None


def _definitions(names: Sequence[str], to_hash: bool) -> Definitions:
    statements = list(_statements_of_main())
    if INLINE_ENCODER in names:
        statements += _inline_encoder(statements)
    source = values_in_main()
    kept: set[int] = set()
    constants: dict[str, str] = {}
    parsed: dict[str, dict[str, Any]] = {}
    unsaved: set[str] = set()
    wanted = [(name, len(statements)) for name in names]
    while wanted:
        name, before = wanted.pop()
        is_live = before == len(statements) and not name.startswith("__")
        value = unwrapped(vars(sys.modules["__main__"]).get(name, ...)) if is_live else ...
        text = literal(value)
        if text and source.hold(value):
            constants[name] = text
            continue
        places = list(_defining(name, value, statements[:before]))
        if options_in(value) and not any("Namespace" in _names_in(statements[index]) for index in places):
            parsed[name] = options_in(value)
            continue
        is_lost = not all(_can_be_kept(statements[index]) for index in places)
        is_lost = is_lost or bool(text and _is_set_by_a_function(name, statements))
        if text and to_hash:
            constants[name] = text if is_lost else repr(source.without_other_texts(value))
            if constants[name] == text:
                continue
        if is_lost or any(COMMAND_LINE & _names_in(statements[index]) for index in places):
            unsaved.add(name)
        for index in places:
            statement = statements[index]
            if index in kept or not _can_be_kept(statement):
                continue
            kept.add(index)
            for used in _globals_read_by(statement):
                # `class A(A)` and `x = x + 1` use an earlier meaning of the name that they bind.
                is_earlier = used in _bound_by(statement)
                if not (is_earlier and isinstance(statement, BLOCKS)):
                    wanted.append((used, index if is_earlier else len(statements)))
    code = [ast.unparse(statements[index]) + "\n" for index in sorted(kept)]
    read = {getattr(node, "attr", "") for index in kept for node in ast.walk(statements[index])}
    for name, options in parsed.items():
        held = {key: value for key, value in options.items() if source.hold(value)}
        unsaved |= {f"{name}.{key}" for key in read & options.keys() - held.keys()}
        if to_hash:  # An option that this code does not read, such as the run's length, may change.
            held = source.without_other_texts(
                {key: value for key, value in options.items() if key in read and literal(value)}
            )
        constants[name] = f"__import__('argparse').Namespace(**{held!r})"
    assignments = [f"{name} = {text}\n" for name, text in sorted(constants.items())]
    # A kept statement, such as `size, env = 3, Env()`, may set a constant to an older value.
    is_set_again = any(constants.keys() & _bound_by(statements[index]) for index in kept)
    return Definitions("".join(assignments + code + assignments * is_set_again), sorted(unsaved))


def _inline_encoder(statements: list[ast.stmt]) -> list[ast.stmt]:
    """The last `{"network.encoder": Net(...)}` as an assignment. A policy's probe shows if it was another."""
    calls = [
        value
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Dict)
        for key, value in zip(node.keys, node.values, strict=True)
        if isinstance(key, ast.Constant) and key.value in ENCODER_KEYS and isinstance(value, ast.Call)
    ]
    return ast.parse(f"{INLINE_ENCODER} = {ast.unparse(calls[-1])}").body if calls else []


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


def _cells_of_main() -> Iterator[ast.Module]:
    main = sys.modules["__main__"]
    file = file_of(main)
    # IPython keeps each cell that has run in `In`.
    for cell in [file.read_bytes()] if file else getattr(main, "In", []):
        with contextlib.suppress(SyntaxError):
            yield ast.parse(cell)


def _statements_of_main() -> Iterator[ast.stmt]:
    last_line = _running_line() if file_of(sys.modules["__main__"]) else math.inf
    for cell in _cells_of_main():
        for statement in cell.body:
            is_guard = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
            inner = statement.body if isinstance(statement, ast.If) and is_guard else [statement]
            yield from (each for each in inner if each.lineno <= last_line)


def _defining(name: str, value: Any, statements: list[ast.stmt]) -> Iterator[int]:
    """The place of the last statement that surely binds `name`, and of the later ones that may change it."""
    for index in reversed(range(len(statements))):
        statement = statements[index]
        is_bound = name in _bound_by(statement)
        if is_bound or any(_changes(node, name, value) for node in _top_level_nodes(statement)):
            yield index
        if is_bound and _can_be_kept(statement) and not isinstance(statement, ast.If | ast.AugAssign):
            return


def _changes(node: ast.AST, name: str, value: Any) -> bool:
    """As `name[2] = 1`, `name.gain = 1`, or a dict's `name.update(...)`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(value, dict | list):
        target = node.value.func
    elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        target = node.value
    else:
        return False
    # `os.environ["A"] = ...` sets up the process, and defines nothing.
    while isinstance(target, ast.Attribute | ast.Subscript) and not isinstance(value, ModuleType):
        target = target.value
    return isinstance(target, ast.Name) and target.id == name


def _can_be_kept(statement: ast.stmt) -> bool:
    """A definition, or a block that only assigns, as `with open(path) as file: key = file.read()` does."""
    if not isinstance(statement, BLOCKS):
        return isinstance(statement, (*ASSIGNMENTS, ast.ClassDef, ast.FunctionDef, ast.Expr))
    inner = [node for node in ast.walk(statement) if isinstance(node, ast.stmt)]
    only_assigns = all(isinstance(node, (*ASSIGNMENTS, *BLOCKS, ast.Raise, ast.Pass)) for node in inner)
    return only_assigns and "train" not in _names_in(statement)


def _is_set_by_a_function(name: str, statements: list[ast.stmt]) -> bool:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return any(isinstance(node, ast.Global) and name in node.names for node in nodes)


def _names_in(statement: ast.stmt) -> set[str]:
    """Of variables and of attributes."""
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in _top_level_nodes(statement)}


def _top_level_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """`ast.walk`, but not into a function or a class, whose variables are its own."""
    yield node
    if not isinstance(node, OWN_SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _top_level_nodes(child)


def _bound_by(statement: ast.stmt) -> set[str]:
    names = set()
    for node in _top_level_nodes(statement):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names
