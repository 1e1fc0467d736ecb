"""Each algorithm finds a known optimum, and does not with a learning rate of 0."""

import numpy as np
import pytest
import torch
from helpers import ALGORITHMS, is_continuous, is_offline, is_on_policy, open_loop, train

import sotarl

OFF_POLICY = ["collector.total_frames=800", "collector.init_random_frames=300", "optim.utd_ratio=1"]
ON_POLICY = ["collector.total_frames=6400", "collector.env_per_collector=16"]
OFFLINE = ["optim.gradient_steps=500", "replay_buffer.example_frames=2000"]
CQL = ["loss.alpha_init=0.05", "loss.cql_weight=0.01", "optim.actor_lr_ratio=1"]
TRANSFORMER = ["network.context=2", "network.dropout=0", "network.hidden_sizes=[32]", "optim.batch_size=64"]
TRANSFORMER += ["loss.return_scale=1", "loss.target_return=-0.05", "optim.anneal_lr=true"]
TUNING = {
    "cql_offline": CQL,
    "cql_online": CQL,
    "discrete_cql_offline": ["optim.target_update_interval=1"],
    "discrete_cql_online": ["optim.target_update_interval=1", "loss.cql_weight=0.1"],
    "iql_offline": ["loss.scale_rewards=false", "loss.temperature=20", "loss.expectile=0.9"],
    "iql_online": ["loss.temperature=20", "loss.expectile=0.9"],
    "td3_bc": ["loss.alpha=20"],
    "rebrac": ["loss.cloning_weight=0.05", "optim.anneal_lr=true"],
    "fql": [
        "loss.cloning_weight=0.1",
        "loss.flow_steps=2",
        "network.activation=relu",
        "optim.batch_size=128",
    ],
    "rlpd": ["loss.alpha_init=0.05", "loss.num_critics=3"],
    "dt": TRANSFORMER,
    "online_dt": [
        *TRANSFORMER,
        *(
            "network.acting_context=2",
            "optim.lr=2e-2",
            "collector.total_frames=100",
            "replay_buffer.size=4000",
        ),
    ],
    "dreamer": [
        *("env.from_pixels=false", "env.frame_skip=1", "collector.total_frames=550", "optim.batch_size=24"),
        *("optim.sequence_length=4", "optim.lr=1e-2", "optim.actor_lr_ratio=0.3", "network.init_std=1"),
        *("loss.horizon=2", "loss.reward_coeff=30", "loss.continue_coeff=0", "optim.gamma=0.5"),
    ],
    "dreamer_v3": [
        *("collector.total_frames=550", "optim.batch_size=32", "optim.sequence_length=3", "optim.lr=1e-2"),
        *("optim.actor_lr_ratio=0.3", "optim.gamma=0.5", "loss.horizon=2", "loss.representation_coeff=0.01"),
        *("network.hidden_sizes=[32]", "network.deterministic_size=32", "network.latents=8"),
        *("network.bins=63", "network.bin_limit=8"),
    ],
    "sac": ["loss.alpha_init=0.05"],
    "redq": ["loss.alpha_init=0.05", "loss.num_critics=4"],
    "crossq": [
        "loss.alpha_init=0.05",
        "network.renorm_warmup=100000",
        "loss.policy_delay=1",
        "optim.anneal_lr=true",
        "optim.batch_size=128",
    ],
    "tqc": ["loss.alpha_init=0.05", "loss.num_critics=2", "loss.num_quantiles=8"],
    "flashsac": ["network.hidden_sizes=[16]", "network.critic_hidden_sizes=[16]", "optim.batch_size=64"],
    "xqc": ["loss.policy_delay=1", "optim.batch_size=64"],
    "mrq": [
        *("network.activation=relu", "network.layer_norm=false", "network.action_embedding_size=32"),
        *("optim.batch_size=64", "optim.lr=1e-2", "optim.anneal_lr=true", "optim.actor_lr_ratio=0.1"),
        *("optim.encoder_lr_ratio=1", "loss.preactivation_coeff=0.01", "loss.exploration_noise=0.4"),
    ],
    "ddpg": ["optim.weight_decay=0", "optim.actor_lr_ratio=0.05", "network.action_layer=0"],
    "discrete_sac": [
        "loss.alpha_init=0.1",
        "loss.target_entropy_weight=0.5",
        "optim.target_update_interval=1",
    ],
    "dqn": ["optim.target_update_interval=1"],
    "rainbow": ["optim.target_update_interval=1", "optim.utd_ratio=0.25", "optim.batch_size=32"],
    "pqn": ["collector.total_frames=3200"],
    "a2c": ["network.log_std_init=-1.5", "optim.lr=2e-2", "collector.total_frames=12800"],
    "ppo": ["network.log_std_init=-1"],
    "mappo": ["network.log_std_init=-1", "network.recurrent=null", "optim.anneal_lr=true"],
    "rnd": ["network.log_std_init=-1"],
    "reinforce": ["network.log_std_init=-1.5", "optim.lr=2e-3"],
}
TASKS = {
    "reach": ["env.name=tiny_envs:Reach-v0"],
    "cue": ["env.name=tiny_envs:Cue-v0"],
    "pairs": ["env.name=tiny_envs:Cue-v0", "env.kwargs.pairs=true"],
    "pixels": ["env.name=tiny_envs:Cue-v0", "env.kwargs.pixels=true", "network.conv_channels=[8,8,8]"],
    "side": ["env.name=tiny_envs:Side-v0", "network.conv_channels=[8]"],
    "discrete": ["env.kwargs.discrete=true"],
    "replay": ["replay_buffer.prb=true", "replay_buffer.n_step=2"],
}
OWN_TASKS = ("dreamer", "dreamer_v3", "bc")  # Cloning needs good data: see test_bc.py.
OWN_TASKS += ("ppo_lagrangian", "sac_lagrangian")  # See test_cost_limits.py.
OWN_TASKS += ("flow_bc",)  # See test_flow_bc.py.
OWN_TASKS += ("gail",)  # See test_gail.py.
OWN_TASKS += ("dagger",)  # See test_teacher.py.
OWN_TASKS += ("self_play",)  # See test_self_play.py.
CASES = [
    *((name, "reach" if is_continuous(name) else "cue") for name in ALGORITHMS if name not in OWN_TASKS),
    *((name, task) for name in ("a2c", "ppo", "reinforce") for task in ("cue", "pairs")),
    *(("dqn", "pixels"), ("ppo", "pixels"), ("dqn", "cue+replay"), ("td3", "reach+replay")),
    *(("dreamer", "side"), ("dreamer", "side+discrete"), ("dreamer_v3", "side")),
]


