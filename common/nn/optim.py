"""Optimisers whose whole step, gradients included, can be part of a compiled graph."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sotarl.common.config import OptimConfig
from sotarl.common.errors import UserError
from sotarl.common.nn.fusion import computed_once
from sotarl.common.ranks import Ranks

# One for each of an optimiser's parameters. It is None for one that is frozen, or that the loss does not use.
Gradients = list[Any]
LARGEST_LAMB_NORM = 10


def actor_settings(cfg: Any) -> OptimConfig:
    """The `optim` section with the actor's learning rate and schedule, from the keys of `ActorOptim`."""
    if type(cfg).model_fields.keys().isdisjoint({"actor_lr_ratio", "cosine_actor_lr"}):
        return cfg  # The defaults of a new algorithm, in configs/generic/, have one learning rate.
    cosine_lr = cfg.cosine_actor_lr or cfg.cosine_lr
    return cfg.model_copy(update={"lr": cfg.lr * cfg.actor_lr_ratio, "cosine_lr": cosine_lr})


def torch_optimizers(agent: nn.Module) -> dict[str, Any]:
    """The `torch.optim` optimisers and schedulers that an agent holds, also in lists and dicts, by name."""
    found = {}
    for path, module in agent.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, dict):
                value = list(value.values())
            for index, item in enumerate(value if isinstance(value, list | tuple) else [value]):
                if isinstance(item, torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler):
                    found[f"{path or 'self'}.{name}[{index}]"] = item
    return found


def _scheduled_share(cfg: OptimConfig, progress: float) -> float:
    """The share of the first learning rate that is left after this share of the budget."""
    if not cfg.cosine_lr and not cfg.anneal_lr:
        return 1.0
    remaining = (1 + math.cos(math.pi * progress)) / 2 if cfg.cosine_lr else 1 - progress
    return cfg.final_lr_ratio + (1 - cfg.final_lr_ratio) * remaining


def _use_list_kernels() -> bool:
    """Whether to call torch's private kernels over lists of tensors, which make eager steps faster.

    The plain formulas give the same numbers. Inductor can fuse only those, and a torch may lack the kernels.
    """
    names = ("_foreach_norm", "_foreach_mul", "_fused_adam_")
    return not torch.compiler.is_compiling() and all(hasattr(torch, name) for name in names)


def _clip(grads: list[Tensor], largest_norm: float) -> tuple[list[Tensor], Tensor]:
    """Also gives the norm before clipping."""
    if _use_list_kernels():
        norm = torch.stack(torch._foreach_norm(grads)).norm()
    else:
        squares = [grad.square().sum() for grad in grads]
        norm = sum(squares[1:], squares[0]).sqrt()
    scale, norm = _stored_floats((largest_norm / (norm + 1e-6)).clamp(max=1), norm)
    if _use_list_kernels():
        return list(torch._foreach_mul(grads, scale)), norm
    return [grad * scale for grad in grads], norm


def _stored_floats(*scalars: Tensor) -> tuple[Tensor, ...]:
    return computed_once(*(scalar.float() for scalar in scalars))


class PerParameter(nn.Module):
    """One buffer for each parameter."""

    def __init__(self, parameters: list[Tensor], fill: float) -> None:
        super().__init__()
        self.first_value = fill
        for index, parameter in enumerate(parameters):
            self.register_buffer(str(index), torch.full_like(parameter, fill))

    def __getitem__(self, index: int) -> Tensor:
        return self._buffers[str(index)]  # type: ignore[return-value]

    def reset(self) -> None:
        for buffer in self.buffers():
            buffer.fill_(self.first_value)


class SeparateRate(nn.Module):
    """The learning rate of some of an optimiser's parameters, which are given by their places in its list."""

    lr: Tensor

    def __init__(self, indices: list[int], cfg: OptimConfig) -> None:
        super().__init__()
        self.indices = indices
        self.cfg = cfg
        self.register_buffer("lr", torch.tensor(cfg.lr), persistent=False)

    def schedule(self, progress: float) -> None:
        self.lr.fill_(self.cfg.lr * _scheduled_share(self.cfg, progress))


class Group(NamedTuple):
    """The parameters that take a step at one learning rate."""

    lr: Tensor
    indices: list[int]


