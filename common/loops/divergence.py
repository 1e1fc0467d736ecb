"""Finds where a non-finite number began. By the time that the host looks, it has spread to every weight."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from sotarl.common.errors import NonFiniteError
from sotarl.common.nn.optim import Optimizer

HOW_TO_TRACE = (
    "To find the operation, train with compile.compile=false after torch.autograd.set_detect_anomaly(True)."
)


class Divergence:
    """Notes, as a part of each optimiser's step, which loss or gradient is the first to be non-finite."""

    def __init__(self, cfg: Any, agent: nn.Module, device: torch.device) -> None:
        self.cfg = cfg
        # Each optimiser's name, and then the names of the weights whose gradients it watches.
        self.names = [""]
        self.losses: set[int] = set()
        # A place in `names`.
        self.first = torch.zeros((), dtype=torch.long, device=device)
        weight_names = {id(weight): name for name, weight in agent.named_parameters()}
        for name, optimizer in agent.named_modules():
            if not isinstance(optimizer, Optimizer):
                continue
            # A bias's gradient is short, and shows all that reaches its layer. Later layers come first.
            weights = list(enumerate(optimizer.params))[::-1]
            watched = dict([(index, weight) for index, weight in weights if _is_short(weight)] or weights)
            optimizer.watch_gradients = functools.partial(self._note, len(self.names), list(watched))
            self.losses.add(len(self.names))
            self.names += [name, *(weight_names.get(id(weight), name) for weight in watched.values())]

    def _note(self, start: int, watched: list[int], loss: Tensor, grads: dict[int, Tensor]) -> None:
        sums = [grads[index].sum() if index in grads else loss for index in watched]
        is_bad = ~torch.stack([value.float().reshape(()) for value in [loss, *sums]]).isfinite()
        is_first = (self.first == 0) & is_bad.any()
        self.first.copy_(torch.where(is_first, start + is_bad.int().argmax(), self.first))

    def check(self, step: int, sign: str | None = None) -> None:
        """Raises if a loss or a gradient has been non-finite, or if there is another `sign` of that."""
        first = int(self.first)
        if first and first not in self.losses:
            raise NonFiniteError(
                f"Training diverged by step {step}: the gradient of {self.names[first]} became non-finite "
                "while its loss was finite. Look for a root, logarithm or division at 0 in that loss, also "
                f"in a branch that torch.where drops. {HOW_TO_TRACE} If the losses had grown large, lower "
                "optim.lr."
            )
        if not first and sign is None:
            return
        what = f": {sign} at step {step}" if sign else f" by step {step}"
        origin = f" It began in the loss of the optimiser '{self.names[first]}'." if first else ""
        keys = ("optim.max_grad_norm", "env.normalize_observation", "env.normalize_reward")
        unset = [key for key in keys if not functools.reduce(getattr, key.split("."), self.cfg)]
        advice = f", or set {' or '.join(unset)}" if unset else ""
        raise NonFiniteError(f"Training diverged{what}.{origin} Lower optim.lr{advice}. {HOW_TO_TRACE}")


def _is_short(weight: Tensor) -> bool:
    """A vector, or one row for each member of an ensemble."""
    return weight.ndim <= 1 or weight.shape[-2] == 1
