"""Where the goals are in an encoded observation."""

from sotarl.common.errors import UserError
from sotarl.common.spec.observations import ObservationSpec
from sotarl.common.spec.parts import Part

GOAL_KEYS = ("achieved_goal", "desired_goal")


class GoalLayout:
    """`achieved` and `desired` are columns of an encoded observation. Beside an image, those are bytes."""

    def __init__(self, spec: ObservationSpec) -> None:
        achieved, desired = (_find_goal(spec, key) for key in GOAL_KEYS)
        if achieved.differences(desired):
            raise UserError(
                f"replay_buffer.her=true puts an achieved goal in place of the desired one, but "
                f"{achieved.name} is {achieved.space()} and {desired.name} is {desired.space()}. Give both "
                "the same space."
            )
        self.achieved = spec.columns[achieved.path]
        self.desired = spec.columns[desired.path]
        self.width = self.achieved.stop - self.achieved.start
        self.dtype = spec.zeros(1).dtype
        # From encoded goals [rows, width] to their space's own shape and dtype.
        self.decode = achieved.decode


def _find_goal(spec: ObservationSpec, key: str) -> Part:
    for part in spec.parts:
        if part.path == (key,) and not part.is_image:
            return part
    if any(part.path[:1] == (key,) for part in spec.parts):
        raise UserError(
            f"replay_buffer.her=true needs observation['{key}'] to be one array of numbers, not an image or "
            "a nested space. Make it a Box of features, with a wrapper that has its own compute_reward."
        )
    raise UserError(
        "replay_buffer.her=true needs a Dict observation with 'achieved_goal' and 'desired_goal', but "
        f"this env has only {', '.join(part.name for part in spec.parts)}. Use a goal env, without "
        "wrappers that flatten or replace its observations, or set replay_buffer.her=false."
    )
