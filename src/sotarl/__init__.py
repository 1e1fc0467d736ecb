"""Fast, faithful, resumable reinforcement learning in PyTorch. docs/architecture.md lists the public API."""

import importlib
from typing import TYPE_CHECKING, Any

from sotarl.common.errors import UserError

if TYPE_CHECKING:
    from sotarl.cli.launch import main
    from sotarl.policy import Policy, load_policy

__all__ = ["Policy", "UserError", "load_policy", "main"]

# Imported on first use, so that `sotarl --help` does not wait for torch.
_MODULES = {"main": "cli.launch", "Policy": "policy", "load_policy": "policy"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sotarl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"sotarl.{_MODULES[name]}"), name)
