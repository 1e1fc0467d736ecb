"""`optim.target_kl` and `optim.adaptive_lr`: how far a policy may move on one rollout."""

from typing import Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn

from sotarl.common.config import ActorOptim
from sotarl.common.errors import UserError

# rsl_rl's numbers.
DEFAULT_TARGET = 0.01
RATE_STEP = 1.5
LEAST_RATE, MOST_RATE = 1e-5, 1e-2
# A smaller KL is rounding. The policy has not moved yet, which says nothing of the rate.
LEAST_KL = 1e-7


class KLOptim(ActorOptim):
    target_kl: PositiveFloat | None = Field(
        default=None,
        description="Ends a rollout's epochs once the policy has moved by this KL divergence. With "
        "optim.adaptive_lr, it is the KL to steer towards, and null is 0.01.",
    )
    adaptive_lr: bool = Field(
        default=False,
        description="Whether each minibatch steers the rate towards optim.target_kl, as rsl_rl does. It "
        "takes the place of optim.anneal_lr.",
    )

    @property
    def watches_kl(self) -> bool:
        return self.adaptive_lr or self.target_kl is not None

    @model_validator(mode="after")
    def _one_rule_for_the_rate(self) -> Self:
        if self.adaptive_lr and (self.cosine_lr or self.cosine_actor_lr):
            raise ValueError("optim.adaptive_lr and a cosine schedule would both set the rate. Keep one")
        return self


class KLControl(nn.Module):
    """An optimiser's `rate_control`. Its factor is a share of optim.lr, so a resume may still change that."""

    factor: Tensor

    def __init__(self, cfg: KLOptim) -> None:
        super().__init__()
        self.target = cfg.target_kl or DEFAULT_TARGET
        self.adapts = cfg.adaptive_lr
        self.has_measured = False
        self.register_buffer("factor", torch.ones(()), persistent=self.adapts)

    @torch.no_grad()
    def observe(self, kl: Tensor, base_rate: Tensor) -> dict[str, Tensor]:
        """Comes before each step, with the KL of all ranks. Returns metrics."""
        self.has_measured = True
        if not self.adapts:
            self.factor.copy_(kl <= self.target)  # The step that would go further has no length.
            return {"kl": kl}
        rate = base_rate * self.factor
        is_slow = (kl > LEAST_KL) & (kl < self.target / 2)
        rate = torch.where(is_slow, (rate * RATE_STEP).clamp(max=MOST_RATE), rate)
        rate = torch.where(kl > 2 * self.target, (rate / RATE_STEP).clamp(min=LEAST_RATE), rate)
        self.factor.copy_(torch.where(base_rate > 0, rate / base_rate, 1))
        return {"kl": kl, "lr": rate}

    def take_factor(self) -> Tensor:
        if not self.has_measured:
            raise UserError(
                "This class has its own update, which does not follow optim.target_kl or optim.adaptive_lr. "
                "Remove those keys, or call self.control_kl before each step, as ppo.py does."
            )
        self.has_measured = False
        return self.factor

    @property
    def has_stopped(self) -> bool:
        return not self.adapts and not self.factor.item()
