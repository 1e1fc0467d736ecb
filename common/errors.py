"""Errors that the command line prints as one message, with no traceback, and help with wording."""

import contextlib
import difflib
import importlib.util
import sys
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """Bad input. The message names the cause and the fix."""


class NonFiniteError(UserError):
    """An observation, reward, action or loss became NaN or infinite."""


@contextlib.contextmanager
def exit_on_user_error() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest of `known`, or nothing when none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def counted(number: float, noun: str) -> str:
    """As in "1 episode" and "2,000 episodes"."""
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def require_extra(module: str, extra: str, needed_for: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise UserError(
            f"{needed_for} needs the '{extra}' extra. In a clone of sotarl, run: pip install '.[{extra}]'"
        )


def number(value: float) -> str:
    """Three significant digits, but never fewer than the whole part has: 0.960, 12.3, 4,747."""
    if isinstance(value, int) or abs(value) >= 99.95:
        return f"{value:,.0f}"
    if value == 0:
        return "0"
    return f"{value:#.3g}"
