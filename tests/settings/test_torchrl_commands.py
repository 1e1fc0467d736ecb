"""The lines that people bring from TorchRL's scripts."""

import pytest
from helpers import compose, is_offline, main, settings, summary

from sotarl import UserError
from sotarl.common.config.keys import flatten
from sotarl.common.config.spellings import CONVERSIONS, SPELLINGS
from sotarl.common.config.validation import keys_of
from sotarl.scripts import SCRIPTS, Script

FRAMES = "collector.total_frames=64 collector.init_random_frames=16 collector.frames_per_batch=8"
REPLAY = f"{FRAMES} collector.env_per_collector=2 optim.batch_size=8 replay_buffer.size=200"
ROLLOUTS = (
    "collector.total_frames=72 collector.frames_per_batch=36 loss.mini_batch_size=12 logger.test_interval=72"
)
ONLINE = "collector.total_frames=64 collector.frames_per_batch=8 env.train_num_envs=2 logger.mode=offline"
TRANSFORMER = (
    "optim.pretrain_gradient_steps=4 optim.updates_per_episode=2 optim.warmup_steps=2 env.backend=gym"
)
DREAMER = (
    "collector.init_random_frames=40 collector.frames_per_batch=80 env.n_parallel_envs=1 logger.video=False "
    "replay_buffer.buffer_size=200 replay_buffer.batch_size=12 replay_buffer.batch_length=6 "
    "networks.rssm_hidden_dim=9"
)
# A script, its arguments, and some of the settings that they must give.
COMMANDS = [
    ("sac", f"{REPLAY} optim.utd_ratio=1 collector.device= network.device=", {"device": None}),
    ("crossq", f"{REPLAY} env.name=Pendulum-v1 collector.device=cuda network.device=cpu", {"device": "cpu"}),
    ("ddpg", f"{REPLAY} env.name=Pendulum-v1 optim.utd_ratio=1 env.task=", {"env.task": None}),
    ("discrete_sac", f"{REPLAY} env.name=CartPole-v1 optim.batch_size=8", {"optim.batch_size": 8}),
    ("td3", f"{REPLAY} collector.num_workers=4 logger.mode=offline", {"collector.env_per_collector": 2}),
    (
        "redq",
        f"{FRAMES} num_workers=4 buffer.batch_size=8 buffer.size=200 optim.steps_per_batch=2 "
        f"logger.video=True "
        "logger.record_frames=4",
        {"optim.utd_ratio": 0.25, "replay_buffer.size": 200, "optim.batch_size": 8},
    ),
    (
        "dqn_atari",
        f"{FRAMES} env.backend=gymnasium buffer.batch_size=8 buffer.buffer_size=200 loss.num_updates=1",
        {"optim.utd_ratio": 0.125, "replay_buffer.size": 200},
    ),
    (
        "dqn_cartpole",
        f"{FRAMES} env.env_name=Acrobot-v1 loss.hard_update_freq=5 collector.eps_end=0.5",
        {"env.name": "Acrobot-v1", "optim.target_update_interval": 5, "loss.eps_end": 0.5},
    ),
    (
        "ppo_mujoco",
        f"{ROLLOUTS} env.env_name=Hopper-v4 loss.ppo_epochs=1",
        {"env.name": "Hopper-v4", "optim.epochs": 1, "optim.batch_size": 12, "logger.eval_iter": 72},
    ),
    ("ppo_atari", f"{ROLLOUTS} env.backend=gym loss.ppo_epochs=2", {"collector.env_per_collector": 4}),
    ("a2c_mujoco", f"{ROLLOUTS} env.env_name=Hopper-v4", {"optim.batch_size": 12}),
    ("a2c_atari", f"{ROLLOUTS} env.backend=gymnasium", {"collector.env_per_collector": 4}),
    ("iql_online", f"{ONLINE} optim.batch_size=8", {"collector.env_per_collector": 2}),
    ("cql_online", f"{ONLINE} optim.batch_size=8", {"collector.env_per_collector": 2}),
    ("discrete_cql_online", REPLAY, {"replay_buffer.size": 200}),
    (
        "discrete_cql_offline",
        f"{FRAMES} collector.env_per_collector=2 replay_buffer.batch_size=8 optim.gradient_steps=4",
        {"optim.batch_size": 8},
    ),
    ("td3_bc", "optim.gradient_steps=4 optim.device=cpu", {"device": "cpu"}),
    ("iql_offline", "optim.gradient_steps=4 loss.tau=0.25", {"optim.target_update_polyak": 0.75}),
    (
        "cql_offline",
        "optim.gradient_steps=4 optim.actor_lr=1e-4 optim.critic_lr=4e-4",
        {"optim.actor_lr_ratio": 0.25},
    ),
    ("dt", f"{TRANSFORMER} env.name=Hopper-v4 env.reward_scaling=0.5", {"loss.return_scale": 2}),
    (
        "online_dt",
        f"{TRANSFORMER} collector.total_frames=0 transformer.n_inner=8",
        {"optim.gradient_steps": 4, "network.hidden_sizes": [8, 8, 8, 8]},
    ),
    (
        "dreamer",
        "collector.total_frames=200 collector.init_random_frames=10 collector.frames_per_batch=200 "
        "env.n_parallel_envs=1 optimization.optim_steps_per_batch=1 logger.video=True "
        "replay_buffer.buffer_size=120 replay_buffer.batch_size=24 replay_buffer.batch_length=12 "
        "networks.rssm_hidden_dim=17",
        {"collector.init_random_frames": 10, "optim.sequence_length": 12},
    ),
    (
        "dreamer",
        f"{DREAMER} collector.total_frames=80 optimization.optim_steps_per_batch=2 "
        f"optimization.use_autocast=False",
        {
            "optim.batch_size": 2,
            "optim.utd_ratio": 0.025,
            "network.deterministic_size": 9,
            "precision": "fp32",
        },
    ),
    (
        "dreamer",
        f"{DREAMER} optimization.total_optim_steps=2 optimization.log_every=1 "
        f"optimization.compile.enabled=False "
        "collector.num_collectors=1 logger.eval_every=1000 replay_buffer.prefetch=1",
        {"collector.total_frames": 50, "logger.log_iter": 5, "compile.compile": False},
    ),
]
SCRIPT_NAMES = [command[0] for command in COMMANDS]


