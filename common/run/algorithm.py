"""An agent class, with what a run records about its code."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tqdm import tqdm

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
    # These tell versions apart: of the class, of a user's encoder, and of all of the run's code.
    class_hash: str
    encoder_hash: str | None
    script_hash: str
    # The function in `sources` that makes the evaluation env, where the config cannot name it.
    env_function: str | None = None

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


def note_changed_encoder(policy: dict[str, Any], encoder_hash: str | None, origin: Path) -> None:
    """`policy` is what a policy file holds."""
    if policy.get("encoder_hash") not in (None, encoder_hash):
        tqdm.write(
            f"The encoder's code is not that of {policy['config']['network']['encoder']} when it trained "
            f"{origin}. The saved weights may act differently with it."
        )


def short_hash(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
