"""The keys that say which columns of a table, or features of a recording, hold what."""

from pydantic import Field

from sotarl.common.config.sections import Section

# A name, a glob such as sensor_*, or a list of those.
ColumnNames = str | list[str] | None


class ColumnsConfig(Section):
    observation: ColumnNames = Field(
        default=None,
        description="A table's observation columns, or LeRobot's or robomimic's features: a name, a glob or "
        "a list. null is obs*, or all of a recording's observations.",
    )
    action: ColumnNames = Field(default=None, description="Its action columns. null is action*.")
    discrete: ColumnNames = Field(
        default=None,
        description="With no env, the action's columns or arrays that are choices. The others are "
        "continuous, unless they hold labels. null leaves it to the script and the data.",
    )
    reward: ColumnNames = Field(default=None, description="Its reward column. null is reward.")
    terminated: ColumnNames = Field(
        default=None, description="Its flag for an episode that ended by itself. null is terminated."
    )
    truncated: ColumnNames = Field(
        default=None, description="Its flag for an episode that was cut short. null is truncated."
    )
    episode: ColumnNames = Field(
        default=None, description="Its column, or columns, with the episode's id. null is episode."
    )
    time: ColumnNames = Field(
        default=None,
        description="Its column, or columns, to sort each episode's rows by. null keeps the saved order, and "
        "refuses rows that seem out of order. [] keeps it with no check.",
    )
    labels: list[str] | None = Field(
        default=None,
        description="The labels of its actions, in the order of the env's numbers. With no env, null is "
        "alphabetical.",
    )
    subset: str | list[int] | None = Field(
        default=None,
        description="The episodes to read. For robomimic, a mask's name. For LeRobot, a list of their "
        "numbers, or `downloaded` for those whose files are there. null is all.",
    )

    def patterns(self, key: str) -> list[str]:
        names = getattr(self, key)
        return [names] if isinstance(names, str) else names or []