class Optimizer(nn.Module, ABC):
    """A module, so that its state moves, saves and loads with the agent that holds it."""

    lr: Tensor
    steps: Tensor
    # It is negative until this process has taken a step.
    norm_before_clipping: Tensor
    ranks = Ranks()
    # The loop sets this. It gets the loss, and the gradients by their places in `params`.
    watch_gradients: Callable[[Tensor, dict[int, Tensor]], None] | None = None

    def __init__(self, parameters: Iterable[Tensor], cfg: OptimConfig, lr: float | None) -> None:
        super().__init__()
        self.params = list(parameters)
        self.base_lr = cfg.lr if lr is None else lr
        self.cfg = cfg
        self.max_grad_norm = cfg.max_grad_norm
        self.separate_rate: SeparateRate | None = None
        # Its `take_factor()` multiplies every rate, once in each step.
        self.rate_control: Any = None
        # The places of the parameters whose gradient is clipped apart from the others'.
        self.clipped_apart: list[int] = []
        self.step_hooks: list[Callable[[], Any]] = []
        # A tensor, so that a new learning rate needs no new graph.
        self.register_buffer("lr", torch.tensor(self.base_lr), persistent=False)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.register_buffer("norm_before_clipping", torch.tensor(-1.0), persistent=False)

    @property
    def cosine(self) -> bool:
        """Whether the learning rate falls along half a cosine. It is read-only: the config decides."""
        return self.cfg.cosine_lr

    def set_separate_rate(self, parameters: Iterable[Tensor], cfg: OptimConfig) -> None:
        """These parameters take the learning rate and schedule of `cfg`."""
        self.separate_rate = SeparateRate(self._places_of(parameters), cfg)

    def clip_separately(self, parameters: Iterable[Tensor]) -> None:
        self.clipped_apart = self._places_of(parameters)

    def _places_of(self, parameters: Iterable[Tensor]) -> list[int]:
        chosen = {id(parameter) for parameter in parameters}
        return [index for index, parameter in enumerate(self.params) if id(parameter) in chosen]

    def after_step(self, hook: Callable[[], Any]) -> None:
        """Calls `hook()` after each step, without gradients. It is traced, so it must work in place."""
        self.step_hooks.append(hook)

    def schedule(self, progress: float) -> None:
        """Sets the learning rate for this share of the budget."""
        if self.cosine or self.cfg.anneal_lr:
            self.lr.fill_(self.base_lr * _scheduled_share(self.cfg, progress))
        if self.separate_rate is not None:
            self.separate_rate.schedule(progress)

    def reset(self) -> None:
        """Forgets every step so far, in place. The learning rate keeps its place in the schedule."""
        self.steps.zero_()
        for state in self.children():
            if isinstance(state, PerParameter):
                state.reset()

    def minimize(self, loss: Tensor) -> None:
        """One step on `loss`. Only this optimiser's parameters move, and not the frozen or unused ones."""
        with torch.autocast(loss.device.type, enabled=False), torch.no_grad():
            found = self._find_gradients(loss)
            if found:
                found = dict(zip(found, self.ranks.mean_of_each(list(found.values())), strict=True))
            if self.watch_gradients is not None:
                self.watch_gradients(loss, found)
            if found and self.max_grad_norm is not None:
                found = self._clipped(found, self.max_grad_norm)
            self.steps += 1
            self.apply_gradients([found.get(index) for index in range(len(self.params))])
            for hook in self.step_hooks:
                hook()

    def _clipped(self, grads: dict[int, Tensor], largest_norm: float) -> dict[int, Tensor]:
        clipped: dict[int, Tensor] = {}
        norms = []
        for is_apart in (False, True):
            if places := [index for index in grads if (index in self.clipped_apart) == is_apart]:
                own, norm = _clip([grads[index] for index in places], largest_norm)
                clipped.update(zip(places, own, strict=True))
                norms.append(norm)
        self.norm_before_clipping.copy_(torch.hypot(*norms) if len(norms) > 1 else norms[0])
        return clipped

    def gradient_norm(self) -> float | None:
        """The latest, if it clips. Otherwise the running root mean square, so that a step costs no more."""
        if self.max_grad_norm is not None:
            norm = self.norm_before_clipping.item()
            return norm if 0 <= norm < math.inf else None
        squares: Any = getattr(self, "squares", None)
        decay: Any = getattr(self, "betas", [getattr(self, "decay", None)])[-1]
        if not isinstance(squares, PerParameter) or decay is None or not (steps := int(self.steps)):
            return None
        start = squares.first_value * decay**steps * sum(map(Tensor.numel, self.params))
        total = float(sum(square.sum() for square in squares.buffers())) - start
        return math.sqrt(max(total, 0) / (1 - decay**steps)) if math.isfinite(total) else None

    def _find_gradients(self, loss: Tensor) -> dict[int, Tensor]:
        trained = {index: weight for index, weight in enumerate(self.params) if weight.requires_grad}
        if not trained:
            return {}
        grads = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
        pairs = zip(trained, grads, strict=True)
        found = {index: grad.contiguous() for index, grad in pairs if grad is not None}
        if not found:
            raise UserError(
                "An optimiser was given a loss that uses none of its parameters. Check that each loss goes "
                "to its own optimiser, and that the optimiser was made after its network."
            )
        return found

    def groups(self, grads: Gradients) -> Iterator[Group]:
        """The parameters that have a gradient, by their learning rate."""
        indices = [index for index, grad in enumerate(grads) if grad is not None]
        factor = None if self.rate_control is None else self.rate_control.take_factor()
        separate = self.separate_rate
        if separate is not None:
            separate_indices = [index for index in indices if index in separate.indices]
            indices = [index for index in indices if index not in separate.indices]
            if separate_indices:
                yield Group(separate.lr if factor is None else separate.lr * factor, separate_indices)
        if indices:
            yield Group(self.lr if factor is None else self.lr * factor, indices)

    @abstractmethod
    def apply_gradients(self, grads: Gradients) -> None: ...