@pytest.mark.parametrize(("name", "line", "expected"), COMMANDS, ids=SCRIPT_NAMES)
def test_a_command_gives_its_settings(name, line, expected):
    config = flatten(settings(name, *line.split(), "logger.backend="))
    assert {key: config[key] for key in expected} == expected
    assert config["logger.backend"] is None


@pytest.mark.parametrize(
    ("name", "line"),
    [
        pytest.param(name, line, marks=[] if name == "ppo_mujoco" else pytest.mark.slow)
        for name, line, _ in COMMANDS
    ],
    ids=SCRIPT_NAMES,
)
def test_a_command_runs(name, line):
    short_evaluation = ["logger.num_test_episodes=1", "logger.max_test_steps=20"]
    example_data = ["budget=smoke"] if is_offline(name) else []
    main(name, *line.split(), "logger.backend=", *short_evaluation, *example_data, "hydra.run.dir=run")
    assert summary("run")["status"] == "finished"


def test_one_line_names_what_was_translated_and_one_what_was_ignored(capsys):
    cfg = compose(
        "sac", "env.num_envs=4", "loss.gamma=0.5", "num_workers=2", "collector.async_collection=true"
    )
    assert (cfg.collector.frames_per_batch, cfg.collector.mode) == (4, "async")
    translated, ignored = capsys.readouterr().out.splitlines()
    assert (
        "env.num_envs as collector.env_per_collector=4" in translated and "loss.gamma as optim" in translated
    )
    assert ignored.endswith("no effect here: num_workers.")


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("sac", "optim.weight_decay=0.1", "Unknown key 'optim.weight_decay'"),
        ("sac", "loss.ppo_epochs=3", "this script has nothing like it"),
        ("sac", "loss.gamma=0.5 optim.gamma=0.6", "both set optim.gamma"),
        ("sac", "loss.tau=fast", "which takes 1 - tau"),
        ("sac", "optim.clip_grad_norm=true", "should be a number"),
        ("dreamer", "collector.init_random_frames=0 collector.frames_per_batch=2", "must be at least"),
        ("iql_offline", "collector.total_frames=8", "Its budget is optim.gradient_steps"),
    ],
)
def test_the_rest_is_refused(name, line, message):
    with pytest.raises(UserError, match=message):
        compose(name, *line.split())


def test_every_spelling_leads_to_a_key():
    assert SPELLINGS.keys() <= {key for name in SCRIPTS for key in keys_of(Script(name).load().config_type)}
    assert CONVERSIONS.keys() <= {key for theirs in SPELLINGS.values() for key in theirs}
