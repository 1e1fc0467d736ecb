"""Breaks a name into lines that fit a width in a figure."""

import functools
import re
from collections.abc import Iterator

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from sotarl.report.formats import printable

POINTS_IN_INCH = 72
MAX_LINES = 4
# Where a line may break, from the best place to the worst.
BREAKS = (
    r"(?<=[ /:])",  # After a space, a slash or a colon.
    r"(?<=[_.=-])|(?<=[a-z])(?=[A-Z])",  # Between the words of a name.
    r"",  # Anywhere.
)


def wrap(text: str, inches: float, font_size: float) -> str:
    """A name that needs more than MAX_LINES keeps its first lines and its end."""
    room = inches * POINTS_IN_INCH / font_size
    lines = [""]
    for piece in _pieces(printable(text), room, BREAKS):
        if lines[-1] and _width(lines[-1] + piece.rstrip()) > room:
            lines.append("")
        lines[-1] += piece
    if len(lines) > MAX_LINES:
        end = lines[-2] + lines[-1]
        while end and _width(f"...{end}") > room:
            end = end[1:]
        lines = [*lines[: MAX_LINES - 1], f"...{end}"]
    return "\n".join(line.strip() for line in lines)


def width_inches(text: str, font_size: float) -> float:
    """Of its longest line."""
    return max(map(_width, text.split("\n"))) * font_size / POINTS_IN_INCH


def count_lines(text: str) -> int:
    return text.count("\n") + 1


def _pieces(text: str, room: float, breaks: tuple[str, ...]) -> Iterator[str]:
    if not breaks or _width(text.rstrip()) <= room:
        yield text
        return
    for piece in filter(None, re.split(breaks[0], text)):
        yield from _pieces(piece, room, breaks[1:])


def _width(line: str) -> float:
    """In points, at a font size of 1."""
    return sum(map(_character_width, line))


@functools.cache
def _character_width(character: str) -> float:
    # Between two bars, a character's width includes the space on each side of it.
    font = FontProperties(size=1)
    with_character, _, _ = text_to_path.get_text_width_height_descent(f"|{character}|", font, ismath=False)
    bars_alone, _, _ = text_to_path.get_text_width_height_descent("||", font, ismath=False)
    return with_character - bars_alone