class Adam(Optimizer):
    """`torch.optim.Adam`, with the learning rate, annealing and clipping of the `optim` section."""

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

    def apply_gradients(self, grads: Gradients) -> None:
        for group in self.groups(grads):
            if _use_list_kernels():
                self._fused_step(group, grads)
            else:
                self._plain_step(group, grads)

    def _plain_step(self, group: Group, grads: Gradients) -> None:
        beta1, beta2 = self.betas
        steps = self.steps.double()
        root = (1 - beta2**steps).sqrt()
        step_size, eps = _stored_floats(group.lr * root / (1 - beta1**steps), self.eps * root)
        for index in group.indices:
            parameter = self.params[index]
            grad = grads[index]
            mean = self.means[index]
            square = self.squares[index]
            if self.weight_decay:
                grad = grad + self.weight_decay * parameter
            mean.copy_(beta1 * mean + (1 - beta1) * grad)
            square.copy_(beta2 * square + (1 - beta2) * grad * grad)
            parameter.sub_(step_size * mean / (square.sqrt() + eps))

    def _fused_step(self, group: Group, grads: Gradients) -> None:
        """The same step, in one kernel."""
        means = self.means
        squares = self.squares
        torch._fused_adam_(
            [self.params[index] for index in group.indices],
            [grads[index] for index in group.indices],
            [means[index] for index in group.indices],
            [squares[index] for index in group.indices],
            [],
            [self.steps.float()] * len(group.indices),
            lr=group.lr,
            beta1=self.betas[0],
            beta2=self.betas[1],
            eps=self.eps,
            weight_decay=self.weight_decay,
            amsgrad=False,
            maximize=False,
        )


