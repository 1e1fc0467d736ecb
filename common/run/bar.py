"""The progress bar, for a terminal or a notebook."""

import importlib.util
import sys
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

# For a run whose output goes to a file. A notebook would still show its bar.
bars_are_hidden = ContextVar("bars_are_hidden", default=False)


def progress_bar(step: int, total: int, shown: bool = True, unit: str = "step") -> tqdm:
    kind: Any = tqdm
    layout: dict[str, Any] = {"dynamic_ncols": True}
    if "ipykernel" in sys.modules and importlib.util.find_spec("ipywidgets"):
        from tqdm.auto import tqdm as kind
    elif "ipykernel" in sys.modules:
        layout = {"file": sys.stdout, "ncols": 100}  # A notebook shows stderr as an error.

    if not shown or bars_are_hidden.get():
        layout = {"disable": True}

    class Bar(kind):
        monitor_interval = 0  # tqdm's monitor is a thread that would outlive the run.

    return Bar(total=total, initial=min(step, total), unit=unit, mininterval=0.5, miniters=1, **layout)
