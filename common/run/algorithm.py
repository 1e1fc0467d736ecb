"""An agent class, with what a run records about its code."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from sotarl.common.agent import Agent


class Named(Protocol):
    """How a run's summary names its algorithm."""

    @property
    def name(self) -> str: ...

    @property
    def variant(self) -> str | None: ...

    @property
    def source_hash(self) -> str: ...


@dataclass(frozen=True)
class Algorithm:
    agent_type: type["Agent"]
    # The script whose YAML gave the defaults.
    name: str
    # `file:Class`, if the class is the user's own. It is shown to users, and never imported.
    variant: str | None
    # The text of each file that the run keeps a copy of.
    sources: dict[str, str]
    # Tells one version of the class from another.
    class_hash: str
    # The function in `sources` that makes the evaluation env, where the config cannot name it.
    env_function: str | None = None
    # Tells one version of the run's code from another: the class, and the user's other code.
    source_hash: str = ""

    @property
    def label(self) -> str:
        return self.variant or self.name


def plain_attributes(agent_type: type) -> dict[str, Any]:
    """The class's own numbers, flags and texts. A script may set them after the class is defined."""
    return {
        name: value
        for name, value in vars(agent_type).items()
        if type(value) in (bool, int, float, str, type(None)) and not name.startswith("_")
    }


def short_hash(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
