"""Fast, faithful, resumable reinforcement learning in PyTorch. docs/architecture.md lists the public API."""

import importlib
from typing import TYPE_CHECKING, Any

from sotarl.common.errors import UserError
from sotarl.common.process_state import collection_paused

if TYPE_CHECKING:
    from sotarl.api import Run, evaluate, train
    from sotarl.cli.launch import main
    from sotarl.policy import Policy, load_policy

__all__ = ["Policy", "Run", "UserError", "evaluate", "load_policy", "main", "train"]

# Imported on first use, so that `sotarl --help` does not wait for torch.
_MODULES = {
    "Policy": "sotarl.policy",
    "Run": "sotarl.api",
    "evaluate": "sotarl.api",
    "load_policy": "sotarl.policy",
    "main": "sotarl.cli.launch",
    "train": "sotarl.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sotarl' has no attribute '{name}'")
    with collection_paused():
        return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
