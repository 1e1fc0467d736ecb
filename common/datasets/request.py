"""What a run asks of a dataset's reader."""

from dataclasses import dataclass, field

from sotarl.common.config.columns import ColumnsConfig
from sotarl.common.spec import Spec, TableNames


@dataclass(frozen=True)
class Request:
    # The spaces to read the data for. With None, the data gives them.
    spec: Spec | None = None
    # Whether `spec` is an env's. Otherwise it is that of a stored run with no env.
    has_env: bool = False
    # The kind of action that is wanted when `spec` is None. None takes any, as the data suggests.
    discrete: bool | None = None
    # In a table: the column that each of the action's values came from, and those that hold labels.
    action_names: tuple[str, ...] = ()
    labelled: tuple[str, ...] = ()
    max_episode_steps: int | None = None
    # If false, data with no rewards gets zeros, and need not mark its episodes.
    needs_rewards: bool = True
    # Whether it learns from consecutive rows even with no rewards, as chunks of actions do.
    needs_order: bool = False
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    # Those of the table that saved networks were trained on.
    stored_names: TableNames | None = None
    # Whether the action bounds of `spec` grow to hold the data's, as they came from other data.
    widens_actions: bool = False
    # The env that the run names, even if it is not built.
    env_name: str | None = None
    # The longer side that a recording's cameras are resized to, where no spec says.
    image_size: int | None = None
    # A run that continues may change these two, to keep the reading that it began with.
    # If false, nothing is refused or corrected for being in doubt, and a table's parts are sorted as text.
    checks_meaning: bool = True
    # If true, only D4RL's keys are read, and the file's timeouts and next observations are believed.
    is_plain_d4rl: bool = False
    # Readers add a sentence for each thing that they assumed or left out.
    notes: list[str] = field(default_factory=list)

    @property
    def doubts_order(self) -> bool:
        return (self.needs_rewards or self.needs_order) and self.columns.time != [] and self.checks_meaning

    @property
    def owner(self) -> str:
        """What messages say that the spaces belong to."""
        return "the env" if self.has_env else "the saved policy" if self.spec else "the file"

    def misfit(self, with_env: str = "Check env.name.") -> str:
        """The advice for data that does not fit those spaces."""
        without_env = "Give data like that of its own run, or train a new policy, without pretrained=."
        return with_env if self.has_env else without_env if self.spec else "Record it again."

    def note_unread(self, keys: list[str]) -> None:
        if keys:
            self.notes.append(f"Not read: {', '.join(keys)}.")
