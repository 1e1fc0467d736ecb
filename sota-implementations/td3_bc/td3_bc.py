"""TD3+BC: Fujimoto and Gu, 2021, https://arxiv.org/abs/2106.06860

TD3 whose actor also stays near the data's actions. Departure from the paper: standardised states
are clipped to 10 standard deviations.
"""

from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat
from tensordict import TensorDict
from torch import Tensor

from sotarl.algos.td3.td3 import FIRST_CRITIC, TD3, TD3TargetConfig
from sotarl.common.agent import Metrics
from sotarl.common.config import ActorOptim, OfflineConfig, OfflinePolyakOptim


class TD3BCOptim(OfflinePolyakOptim, ActorOptim):
    pass


class TD3BCLossConfig(TD3TargetConfig):
    alpha: NonNegativeFloat = Field(
        description="The weight of Q against cloning. 0 is plain behaviour cloning."
    )


class TD3BCConfig(OfflineConfig):
    optim: TD3BCOptim
    loss: TD3BCLossConfig


class TD3BC(TD3):
    config_type: ClassVar[Any] = TD3BCConfig
    cfg: Any

    def explore(self, observation: Tensor) -> Tensor:
        """It never collects, so it has no exploration noise."""
        return self.act(observation)

    def actor_loss(self, batch: TensorDict) -> tuple[Tensor, Metrics]:
        action = self.act(batch["observation"])
        q = self.critics(batch["observation"], action, FIRST_CRITIC)
        q_weight = self.cfg.loss.alpha / self.ranks.mean(q.detach().abs().mean())
        cloning_loss = (action - batch["action"]).square().mean()
        loss = cloning_loss - q_weight * q.mean()
        return loss, {"actor_loss": loss, "cloning_loss": cloning_loss, "q_weight": q_weight}


if __name__ == "__main__":
    from sotarl import main

    main(TD3BC, "td3_bc")
