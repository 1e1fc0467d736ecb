"""Turns what a backend gives into the arrays that agents see, each row with its action mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sotarl.common.envs.base import Backend
from sotarl.common.envs.info import row_info
from sotarl.common.envs.masks import no_mask
from sotarl.common.spec import Spec
from sotarl.common.spec.masks import MASK_KEY
from sotarl.common.spec.observations import add_mask

# For each row, whether its episode terminated, and whether it ended in any way. None where all go on.
Ends = tuple[np.ndarray, np.ndarray] | None


class Encoder:
    def __init__(self, spec: Spec, backend: Backend) -> None:
        self.spec = spec
        self.backend = backend
        self.mask = spec.observation.mask
        self.plain = spec.observation.model_copy(update={"mask": None})
        part, *others = self.plain.parts
        is_vector = not others and not part.path and part.kind == "values" and len(part.shape) == 1
        # The size of an observation that is one vector, which one call of NumPy encodes.
        self.vector_size = part.shape[0] if is_vector and part.dtype != "uint8" else None

    def __call__(self, observations: Any, info: Any, rows: Sequence[int], ends: Ends = None) -> np.ndarray:
        """The observations are those of the envs `rows`."""
        encoded = self._without_mask(observations, len(rows))
        if self.mask is None:
            return encoded
        return add_mask(encoded, self._flags(observations, info, rows, ends))

    def _without_mask(self, observations: Any, count: int) -> np.ndarray:
        if self.vector_size and type(observations) in (list, np.ndarray):
            try:
                encoded = np.array(observations, np.float32)
                if encoded.shape == (count, self.vector_size):
                    return encoded
            except (TypeError, ValueError, RuntimeError):
                pass  # The slower way takes tensors too, and names a misfit.
        if type(observations) is list:
            return np.array([self.plain.encode(row) for row in observations])
        return self.plain.encode_rows(observations, count)

    def _flags(self, observations: Any, info: Any, rows: Sequence[int], ends: Ends) -> np.ndarray:
        mask = self.mask
        assert mask is not None
        if mask.parts and type(observations) is list:
            return np.concatenate([mask.read(row, None, 1) for row in observations])
        if mask.parts:
            return mask.read(observations, None, len(rows))
        if type(info) not in (list, tuple) and MASK_KEY in info and np.all(info.get(f"_{MASK_KEY}", True)):
            return mask.read(None, info[MASK_KEY], len(rows))
        given = [row_info(info, place, [MASK_KEY]).get(MASK_KEY) for place in range(len(rows))]
        # An env may be unable to give a mask after a termination. No action follows any last observation.
        lacking = [place for place, x in enumerate(given) if x is None and not (ends and ends[0][place])]
        if lacking and (answers := self.backend.action_masks([rows[place] for place in lacking])):
            for place, flags in zip(lacking, answers, strict=True):
                given[place] = flags
        elif any(not (ends and ends[1][place]) for place in lacking):
            raise no_mask(self.spec)
        each = [np.ones((1, mask.size), bool) if x is None else mask.read(None, x, 1) for x in given]
        return each[0] if len(each) == 1 else np.concatenate(each)
