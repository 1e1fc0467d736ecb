"""The one reader of YAML files: presets, a run's `config.yaml`, and any other that a user gives."""

import copy
import functools
import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from sotarl.common.errors import UserError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
# Keys count too, and an alias counts as all that it stands for.
MAX_VALUES = 20_000
TOO_MANY = f"a YAML file may hold {MAX_VALUES:,} values, with its aliases written out"
TOO_DEEP = f"a YAML file may be nested {MAX_DEPTH} levels deep"
WITH_EXPONENT = re.compile(r"[-+]?(\d[\d_]*(\.\d*)?|\.\d+)[eE][-+]?\d+$")
# Text copied from a web page has these before or after a key. They look like spaces, but not to YAML.
NO_BREAK_SPACE = re.compile(rb"^ *([\w.]+:)?\xc2\xa0", re.MULTILINE)
# YAML reads 010 as 8, and 1:30 as 90.
OTHER_BASE = re.compile(r"[-+]?(0+[1-7][0-7_]+|[1-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?)")


class _Loader(yaml.SafeLoader):
    """Reads as OmegaConf does, which writes a run's config.yaml: 1e-3 is a number, and a date is text."""

    nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += 1
        if self.nodes > MAX_VALUES:  # Parsing the rest would take seconds.
            raise _error(parent, TOO_MANY)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _error(key, f"the key {key.value} is here twice. Keep one of them")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", WITH_EXPONENT, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path, allow_empty: bool = False) -> dict[str, Any]:
    """The file's keys. `${...}` stays as it is written. An error names the file and the line."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is too large. A YAML file may have {MAX_BYTES:,} bytes.")
    if found := NO_BREAK_SPACE.search(content):
        line = content.count(b"\n", 0, found.start()) + 1
        raise UserError(f"{path}, line {line}: this has a no-break space. Type plain spaces in its place.")
    try:
        values = _parse(content)
    except yaml.MarkedYAMLError as error:
        raise UserError(_describe(path, error)) from None
    except yaml.YAMLError:
        raise UserError(f"{path} has bytes that are not text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path}: {TOO_DEEP}.") from None
    except ValueError as error:
        raise UserError(f"{path} has a value that cannot be read: {error}.") from None
    if not values and not allow_empty:
        raise UserError(f"{path}, line 1: the file is empty. It should hold lines of the form 'key: value'.")
    return copy.deepcopy(values)


@functools.lru_cache(maxsize=256)  # Hydra asks for each file several times.
def _parse(content: bytes) -> Any:
    documents = [node for node in yaml.compose_all(content, _Loader) if node.value != ""]
    if not documents:
        return {}
    if len(documents) > 1:
        raise _error(documents[1], "a second document starts here. Remove the --- above it")
    if not isinstance(documents[0], yaml.MappingNode):
        raise _error(documents[0], "it should hold lines of the form 'key: value', with the space")
    _check_nodes(documents[0])
    return _Loader("").construct_document(documents[0])


def _check_nodes(root: yaml.Node) -> None:
    """An alias is its anchor's node again, so this visits every value that would be written out."""
    nodes = [(root, 1)]
    for node, level in nodes:  # The list grows as it is walked.
        if isinstance(node, yaml.ScalarNode):
            if not node.style and OTHER_BASE.fullmatch(node.value):
                fix = "Quote it, or write it plainly"
                raise _error(node, f"YAML would not read {node.value} as it looks. {fix}")
            continue
        children = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        nodes += [(child, level + 1) for child in children]
        if level > MAX_DEPTH or len(nodes) > MAX_VALUES:
            raise _error(node, TOO_DEEP if level > MAX_DEPTH else TOO_MANY)


def _error(node: yaml.Node | None, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark if node else None)


def _describe(path: Path, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = str(error.problem)
    if "'\\t'" in problem:
        problem = "YAML does not allow a tab here. Use spaces"
    elif error.context and error.context_mark:
        problem += f" ({error.context}, from line {error.context_mark.line + 1})"
    return f"{path}, line {line}: {problem}."
