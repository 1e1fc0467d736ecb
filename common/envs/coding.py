"""Quick ways between an env's values and the agent's, for the steps that are repeated most."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sotarl.common.spec import ActionSpec, ObservationSpec, Part

Encoder = Callable[[Any], np.ndarray]


def quickest_encoder(parts: Sequence[Part]) -> Encoder | None:
    """For an observation of one array. None if it has more."""
    if len(parts) > 1:
        return None
    (part,) = parts
    shape = part.shape
    if part.kind != "values" or part.path or len(shape) != 1 or part.dtype == "uint8":
        return part.encode

    def encode_vector(observation: Any) -> np.ndarray:
        if type(observation) is np.ndarray and observation.shape == shape and observation.dtype.kind == "f":
            return observation.astype(np.float32)
        return part.encode(observation)

    return encode_vector


def batch_encoder(spec: ObservationSpec, count: int) -> Encoder:
    """`spec.encode_rows` for `count` rows."""
    if len(spec.parts) > 1:
        return lambda observations: spec.encode_rows(observations, count)
    rows = spec.parts[0].repeated(count)
    shape = (count, *spec.parts[0].encoded_shape)
    return lambda observations: rows.encode(observations).reshape(shape)


def decode_rows(spec: ActionSpec, actions: np.ndarray) -> Any:
    """`spec.decode` for actions [count, size]. Each array of the result has that first axis."""
    centre, scale, low, high = spec.affine
    if spec.kind == "continuous":
        values = np.minimum(np.maximum(centre + scale * actions, low), high)
    else:
        values = low + actions
    if spec.parts:
        return spec.unflatten(values)
    return values.astype(spec.dtype).reshape(len(actions), *spec.shape)
