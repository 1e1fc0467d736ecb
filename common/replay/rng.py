"""A random stream whose whole state is a tensor, so eager and compiled code draw the same numbers.

torch.Generator cannot be traced. This runs 256 Lehmer generators side by side, each from a random start.
"""

import numpy as np
import torch

from sotarl.common.replay.arrays import Array, InPlaceTensor, cast, library

MODULUS = 2**40 - 87  # A prime.
# A primitive root, picked by the spectral test. It is under 2**23, so no product overflows an int64.
MULTIPLIER = 7162120
LANES = 256


class RandomStream:
    def __init__(self, seed: int | None, device: torch.device) -> None:
        starts = np.random.default_rng(seed).integers(1, MODULUS, LANES)
        self.lanes = InPlaceTensor(torch.tensor(starts, device=device))

    def integers(self, count: int) -> Array:
        """`count` integers in [1, MODULUS)."""
        lanes = self.lanes()
        draws = [lanes * MULTIPLIER % MODULUS]
        while len(draws) * LANES < count:
            draws.append(draws[-1] * MULTIPLIER % MODULUS)
        lanes[...] = draws[-1]
        if count <= LANES:
            return draws[0][:count]
        return library(lanes).concatenate(draws)[:count]

    def fractions(self, count: int) -> Array:
        """`count` float64 numbers strictly between 0 and 1."""
        return cast(self.integers(count), "float64") / MODULUS
