"""An on-policy agent whose model is an `ActorCritic`, with or without a memory."""

from tensordict import TensorDict
from torch import Tensor

from sotarl.common.agent import OnPolicyAgent
from sotarl.common.compile.recurrence import unroll
from sotarl.common.nn.actor_critic import ActorCritic, Policy, model_inputs
from sotarl.common.nn.encoders import SeveralObservations
from sotarl.common.nn.recurrent_actor_critic import RecurrentActorCritic
from sotarl.common.spec import Spec


class ActorCriticAgent(OnPolicyAgent):
    """With `network.recurrent`, it acts through `recur`, and a batch's rows are sequences, end to end."""

    @property
    def is_recurrent(self) -> bool:
        return self.cfg.network.recurrent is not None

    def build_model(self, spec: Spec, critic_spec: SeveralObservations | None = None) -> ActorCritic:
        model_type = RecurrentActorCritic if self.is_recurrent else ActorCritic
        model = model_type(spec, self.cfg.network, critic_spec)
        if self.is_recurrent:
            self.carry_size = model.carry_size
        return model

    def recur(
        self, observation: Tensor, reward: Tensor, carry: Tensor, exploring: bool
    ) -> tuple[Tensor, Tensor]:
        if not self.is_recurrent:
            return super().recur(observation, reward, carry, exploring)
        # Only training needs the critic's state.
        policy, carry = self.model.step(observation, carry, observation if exploring else None)
        return policy.sample() if exploring else policy.mode(), carry

    def acting_extras(self, observation: Tensor, action: Tensor, carry: Tensor) -> dict[str, Tensor]:
        return {"carry": carry} if self.is_recurrent else {}

    def policy_and_value(self, batch: TensorDict) -> tuple[Policy, Tensor]:
        if self.is_recurrent:
            return self.model.through_time(batch, self.cfg.sequence_length, unroll)
        return self.model(*model_inputs(batch))
