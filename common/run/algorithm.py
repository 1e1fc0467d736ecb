"""An agent class, with what a run records about its code."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sotarl.common.agent import Agent

# As in `gymnasium.register(id, "my_envs.maze:Maze")`.
ENTRY_POINT = re.compile(r"[\w.]+:[\w./-]+")


@dataclass(frozen=True)
class Algorithm:
    agent_type: type["Agent"]
    # The script whose YAML gave the defaults.
    name: str
    # `file:Class`, if the class is the user's own. It is shown to users, and never imported.
    variant: str | None
    # The text of each file that the run keeps a copy of.
    sources: dict[str, str]
    # These tell versions apart: of the class's text, of that without its comments, of a user's encoder, and
    # of all the text that the run keeps.
    class_hash: str
    code_hash: str
    encoder_hash: str | None
    script_hash: str
    # The function in `sources` that makes the evaluation env, where the config cannot name it.
    env_function: str | None = None
    # Entries of a policy file, which say how to build the user's classes again from `sources`.
    for_loading: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.variant or self.name


def short_hash(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=1024)
def read_source(source: str | bytes, package: str = "") -> tuple[str, tuple[str, ...]]:
    """A digest that ignores comments, docstrings and layout, and the modules that the source may import."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # It cannot be imported, so it has no effect on a run.
        return "", ()
    imported = []
    for node in ast.walk(tree):
        match node:
            case ast.Expr(value=ast.Constant(value=str()) as docstring):
                docstring.value = ""
            case ast.Import():
                imported += [alias.name for alias in node.names]
            case ast.ImportFrom():
                with contextlib.suppress(ImportError):
                    module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    imported += [f"{module}.{alias.name}" for alias in node.names]
            case ast.Constant(value=str(text)) if ENTRY_POINT.fullmatch(text):
                imported.append(text.partition(":")[0])
            case ast.Call(args=[ast.Constant(value=str(text)), *_]):
                if ast.unparse(node.func).endswith(("import_module", "__import__")):
                    imported.append(package + text if text.startswith(".") else text)
    return short_hash(ast.unparse(tree)), tuple(imported)
