"""The squared TD error of an ensemble of critics."""

from tensordict import TensorDict
from torch import Tensor


def squared_td_error(batch: TensorDict, q: Tensor, target: Tensor) -> Tensor:
    """The weighted mean over the batch, summed over the critics. `q` is [critics, B, 1], `target` is [B, 1].

    It also sets `batch["td_error"]`, for prioritised replay.
    """
    error = q - target
    batch["td_error"] = error.detach().abs().amax(0).squeeze(-1)
    return (batch["weight"] * error.square()).sum(0).mean()
