"""A random stream whose whole state is a tensor, so eager and compiled code draw the same numbers.

torch.Generator cannot be traced. This runs 256 Lehmer generators side by side, each from its own random start.
"""

import numpy as np
import torch
from torch import Tensor

MODULUS = 2**40 - 87  # a prime
# A primitive root, picked by the spectral test. It is under 2**23, so no product overflows an int64.
MULTIPLIER = 7162120
LANES = 256


class RandomStream:
    def __init__(self, seed: int | None, device: torch.device) -> None:
        starts = np.random.default_rng(seed).integers(1, MODULUS, LANES)
        self.lanes = torch.tensor(starts, device=device)
        # As tensors, because an eager operation takes as long again to wrap a Python number.
        self._multiplier = torch.tensor(MULTIPLIER, device=device)
        self._modulus = torch.tensor(MODULUS, device=device)

    def integers(self, count: int) -> Tensor:
        """`count` integers in [1, MODULUS)."""
        draws = [self.lanes]
        for _ in range(0, count, LANES):
            draws.append((draws[-1] * self._multiplier).remainder_(self._modulus))
        self.lanes.copy_(draws[-1])
        drawn = draws[1] if count <= LANES else torch.cat(draws[1:])
        return drawn if count % LANES == 0 else drawn[:count]

    def fractions(self, count: int) -> Tensor:
        """`count` float64 numbers strictly between 0 and 1."""
        return self.integers(count).double() / self._modulus
