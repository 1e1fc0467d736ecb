"""How a number is shown to the user, in messages, progress bars and tables."""


def number(value: float) -> str:
    """Three significant digits, but never fewer than the whole part has: 0.960, 12.3, 4,747."""
    if isinstance(value, int) or abs(value) >= 99.95:
        return f"{value:,.0f}"
    if value == 0:
        return "0"
    return f"{value:#.3g}"
