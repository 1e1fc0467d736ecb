"""What a run asks of a dataset's reader."""

from dataclasses import dataclass, field

from sotarl.common.spec import Spec


@dataclass(frozen=True)
class Request:
    # The spaces to read the data for. With None, the data gives them.
    spec: Spec | None
    # Whether `spec` is an env's. Otherwise it is that of a stored run with no env.
    has_env: bool
    # The kind of action that is wanted when `spec` is None.
    discrete: bool
    max_episode_steps: int | None
    # Whether to believe a file's timeouts and next observations, as the first release did.
    as_released: bool = False
    # Readers add a sentence for each thing that they assumed or left out.
    notes: list[str] = field(default_factory=list)

    def note_unread(self, keys: list[str]) -> None:
        if keys:
            self.notes.append(f"Not read: {', '.join(keys)}.")
