"""Values that people type as Python writes them, such as (4, 4), [None, 1] and {"g": 9.8}."""

import ast
import contextlib
import re
from typing import Any

PYTHON_PARTS = re.compile(
    r"""
    (?P<quote>["'])(?P<key>[A-Za-z_][\w.-]*)(?P=quote)(?=\s*:)
    | "[^"]*" | '[^']*'
    | (?<![^\s,:(\[])None(?=\s*[,)\]}])
    | (?P<last_comma>,\s*)(?=[)\]}])
    | [()]
    """,
    re.VERBOSE,
)
HYDRA_WORDS = {"(": "[", ")": "]", "None": "null"}
FLAG = re.compile(r"-[a-z-]")


def in_hydras_grammar(typed: str) -> str:
    """A tuple, list or dict. Any other value stays as it is."""
    if not (typed.startswith(("[", "{")) or _looks_like_tuple(typed)):
        return typed
    return PYTHON_PARTS.sub(_hydras_part, typed)


def _hydras_part(part: re.Match[str]) -> str:
    if part["last_comma"]:
        return ""
    return part["key"] or HYDRA_WORDS.get(part[0], part[0])


def from_yaml(value: Any) -> Any:
    """YAML reads None and (4, 4) as text."""
    if isinstance(value, dict):
        return {key: from_yaml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_yaml(item) for item in value]
    if isinstance(value, str) and _looks_like_tuple(value):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return from_yaml(ast.literal_eval(value))
    return None if value == "None" else value


def _looks_like_tuple(text: str) -> bool:
    return text.startswith("(") and text.endswith(")") and "," in text


def rejoined(words: list[str]) -> list[str]:
    """A shell splits key=[64, 64] at the space."""
    joined: list[str] = []
    for word in words:
        value = joined[-1].partition("=")[2] if joined else ""
        is_open = sum(map(value.count, "([{")) > sum(map(value.count, ")]}"))
        if is_open and value[0] in "([{" and "=" not in word and not FLAG.match(word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined
