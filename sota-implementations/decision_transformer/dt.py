"""Decision Transformer: Chen et al., 2021, https://arxiv.org/abs/2106.01345

Departures from the paper: the target return defaults to the dataset's best, and standardised states
are clipped to 10 standard deviations.
"""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.config import Config, OfflineConfig, OfflineOptim, Section
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.nn.optim import AdamW
from sotarl.common.nn.transformer import StepTransformer, TransformerConfig
from sotarl.common.spec import Spec


class DTOptim(OfflineOptim):
    weight_decay: NonNegativeFloat = Field(description="The decoupled weight decay.")
    warmup_steps: NonNegativeInt = Field(description="Updates over which the learning rate rises from 0.")


class DTLossConfig(Section):
    target_return: float | None = Field(
        description="The return to ask for, in the env's own rewards. null is the dataset's best."
    )
    return_scale: PositiveFloat | None = Field(
        description="Divides the returns-to-go. null is the size of the dataset's largest return."
    )


class PlainReturns(Config):
    update_cost = 4

    @model_validator(mode="after")
    def _returns_are_plain_sums(self) -> Self:
        if self.optim.gamma != 1 or self.env.normalize_reward:
            raise ValueError(
                "A decision transformer's returns are plain sums of rewards, divided by loss.return_scale. "
                "Keep optim.gamma=1 and env.normalize_reward=false"
            )
        return self


class DTConfig(OfflineConfig, PlainReturns):
    optim: DTOptim
    network: TransformerConfig
    loss: DTLossConfig


class DecisionTransformer(OffPolicyAgent):
    config_type: ClassVar[Any] = DTConfig
    action_kinds = ("continuous",)
    learns_from = "episodes"
    acting_keys = ("loss.target_return",)
    fixed_by_pretraining: ClassVar[tuple[str, ...]] = ("loss.return_scale",)
    optimizer_type = AdamW
    outputs_per_action = 1

    def __init__(self, cfg: DTConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        self.actor: Any = StepTransformer(spec, self.outputs_per_action * spec.action.size, cfg.network)
        # In the actor, so that a saved policy holds it.
        self.actor.register_buffer("best_return", torch.zeros(()))
        if cfg.loss.return_scale is None:
            self.actor.register_buffer("return_scale", torch.ones(()))
        decay = cfg.optim.weight_decay
        warmup = cfg.optim.warmup_steps
        self.optim = self.optimizer_type(self.actor.parameters(), cfg.optim, decay=decay, warmup=warmup)
        self.step_sizes = [1, self.actor.encoder.size, spec.action.size]
        # The carry holds the return so far, the timestep, and the last steps' return-to-go, state and action.
        self.carry_size = 2 + (self.acting_context() - 1) * sum(self.step_sizes)

    def study(self, dataset: Dataset) -> None:
        super().study(dataset)
        self.actor.best_return.fill_(dataset.whole.returns.max())
        if self.cfg.loss.return_scale is None:
            self.actor.return_scale.fill_(abs(dataset.whole.returns).max() or 1)

    @property
    def return_scale(self) -> Tensor | float:
        return self.cfg.loss.return_scale or self.actor.return_scale

    def acting_context(self) -> int:
        return self.cfg.network.context

    def target_return(self, exploring: bool) -> Tensor:
        given = self.cfg.loss.target_return
        best = self.actor.best_return
        return best if given is None else torch.full_like(best, given)

    def choose(self, outputs: Tensor, exploring: bool) -> Tensor:
        return outputs.tanh()

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        return self.act_for_return(observation, reward, carry, self.target_return(exploring), exploring)

    def act_for_return(
        self, observation: Tensor, reward: Tensor, carry: Tensor, target: Tensor, sampling: bool
    ) -> tuple[Tensor, Tensor]:
        """The action and the next carry, in an episode whose return should be `target`."""
        return_so_far = carry[:, :1] + reward
        timestep = carry[:, 1:2]
        earlier_steps = carry[:, 2:]
        context = self.acting_context()
        return_to_go = (target - return_so_far) / self.return_scale
        history = torch.cat([earlier_steps, return_to_go, self.actor.encoder(observation)], 1)
        # The newest action comes after the token that predicts it, so its value does not matter.
        blank_action = history.new_zeros(len(history), self.spec.action.size)
        window = torch.cat([history, blank_action], 1).unflatten(1, (context, -1))
        timesteps = timestep.long() + torch.arange(1 - context, 1, device=timestep.device)
        outputs = self.actor(window.split(self.step_sizes, -1), timesteps, timesteps >= 0)
        action = self.choose(outputs[:, -1], sampling)
        # The oldest step leaves the window.
        kept_steps = torch.cat([history, action], 1)[:, sum(self.step_sizes) :]
        return action, torch.cat([return_so_far, timestep + 1, kept_steps], 1)

    def predict(self, batch: TensorDict) -> Tensor:
        features = self.actor.encoder(batch["observation"].flatten(0, 1)).unflatten(0, batch.shape)
        inputs = [batch["return_to_go"] / self.return_scale, features, batch["action"]]
        return self.actor(inputs, batch["timestep"], batch["mask"], train=True)

    def update(self, batch: TensorDict) -> Metrics:
        error = self.predict(batch).tanh() - batch["action"]
        loss = mean_over_real_steps(error.square(), batch)
        self.optim.minimize(loss)
        return {"action_loss": loss}


def mean_over_real_steps(values: Tensor, batch: TensorDict) -> Tensor:
    """The mean of `values` [B, steps, size] over the steps that are not padding."""
    return (values.mean(-1) * batch["mask"]).sum() / batch["mask"].sum()


if __name__ == "__main__":
    from sotarl import main

    main(DecisionTransformer, "dt")
