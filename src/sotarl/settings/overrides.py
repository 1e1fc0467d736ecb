"""From `key=value` as a user types it, to the override that Hydra's grammar needs."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Collection
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString
from hydra.errors import HydraException

from sotarl.common.config import Config
from sotarl.common.config.keys import dotted, is_within
from sotarl.common.config.validation import keys_of, types_of, unknown_key
from sotarl.common.config.yaml_files import MAX_DEPTH
from sotarl.common.errors import UserError
from sotarl.settings.presets import GROUPS, looks_like_tuple
from sotarl.settings.values import NAME_KEYS, NULL_WORDS, PATH_KEYS, without_interpolation

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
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


def for_hydra(word: str, config_type: type[Config], in_yaml: Collection[str], sweeping: bool = False) -> str:
    """Refuses an unknown key, lets a known one be set without Hydra's `+`, and quotes text.

    It changes no more than it must, as Hydra may name a job's folder after its overrides.
    """
    if word.startswith("~"):
        return word
    typed_key, has_value, value = word.partition("=")
    if not has_value:
        raise UserError(f"'{word}' sets nothing. Write key=value, with no spaces around the =.")
    key = typed_key.lstrip("+")
    if _depth(value) > MAX_DEPTH:
        raise UserError(f"{key} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    keys = keys_of(config_type)

    if key in (*FOLDER_KEYS, *PATH_KEYS, "preset"):
        value = os.path.expanduser(value)
    if key in FOLDER_KEYS:
        if not value:
            raise UserError(f"{key} is empty. Give a folder, or leave it out.")
        value = _as_text(value, commas_sweep=False)
    elif value in NULL_WORDS:
        value = "null"
    elif key in keys and types_of(keys[key]) <= {str, type(None)}:
        value = _as_text(value, commas_sweep=sweeping or key in NAME_KEYS)
    elif (converted := _in_hydras_grammar(value)) != value and parse(f"key={converted}"):
        value = converted
    elif parse(f"key={value}") is None and not value.startswith(("[", "{", "'", '"')):
        value = _as_text(value, commas_sweep=sweeping)

    is_open = is_within(key, [name for name, field in keys.items() if dict in types_of(field)])
    if key in GROUPS or key.partition(".")[0].partition("/")[0] == "hydra":
        return f"{typed_key}={value}"
    if key in in_yaml and not is_open and not typed_key.startswith("++"):
        return f"{key}={value}"
    if typed_key != key or (key in config_type.model_fields and key not in keys):
        return f"{typed_key}={value}"
    if key not in keys and not is_open:
        from sotarl.settings.torchrl import is_torchrl_key

        if not is_torchrl_key(key, config_type):
            raise UserError(unknown_key(key, config_type))
    return f"++{key}={value}"


def quoted(text: str) -> str:
    """Hydra then reads `text` as it is, apart from any `${...}`."""
    return QuotedString(text, Quote.single).with_quotes()


def as_typed(value: Any) -> str:
    """A value, as the command line takes it."""
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, dict):
        pairs = [f"{key}:{as_typed(item)}" for key, item in value.items()]
        return f"{{{','.join(pairs)}}}"
    override = parse(f"key={value}")
    is_read_back = override is not None and override.value() == value != "None"  # We take None for null.
    return quoted(value) if isinstance(value, str) and not is_read_back else str(value)


def parse(override: str) -> Override | None:
    with contextlib.suppress(HydraException):
        return _parser().parse_override(override)
    return None


def typed_keys(overrides: list[str]) -> set[str]:
    """The dotted keys that one job's overrides set."""
    keys: set[str] = set()
    for override in _parser().parse_overrides(overrides):
        keys |= dotted({override.key_or_group: override.value()}).keys()
    return keys


def with_plain_groups(overrides: list[str]) -> list[str]:
    """Our YAMLs have the preset and budget groups already. So `+` adds nothing, and null is their default."""
    result = []
    for override in overrides:
        key, _, value = override.lstrip("+").partition("=")
        if key not in GROUPS:
            result.append(override)
        elif value != "null":
            result.append(f"{key}={value}")
    return result


def typed_text(overrides: list[str], key: str) -> str | None:
    """The text that the overrides give a key last or, if they sweep it, the first of its values."""
    found = [parse(override) for override in overrides if override.lstrip("+").startswith(f"{key}=")]
    value: Any = found[-1].value() if found and found[-1] else None
    if isinstance(value, ChoiceSweep):
        value = value.list[0]
    if isinstance(value, QuotedString):
        value = value.text
    return value.replace(r"\${", "${") if isinstance(value, str) else None


def _as_text(value: str, commas_sweep: bool) -> str:
    """`value` as text or, in a sweep, as a list of texts. What Hydra reads rightly stays as it is."""
    override = parse(f"key={value}")
    if override is not None and not override.is_sweep_override() and override.value() is None:
        return value
    if "${" in value and os.path.exists(value):
        return quoted(without_interpolation(value))
    if override is not None and not override.is_sweep_override() and isinstance(override.value(), str):
        return value
    if commas_sweep and not os.path.exists(value):
        if override is not None and override.is_sweep_override():
            return value
        parts = [os.path.expanduser(part) for part in value.split(",")]
        if len(parts) > 1:
            return ",".join(_as_text(part, commas_sweep=False) for part in parts)
    return quoted(value)


def _depth(value: str) -> int:
    steps = ((character in "[{(") - (character in "]})") for character in value)
    return max(itertools.accumulate(steps), default=0)


@functools.cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _in_hydras_grammar(typed: str) -> str:
    """For a tuple, list or dict in Python's style, as (4, 4), [None, 1] and {"g": 9.8}."""
    if not (typed.startswith(("[", "{")) or looks_like_tuple(typed)):
        return typed
    return PYTHON_PARTS.sub(_hydras_part, typed)


def _hydras_part(part: re.Match[str]) -> str:
    if part["last_comma"]:
        return ""
    return part["key"] or HYDRA_WORDS.get(part[0], part[0])
