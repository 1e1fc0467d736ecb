"""An env's observations and actions together."""

from pydantic import BaseModel

from sotarl.common.spec.actions import ActionSpec
from sotarl.common.spec.observations import ObservationSpec


class Spec(BaseModel, frozen=True):
    observation: ObservationSpec
    action: ActionSpec

    def stacked(self, depth: int) -> "Spec":
        """For observations that hold the last `depth` of these."""
        parts = tuple(part.repeated(depth) for part in self.observation.parts)
        one_image = len(parts) == 1 and parts[0].is_image
        observation = ObservationSpec(
            parts=parts, frame_stack=depth if one_image else 1, left_out=self.observation.left_out
        )
        return Spec(observation=observation, action=self.action)

    def read_as(self, stored: "Spec | None") -> "Spec":
        """With a stored run's reading of the observations, if that run had the same space."""
        if stored is None or not stored.observation.has_same_space(self.observation):
            return self
        return Spec(observation=stored.observation, action=self.action)

    def describe(self) -> str:
        """How each part of the observation, and the action, was read: one line each."""
        return "\n".join([*self.observation.describe(), self.action.describe()])

    def differences(self, other: "Spec", action_bounds: bool = True) -> list[str]:
        """What changed from this spec to the newer `other`, in sentences. None if an agent fits both.

        `action_bounds=False` is for an agent that took its bounds from a dataset.
        """
        changed = self.observation.differences(other.observation)
        return changed + self.action.differences(other.action, action_bounds)
