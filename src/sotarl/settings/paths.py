"""Text that may be a path. pathlib raises errors for text that is none, such as "~draft" or a long one."""

import os


def expand_home(text: str | os.PathLike[str]) -> str:
    """A shell leaves the ~ in `key=~/file`, and in quotes."""
    return os.path.expanduser(text)  # noqa: PTH111


def is_existing_path(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110
