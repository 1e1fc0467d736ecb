"""The one reader of YAML files: presets, a run's `config.yaml`, and any other that a user gives."""

import copy
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sotarl.common.errors import UserError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
# Keys count too, and an alias counts as all that it stands for.
MAX_VALUES = 20_000
WITH_EXPONENT = re.compile(r"[-+]?(\d[\d_]*(\.\d*)?|\.\d+)[eE][-+]?\d+$")
# Text copied from a web page has these before or after a key. They look like spaces, but not to YAML.
NO_BREAK_SPACE = re.compile(rb"^ *([\w.]+:)?\xc2\xa0", re.MULTILINE)
# YAML reads 010 as 8, and 1:30 as 90.
OTHER_BASE = re.compile(r"[-+]?(0+[1-7][0-7_]+|[1-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?)")


class _Loader(yaml.SafeLoader):
    """Reads as OmegaConf does, which writes a run's config.yaml: 1e-3 is a number, and a date is text."""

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


@dataclass
class _Size:
    """Of one value, with all that it holds."""

    anchor: str | None = None
    values: int = 1
    depth: int = 0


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
    except ValueError as error:
        raise UserError(f"{path} has a value that cannot be read: {error}.") from None
    if not values and not allow_empty:
        raise UserError(f"{path}, line 1: the file is empty. It should hold lines of the form 'key: value'.")
    return copy.deepcopy(values)


@functools.lru_cache(maxsize=256)  # Hydra asks for each file several times.
def _parse(content: bytes) -> Any:
    _check_events(content)
    documents = [document for document in yaml.load_all(content, _Loader) if document is not None]
    return documents[0] if documents else {}


def _check_events(content: bytes) -> None:
    """Checks the shape and the limits on the parser's events, before anything is built from them."""
    document = _Size()
    unfinished = [document]
    anchors: dict[str, _Size] = {}
    total = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.NodeEvent) and len(unfinished) == 1:
            if isinstance(event, yaml.ScalarEvent) and not event.value:
                continue
            if total:
                raise _error(event, "a second document starts here. Remove the --- above it")
            if not isinstance(event, yaml.MappingStartEvent):
                raise _error(event, "it should hold lines of the form 'key: value', with the space")

        if isinstance(event, yaml.CollectionEndEvent):
            size = unfinished.pop()
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _error(event, f"the alias *{event.anchor} needs a finished anchor above it")
            size = anchors[event.anchor]
            total += size.values
        elif isinstance(event, yaml.NodeEvent):
            size = _Size(event.anchor)
            total += 1
        else:
            continue

        if isinstance(event, yaml.ScalarEvent) and not event.style and OTHER_BASE.fullmatch(event.value):
            raise _error(
                event, f"YAML would not read {event.value} as it looks. Quote it, or write it plainly"
            )
        if total > MAX_VALUES:
            raise _error(event, f"a YAML file may hold {MAX_VALUES:,} values, with its aliases written out")
        if len(unfinished) - 1 + size.depth > MAX_DEPTH:
            raise _error(event, f"a YAML file may be nested {MAX_DEPTH} levels deep")

        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(size)
            continue
        if size.anchor:
            anchors[size.anchor] = size
        parent = unfinished[-1]
        parent.values += size.values
        parent.depth = max(parent.depth, size.depth + 1)


def _error(place: Any, problem: str) -> yaml.MarkedYAMLError:
    """`place` is an event or a node."""
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def _describe(path: Path, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = str(error.problem)
    if "'\\t'" in problem:
        problem = "YAML does not allow a tab here. Use spaces"
    elif error.context and error.context_mark:
        problem += f" ({error.context}, from line {error.context_mark.line + 1})"
    return f"{path}, line {line}: {problem}."
