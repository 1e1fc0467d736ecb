"""Things that a user should know about an env, printed once."""

from collections.abc import Callable

from tqdm import tqdm


class Notices:
    """Passes each text to `write`, unless it has done so before."""

    def __init__(self, write: Callable[[str], object] | None = None) -> None:
        self.write = write
        self.shown: set[str] = set()

    def show(self, text: str) -> None:
        if text not in self.shown:
            self.shown.add(text)
            (self.write or tqdm.write)(text)
