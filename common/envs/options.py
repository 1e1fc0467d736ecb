"""What a run asks of its envs, beyond the `env` section."""

from dataclasses import dataclass, field

from sotarl.common.envs.given import GivenEnv
from sotarl.common.envs.notices import Notices
from sotarl.common.spec import Spec


@dataclass(frozen=True)
class EnvOptions:
    # If set, the envs come from it, and `env.name` and `env.library` are ignored.
    given: GivenEnv | None = None
    # Numbers to take from each episode's last `info`.
    info_keys: tuple[str, ...] = ()
    # Entries to take from every step's `info`, with their shapes.
    extras: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # A stored run's reading of the spaces. It is used if the env still has the same ones.
    spec: Spec | None = None
    # Share one among all of a run's envs, so that each notice is printed once.
    notices: Notices = field(default_factory=Notices, compare=False)
