"""PPO on CartPole in plain TorchRL, with sotarl's replay buffer and GAE in place of TorchRL's own."""

import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, RewardSum, TransformedEnv
from torchrl.modules import MLP, OneHotCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss

from sotarl.common.gae import generalized_advantage_estimate
from sotarl.common.replay import ReplayBuffer

torch.manual_seed(0)
env = TransformedEnv(GymEnv("CartPole-v1"), RewardSum())
env.set_seed(0)
logits = TensorDictModule(MLP(4, 2, num_cells=[64, 64]), ["observation"], ["logits"])
actor = ProbabilisticActor(logits, ["logits"], distribution_class=OneHotCategorical, return_log_prob=True)
critic = ValueOperator(MLP(4, 1, num_cells=[64, 64]), ["observation"])
loss = ClipPPOLoss(actor, critic, normalize_advantage=True)
optimizer = torch.optim.Adam(loss.parameters(), lr=2e-3)
collector = Collector(
    env, actor, frames_per_batch=512, total_frames=2048, auto_register_policy_transforms=False
)

buffer = ReplayBuffer(512, batch_size=128, replacement=False, seed=0)
returns = []
for rollout in collector:
    following = rollout["next"]
    with torch.no_grad():
        rollout["advantage"], rollout["value_target"] = generalized_advantage_estimate(
            gamma=0.99,
            lmbda=0.95,
            state_value=critic.module(rollout["observation"]),
            next_state_value=critic.module(following["observation"]),
            reward=following["reward"],
            done=following["done"],
            terminated=following["terminated"],
        )
    buffer.extend(rollout)
    for _ in range(6):
        for batch in buffer:  # every row once
            terms = loss(batch)
            optimizer.zero_grad()
            (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
            optimizer.step()
    returns.append(following["episode_reward"][following["done"]].mean().item())
    print(f"mean return {returns[-1]:.0f}")
collector.shutdown()
