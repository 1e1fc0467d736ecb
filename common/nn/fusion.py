"""A hint on what the compiler should not fuse."""

import torch
from torch import Tensor


def computed_once(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Two or more tensors, broadcast together and stored.

    Inductor repeats a small tensor's arithmetic, roots and divisions included, for each element of a large
    one that it is broadcast to. What is stacked, it keeps in memory.
    """
    return torch.stack(torch.broadcast_tensors(*tensors)).unbind()
