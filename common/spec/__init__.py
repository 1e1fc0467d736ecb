"""What an agent sees and does, and how that maps to an env's own values.

These are plain data, so a saved policy carries them and needs no env.
"""

from sotarl.common.spec.actions import ActionKind, ActionPart, ActionSpec
from sotarl.common.spec.env import Spec, TableNames, TransitionArrays, empty_transitions
from sotarl.common.spec.masks import ActionMask
from sotarl.common.spec.observations import LeftOut, ObservationSpec
from sotarl.common.spec.parts import Part

__all__ = [
    "ActionKind",
    "ActionMask",
    "ActionPart",
    "ActionSpec",
    "LeftOut",
    "ObservationSpec",
    "Part",
    "Spec",
    "TableNames",
    "TransitionArrays",
    "empty_transitions",
]
