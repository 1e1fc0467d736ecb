"""DAgger: Ross, Gordon and Bagnell, 2011, https://arxiv.org/abs/1011.0686

The policy acts, the teacher says what it would have done there, and the policy is fitted to all such labels
so far. So, unlike in behaviour cloning, it learns to recover from its own mistakes. It reads no rewards.

Departures from the paper: the policy takes gradient steps as it collects, in place of a full fit after each
round; the teacher's share of the steps falls linearly; and the policy explores with `imitation.noise`.
"""

from typing import Self

from pydantic import model_validator
from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import Metrics, OffPolicyAgent
from sotarl.common.batches.transitions import BufferReplay
from sotarl.common.config import BufferConfig, Config, NoisyImitationConfig, OffPolicyConfig, TaughtConfig
from sotarl.common.errors import UserError
from sotarl.common.nn.actor_critic import PolicyNetwork, PolicyNetworkConfig
from sotarl.common.nn.imitation import imitation_loss
from sotarl.common.nn.optim import Adam
from sotarl.common.spec import Spec


class DAggerConfig(OffPolicyConfig, TaughtConfig):
    replay_buffer: BufferConfig  # type: ignore[assignment]
    network: PolicyNetworkConfig
    imitation: NoisyImitationConfig = NoisyImitationConfig()

    needs_rewards = False

    @model_validator(mode="after")
    def _learns_from_a_teacher_alone(self) -> Self:
        if self.env.normalize_reward:
            raise ValueError("DAgger reads no rewards. Keep env.normalize_reward=false")
        return self


class LabelledSteps(BufferReplay):
    """Uniform draws from all steps so far, each with the teacher's action."""

    def sample(self) -> TensorDict:
        batch = self.buffer.sample().select("observation", "teacher_action")
        batch["observation"] = self.normalizer(batch["observation"])
        return batch


class DAgger(OffPolicyAgent):
    config_type = DAggerConfig
    action_kinds = ("continuous", "discrete", "multi_discrete", "mixed")
    obeys_masks = True
    takes_teacher = True
    learns_from = LabelledSteps
    policy_modules = ("model",)
    fixed_by_pretraining = ("network.log_std_init",)
    cfg: DAggerConfig

    def __init__(self, cfg: DAggerConfig, spec: Spec) -> None:
        super().__init__(cfg, spec)
        if cfg.teacher is None:
            raise UserError(
                "DAgger needs a controller to imitate. Set teacher=module:function, or a run folder."
            )
        self.model = PolicyNetwork(spec, cfg.network)
        self.optim = Adam(self.model.parameters(), cfg.optim)

    @classmethod
    def check_actions(cls, cfg: Config, spec: Spec) -> None:
        """It can also imitate actions that have no bounds."""
        super(OffPolicyAgent, cls).check_actions(cfg, spec)

    def act(self, observation: Tensor) -> Tensor:
        return self.model.policy(observation).mode()

    def explore(self, observation: Tensor) -> Tensor:
        return self.model.policy(observation).sample()

    def update(self, batch: TensorDict) -> Metrics:
        policy = self.model.policy(batch["observation"])
        loss = imitation_loss(policy, batch["teacher_action"], self.cfg.imitation.noise)
        self.optim.minimize(loss)
        return {"imitation_loss": loss}


if __name__ == "__main__":
    from sotarl import main

    main(DAgger, "dagger")
