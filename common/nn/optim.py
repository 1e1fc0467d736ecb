"""Optimisers whose whole step, gradients included, can be part of a compiled graph."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sotarl.common.config import OptimConfig


def _norm(grads: list[Tensor]) -> Tensor:
    if torch.compiler.is_compiling():  # These fuse, and `_foreach_norm` does not.
        return sum((grad.square().sum() for grad in grads[1:]), grads[0].square().sum()).sqrt()
    return torch.stack(torch._foreach_norm(grads)).norm()


def _once(*scalars: Tensor) -> Tensor:
    """Stores them in float32. Inductor would otherwise work them out again for each weight."""
    return torch.stack([scalar.float() for scalar in scalars])


class PerParameter(nn.Module):
    """One buffer for each parameter."""

    def __init__(self, parameters: list[Tensor], fill: float) -> None:
        super().__init__()
        self.first_value = fill
        for index, parameter in enumerate(parameters):
            self.register_buffer(str(index), torch.full_like(parameter, fill))

    def __getitem__(self, index: int) -> Tensor:
        return getattr(self, str(index))

    def reset(self) -> None:
        for buffer in self.buffers():
            buffer.fill_(self.first_value)


class Optimizer(nn.Module, ABC):
    """A module, so that its state moves, saves and loads with the agent that holds it."""

    lr: Tensor
    steps: Tensor
    # Whether the rate falls to 0 over the budget along half a cosine, whatever `optim.anneal_lr` says.
    cosine = False

    def __init__(self, parameters: Iterable[Tensor], cfg: OptimConfig, lr: float | None) -> None:
        super().__init__()
        self.params = list(parameters)
        self.base_lr = cfg.lr if lr is None else lr
        self.anneal_lr = cfg.anneal_lr
        self.max_grad_norm = cfg.max_grad_norm
        # A tensor, so that a new rate needs no new graph.
        self.register_buffer("lr", torch.tensor(self.base_lr), persistent=False)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def schedule(self, progress: float) -> None:
        if self.cosine:
            self.lr.fill_(self.base_lr * (1 + math.cos(math.pi * progress)) / 2)
        elif self.anneal_lr:
            self.lr.fill_(self.base_lr * (1 - progress))

    def reset(self) -> None:
        """Forgets every step so far, in place. The rate keeps its place in the schedule."""
        self.steps.zero_()
        for state in self.children():
            if isinstance(state, PerParameter):
                state.reset()

    def minimize(self, loss: Tensor) -> None:
        """One step on `loss`. Only this optimiser's parameters get gradients."""
        with torch.autocast(loss.device.type, enabled=False), torch.no_grad():
            grads = [grad.contiguous() for grad in torch.autograd.grad(loss, self.params)]
            if self.max_grad_norm is not None:
                norm = _norm(grads)
                scale, _ = _once((self.max_grad_norm / (norm + 1e-6)).clamp(max=1), norm)
                grads = list(torch._foreach_mul(grads, scale))
            self.steps += 1
            self.apply_gradients(grads)

    @abstractmethod
    def apply_gradients(self, grads: list[Tensor]) -> None: ...


class Adam(Optimizer):
    """`torch.optim.Adam`, with the rate, annealing and clipping of the `optim` section."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        cfg: OptimConfig,
        *,
        lr: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, cfg, lr)
        self.betas = betas
        self.eps = eps
        self.weight_decay = weight_decay
        self.means = PerParameter(self.params, 0)
        self.squares = PerParameter(self.params, 0)

    def apply_gradients(self, grads: list[Tensor]) -> None:
        beta1, beta2 = self.betas
        means = list(self.means.buffers())
        squares = list(self.squares.buffers())
        if not torch.compiler.is_compiling():
            # The same step as below, in one kernel, which the compiler cannot see into.
            torch._fused_adam_(
                self.params, grads, means, squares, [], [self.steps.float()] * len(grads),
                lr=self.lr, beta1=beta1, beta2=beta2, eps=self.eps, weight_decay=self.weight_decay,
                amsgrad=False, maximize=False,
            )  # fmt: skip
            return
        root = (1 - beta2 ** self.steps.double()).sqrt()
        step_size, eps = _once(self.lr * root / (1 - beta1 ** self.steps.double()), self.eps * root)
        for parameter, grad, mean, square in zip(self.params, grads, means, squares, strict=True):
            if self.weight_decay:
                grad = grad + self.weight_decay * parameter
            mean.copy_(beta1 * mean + (1 - beta1) * grad)
            square.copy_(beta2 * square + (1 - beta2) * grad * grad)
            parameter.sub_(step_size * mean / (square.sqrt() + eps))


class RMSProp(Optimizer):
    """RMSProp as A2C and DQN were published with it: `eps` is inside the root, unlike PyTorch's.

    `centered` divides by the gradient's spread rather than its size. `initial` starts the mean square.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        cfg: OptimConfig,
        *,
        decay: float,
        eps: float,
        centered: bool = False,
        initial: float = 0.0,
    ) -> None:
        super().__init__(parameters, cfg, None)
        self.decay = decay
        self.eps = eps
        self.squares = PerParameter(self.params, initial)
        self.means = PerParameter(self.params, 0) if centered else None

    def apply_gradients(self, grads: list[Tensor]) -> None:
        for index, (parameter, grad) in enumerate(zip(self.params, grads, strict=True)):
            spread = self.squares[index].lerp_(grad.square(), 1 - self.decay)
            if self.means is not None:
                mean = self.means[index].lerp_(grad, 1 - self.decay)
                spread = (spread - mean.square()).clamp(min=0)
            parameter.sub_(self.lr * grad * (spread + self.eps).rsqrt())


class AdamW(Optimizer):
    """Adam with decoupled weight decay, and a rate that rises linearly over the first `warmup` steps."""

    betas = (0.9, 0.999)
    eps = 1e-8

    def __init__(self, parameters: Iterable[Tensor], cfg: OptimConfig, *, decay: float, warmup: int) -> None:
        super().__init__(parameters, cfg, None)
        self.decay = decay
        self.warmup = warmup
        self.means = PerParameter(self.params, 0)
        self.squares = PerParameter(self.params, 0)

    def apply_gradients(self, grads: list[Tensor]) -> None:
        beta1, beta2 = self.betas
        warmth = (self.steps / max(self.warmup, 1)).clamp(max=1)
        lr, *biases = _once(self.lr * warmth, *(1 - beta ** self.steps.double() for beta in self.betas))
        for index, (parameter, grad) in enumerate(zip(self.params, grads, strict=True)):
            mean = self.means[index].lerp_(grad, 1 - beta1)
            square = self.squares[index].lerp_(grad.square(), 1 - beta2)
            parameter.sub_(lr * self.direction(parameter, mean, square, biases))

    def direction(self, parameter: Tensor, mean: Tensor, square: Tensor, biases: list[Tensor]) -> Tensor:
        return mean / biases[0] / ((square / biases[1]).sqrt() + self.eps) + self.decay * parameter


class LAMB(AdamW):
    """You et al., 2019: each tensor moves by `lr` times its own norm, which counts as at most 10."""

    def direction(self, parameter: Tensor, mean: Tensor, square: Tensor, biases: list[Tensor]) -> Tensor:
        step = mean / (square.sqrt() + self.eps) + self.decay * parameter
        size = parameter.norm().clamp(max=10)
        step_size = step.norm()
        return step * torch.where((size > 0) & (step_size > 0), size / step_size, 1)
