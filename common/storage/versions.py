"""The version of what a run stores. docs/formats.md describes it."""

from pathlib import Path
from typing import Any

from sotarl.common.errors import UserError

FORMAT_VERSION = 1


def check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by sotarl. Give a file or folder that a sotarl run made.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}; this sotarl reads {FORMAT_VERSION}. Upgrade sotarl."
        )
