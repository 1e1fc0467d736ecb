"""The arrays that hold steps of envs."""

import numpy as np

from sotarl.common.spec.env import Spec

# Arrays [envs, steps, ...] under TorchRL's keys. A TensorDict costs too much to build at every step.
TransitionArrays = dict[str | tuple[str, str], np.ndarray]


def empty_transitions(spec: Spec, envs: int, steps: int) -> TransitionArrays:
    return {
        "observation": spec.observation.zeros(envs, steps),
        "action": spec.action.zeros(envs, steps),
        ("next", "observation"): spec.observation.zeros(envs, steps),
        ("next", "reward"): np.zeros((envs, steps, 1), np.float32),
        ("next", "terminated"): np.zeros((envs, steps, 1), bool),
        ("next", "done"): np.zeros((envs, steps, 1), bool),
    }
