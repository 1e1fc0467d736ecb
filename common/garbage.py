"""Pauses Python's garbage collector while a run starts."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Importing and tracing make many objects that stay, and each full collection would visit them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This moves them to the oldest generation without visiting them.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
