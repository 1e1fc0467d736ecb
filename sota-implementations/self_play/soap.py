"""SOAP: Vyas et al., 2024, https://arxiv.org/abs/2409.11321

It is Adam along the eigenvectors of a matrix's gradients. A board's cells are much alike in most positions,
so Adam alone is slow to find the few patterns that decide a game.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sotarl.common.config import OptimConfig
from sotarl.common.nn.optim import Adam, Gradients

BETAS = (0.9, 0.99)
EPS = 1e-6
COVARIANCE_DECAY = 0.985
REFRESH_INTERVAL = 16


class Basis(nn.Module):
    """For one side of a matrix: the running covariance of its gradients, and the latest eigenvectors."""

    covariance: Tensor
    vectors: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("covariance", torch.zeros(size, size))
        self.register_buffer("vectors", torch.eye(size))

    def observe(self, grad: Tensor) -> None:
        self.covariance.lerp_(grad @ grad.T, 1 - COVARIANCE_DECAY)

    def refresh(self) -> None:
        # After a divergence eigh would raise, before the run could name the cause.
        covariance = self.covariance.cpu().double().nan_to_num(0, 0, 0)
        self.vectors.copy_(torch.linalg.eigh(covariance).eigenvectors)


class Soap(Adam):
    """SOAP for the weights in `matrices`, and Adam for the other parameters."""

    def __init__(self, parameters: Iterable[Tensor], cfg: OptimConfig, matrices: list[Tensor]) -> None:
        super().__init__(parameters, cfg, eps=1e-5)
        self.matrix_places = [i for i, own in enumerate(self.params) if any(own is x for x in matrices)]
        self.left = nn.ModuleList(Basis(self.params[i].shape[0]) for i in self.matrix_places)
        self.right = nn.ModuleList(Basis(self.params[i].shape[1]) for i in self.matrix_places)

    def apply_gradients(self, grads: Gradients) -> None:
        places = self.matrix_places
        super().apply_gradients([None if index in places else grad for index, grad in enumerate(grads)])
        for group in self.groups([grad if index in places else None for index, grad in enumerate(grads)]):
            for index in group.indices:
                self.params[index].sub_(group.lr * self._direction(index, grads[index]))

    def _direction(self, index: int, grad: Tensor) -> Tensor:
        left: Basis = self.left[self.matrix_places.index(index)]  # type: ignore[assignment]
        right: Basis = self.right[self.matrix_places.index(index)]  # type: ignore[assignment]
        left.observe(grad)
        right.observe(grad.T)
        # The mean is kept in the weight's own axes, so it stays true when the eigenvectors move.
        mean = self.means[index].lerp_(grad, 1 - BETAS[0])
        mean, grad = (left.vectors.T @ each @ right.vectors for each in (mean, grad))
        square = self.squares[index].lerp_(grad.square(), 1 - BETAS[1])
        mean_bias, square_bias = (1 - beta**self.steps for beta in BETAS)
        return left.vectors @ (mean / mean_bias / ((square / square_bias).sqrt() + EPS)) @ right.vectors.T

    def refresh(self, updates: int) -> None:
        """Call it after each update, outside the graph. At first the eigenvectors move quickly."""
        if updates < REFRESH_INTERVAL or updates % REFRESH_INTERVAL == 0:
            for basis in [*self.left, *self.right]:
                basis.refresh()
