"""An agent class, with what a run records about its code."""

import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from sotarl.common.agent import Agent


class Named(Protocol):
    """How a run's summary names its algorithm."""

    @property
    def name(self) -> str: ...

    @property
    def variant(self) -> str | None: ...


@dataclass(frozen=True)
class Algorithm:
    agent_type: type["Agent"]
    # The script whose YAML gave the defaults.
    name: str
    # `file:Class`, if the class is the user's own. It is shown to users, and never imported.
    variant: str | None
    # The text of each file that the run keeps a copy of.
    sources: dict[str, str]
    # These tell versions apart: of the class's text, of that without its comments, of a user's encoder, and
    # of all the text that the run keeps.
    class_hash: str
    code_hash: str
    encoder_hash: str | None
    script_hash: str
    # The function in `sources` that makes the evaluation env, where the config cannot name it.
    env_function: str | None = None
    # Entries of a policy file, which say how to build the user's classes again from `sources`.
    for_loading: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.variant or self.name


def short_hash(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
