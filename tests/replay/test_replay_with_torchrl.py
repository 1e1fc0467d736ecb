"""TorchRL's collectors and losses work with the buffer as it is."""

import runpy
from pathlib import Path

import torch
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, SerialEnv
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

from sotarl.common.replay import ReplayBuffer

EXAMPLE = Path(__file__).parents[2] / "examples" / "torchrl_ppo.py"


def test_the_documented_loop_runs_and_learns():
    example = runpy.run_path(str(EXAMPLE))
    assert example["returns"][-1] > 1.5 * example["returns"][0]


def test_a_torchrl_loss_applies_the_importance_weights_and_the_n_step_discount():
    torch.manual_seed(0)
    env = SerialEnv(2, lambda: GymEnv("CartPole-v1"))
    network = torch.nn.Linear(4, 2)
    env.set_seed(0)
    actor = QValueActor(network, spec=env.action_spec_unbatched)
    loss = DQNLoss(actor, action_space="one_hot", loss_function="l2")
    loss.make_value_estimator(gamma=0.9)
    SoftUpdate(loss, tau=0.1)
    buffer = ReplayBuffer(60, 128, seed=0, num_envs=2, prioritized=True, n_step=3, gamma=0.9)
    collector = Collector(
        env, actor, frames_per_batch=20, total_frames=80, auto_register_policy_transforms=False
    )
    for rollout in collector:
        buffer.extend(rollout)
        batch = buffer.sample()
        total = loss(batch)["loss"]
        buffer.update_priority(batch["index"], batch["td_error"])
    collector.shutdown()

    following = batch["next"]
    bootstrap = network(following["observation"]).amax(1, keepdim=True) * ~following["terminated"]
    chosen = (network(batch["observation"]) * batch["action"]).sum(1)
    errors = chosen - (following["reward"] + batch["gamma"] * bootstrap)[:, 0]
    weights = batch["priority_weight"]
    assert weights.min() < weights.max()
    assert set(batch["steps_to_next_obs"].tolist()) == {1, 2, 3}
    torch.testing.assert_close(total, (weights * errors**2).sum() / weights.sum())