def settings(name):
    offline = is_offline(name) or name == "online_dt"
    budget = OFFLINE if offline else ON_POLICY if is_on_policy(name) else OFF_POLICY
    has_targets = not is_on_policy(name) and name not in ("crossq", "mrq", "dt", "online_dt", "dreamer")
    targets = ["optim.target_update_polyak=0.9"] * has_targets
    quiet = [f"{key}=1000000" for key in ("logger.eval_iter", "logger.log_iter", "checkpoint.interval")]
    return [*budget, *targets, *quiet, "optim.lr=5e-3", "logger.num_test_episodes=40", *TUNING.get(name, [])]


def is_solved(name, task, folder, *overrides):
    options = [option for part in task.split("+") for option in TASKS[part]]
    score = train(name, folder, *settings(name), *options, *overrides)
    if not task.startswith("reach"):
        return score > 0.9 if task.startswith("side") else score == 1
    action = sotarl.load_policy(folder)(np.zeros(2))
    return abs(action[0] - 0.9) < 0.1 and abs(action[1] - 15) < 2.5


@pytest.mark.parametrize(("name", "task"), CASES)
def test_learns(name, task, tmp_path):
    assert is_solved(name, task, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), CASES)
def test_does_not_learn_with_a_rate_of_zero(name, task, tmp_path):
    assert not is_solved(name, task, tmp_path, "optim.lr=0")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dqn", lambda agent, observation: agent.network(observation).max()),
        ("ddpg", lambda agent, observation: agent.critic(observation, agent.act(observation))),
        ("ppo", lambda agent, observation: agent.model.value(observation)),
    ],
)
def test_values_bootstrap_through_a_time_limit(name, value):
    """Reward 1 with gamma 0.9 is worth 10. Stopping at the 5-step limit would give less than 4.1."""
    task = ["env.name=tiny_envs:Steady-v0", f"env.kwargs.discrete={name == 'dqn'}", "env.kwargs.centre=1"]
    with open_loop(name, *settings(name), *task, "optim.gamma=0.9", "optim.lr=1e-2") as loop:
        while loop.step < loop.total_steps:
            loop.iterate()
        assert value(loop.agent, torch.ones(1, 2)).item() == pytest.approx(10, abs=0.5)
