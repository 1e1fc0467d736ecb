"""Where the goals are in an encoded observation."""

import numpy as np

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
        self.part = achieved
        self.achieved = _columns(spec, achieved)
        self.desired = _columns(spec, desired)
        self.width = self.achieved.stop - self.achieved.start
        self.dtype = spec.zeros(1).dtype

    def decode(self, goals: np.ndarray) -> np.ndarray:
        """Encoded goals [rows, width] in their space's own shape and dtype."""
        part = self.part
        values = goals.view(np.float32)
        if part.kind == "categories":
            columns = values.nonzero()[1].reshape(len(goals), len(part.counts))
            values = columns - (np.cumsum(part.counts) - part.counts) + part.starts
        return values.astype(part.dtype or np.float32).reshape(len(goals), *part.shape)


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


def _columns(spec: ObservationSpec, part: Part) -> slice:
    earlier = spec.parts[: spec.parts.index(part)]
    start = sum(other.encoded_shape[0] for other in earlier if not other.is_image)
    columns_per_value = 1 if spec.image_shape is None else 4
    return slice(columns_per_value * start, columns_per_value * (start + part.encoded_shape[0]))