class RMSProp(Optimizer):
    """RMSProp as A2C and DQN were published with it: `eps` is inside the root, unlike PyTorch's.

    `centered` divides by the gradient's standard deviation rather than its root mean square.
    `initial` is the first mean square.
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

    def apply_gradients(self, grads: Gradients) -> None:
        for group in self.groups(grads):
            for index in group.indices:
                grad = grads[index]
                variance = self.squares[index].lerp_(grad.square(), 1 - self.decay)
                if self.means is not None:
                    mean = self.means[index].lerp_(grad, 1 - self.decay)
                    variance = (variance - mean.square()).clamp(min=0)
                self.params[index].sub_(group.lr * grad * (variance + self.eps).rsqrt())


class AdamW(Optimizer):
    """Adam with decoupled weight decay, and a learning rate that rises linearly for `warmup` steps."""

    betas = (0.9, 0.999)
    eps = 1e-8

    def __init__(self, parameters: Iterable[Tensor], cfg: OptimConfig, *, decay: float, warmup: int) -> None:
        super().__init__(parameters, cfg, None)
        self.decay = decay
        self.warmup = warmup
        self.means = PerParameter(self.params, 0)
        self.squares = PerParameter(self.params, 0)

    def apply_gradients(self, grads: Gradients) -> None:
        beta1, beta2 = self.betas
        warmup_share = (self.steps / max(self.warmup, 1)).clamp(max=1)
        steps = self.steps.double()
        for group in self.groups(grads):
            lr, *biases = _stored_floats(group.lr * warmup_share, 1 - beta1**steps, 1 - beta2**steps)
            for index in group.indices:
                parameter = self.params[index]
                mean = self.means[index].lerp_(grads[index], 1 - beta1)
                square = self.squares[index].lerp_(grads[index].square(), 1 - beta2)
                parameter.sub_(lr * self.direction(parameter, mean, square, biases))

    def direction(self, parameter: Tensor, mean: Tensor, square: Tensor, biases: list[Tensor]) -> Tensor:
        """`biases` holds Adam's bias corrections of the mean and of the square."""
        return mean / biases[0] / ((square / biases[1]).sqrt() + self.eps) + self.decay * parameter


class LAMB(AdamW):
    """You et al., 2019: each tensor moves by `lr` times its own norm, which counts as at most 10."""

    def direction(self, parameter: Tensor, mean: Tensor, square: Tensor, biases: list[Tensor]) -> Tensor:
        step = mean / (square.sqrt() + self.eps) + self.decay * parameter
        size = parameter.norm().clamp(max=LARGEST_LAMB_NORM)
        step_size = step.norm()
        return step * torch.where((size > 0) & (step_size > 0), size / step_size, 1)


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack([torch.linalg.vector_norm(tensor) for tensor in tensors])


# One operation of a graph. A reduction for each tensor would take long to compile.
_opaque_norms = torch.library.custom_op("sotarl::norms", _norms, mutates_args=())
_opaque_norms.register_fake(lambda tensors: tensors[0].new_empty(len(tensors)))


class LaProp(Optimizer):
    """Ziyin et al., 2020: divides each gradient by its root mean square first, and applies momentum after.

    Before that, a tensor's gradient is clipped to `clip` times the tensor's own norm (Brock et al., 2021).
    The learning rate rises linearly over the first `warmup` steps.
    """

    betas = (0.9, 0.999)
    eps = 1e-20
    least_norm = 1e-3  # Without it, a tensor that starts at zero would never move.

    def __init__(self, parameters: Iterable[Tensor], cfg: OptimConfig, *, clip: float, warmup: int) -> None:
        super().__init__(parameters, cfg, None)
        self.clip = clip
        self.warmup = warmup
        self.means = PerParameter(self.params, 0)
        self.squares = PerParameter(self.params, 0)

    def apply_gradients(self, grads: Gradients) -> None:
        beta1, beta2 = self.betas
        warmup_share = (self.steps / max(self.warmup, 1)).clamp(max=1)
        steps = self.steps.double()
        norms = _opaque_norms if torch.compiler.is_compiling() else _norms
        for group in self.groups(grads):
            step_size, root = _stored_floats(
                group.lr * warmup_share / (1 - beta1**steps), (1 - beta2**steps).rsqrt()
            )
            largest = self.clip * norms([self.params[i] for i in group.indices]).clamp(min=self.least_norm)
            scales = (largest / norms([grads[i] for i in group.indices])).clamp(max=1)
            for index, scale in zip(group.indices, scales, strict=True):
                grad = scale * grads[index]
                mean = self.means[index]
                square = self.squares[index]
                square.copy_(beta2 * square + (1 - beta2) * grad * grad)
                mean.copy_(beta1 * mean + (1 - beta1) * grad / (square.sqrt() * root + self.eps))
                self.params[index].sub_(step_size * mean)
