"""Counts far beyond real use are refused by name, and real ones are not."""

import gymnasium
import pytest
from helpers import ALGORITHMS, ROOT, compose
from pydantic import Field

import sotarl
from sotarl.algos.sac.sac import SACConfig, SACLossConfig
from sotarl.common.config import EpisodicConfig, OffPolicyConfig, limits
from sotarl.common.config.limits import check_limits, check_period, check_spaces, settings_of, whole_numbers
from sotarl.common.config.validation import keys_of, validate
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError

BOX = gymnasium.spaces.Box(-1, 1, (3,))
# The whole numbers that may be as large as a budget. Every other one must be refused at a billion.
STEP_COUNTS = {
    "loss.eps_stop_frames",
    *("seed", "env.seed", "env.max_episode_steps", "collector.total_frames", "collector.init_random_frames"),
    *("optim.gradient_steps", "optim.warmup_steps", "optim.target_update_interval", "network.renorm_warmup"),
    *("loss.policy_delay", "loss.annealing_frames", "loss.cloning_steps", "stop.patience"),
    *("logger.log_iter", "logger.eval_iter", "logger.max_test_steps", "checkpoint.interval"),
}
# These are limited by the memory that they take.
CAPACITIES = {"replay_buffer.size", "replay_buffer.num_episodes"}


def changed(cfg, **keys):
    """The config with other values, validated again. `optim__lr` stands for optim.lr."""
    config = cfg.model_dump()
    for key, value in keys.items():
        section, _, name = key.rpartition("__")
        (config[section] if section else config)[name] = value
    return validate(type(cfg), config)


@pytest.fixture(scope="module")
def sac():
    return compose("sac")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_whole_number_is_limited_unless_it_counts_steps(name):
    cfg = compose(name)
    for key, value, _ in settings_of(cfg):
        if not whole_numbers(value) or key in CAPACITIES:
            continue
        keys = {key.replace(".", "__"): 10**9 if isinstance(value, int) else [10**9] * len(value)}
        if key in STEP_COUNTS and (name, key) != ("mrq", "optim.target_update_interval"):
            changed(cfg, **keys)
        else:
            with pytest.raises(UserError, match=key.rpartition(".")[2]):
                changed(cfg, **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optim__utd_ratio": 1e9}, "optim.utd_ratio.*limit is 10,000"),
        ({"env__frame_stack": 10**9}, "env.frame_stack.*limit is 1,024"),
        ({"logger__test_env": {"image_size": 10**6}}, "logger.test_env.image_size.*limit is 4,096"),
        ({"network__hidden_sizes": [8] * 3000}, "3,000 entries, and the limit is 2,048"),
        ({"collector__env_per_collector": 10**6, "collector__frames_per_batch": 10**6}, "limit is 524,288"),
        (
            {
                "collector__env_per_collector": 2000,
                "collector__frames_per_batch": 2000,
                "collector__mode": "parallel",
                "collector__envs_per_worker": 1,
            },
            "2,000 processes, and the limit is 1,024",
        ),
        (
            {"optim__utd_ratio": 5000, "collector__frames_per_batch": 5000},
            "25,000,000 updates.*optim.utd_ratio",
        ),
    ],
)
def test_the_message_states_the_limit(sac, keys, message):
    with pytest.raises(UserError, match=message):
        changed(sac, **keys)


def test_too_many_passes_over_a_rollout_are_refused():
    with pytest.raises(UserError, match=r"5,000,000 updates.*optim\.epochs"):
        changed(compose("ppo"), collector__frames_per_batch=10**5, optim__batch_size=2, optim__epochs=100)


def test_a_long_iteration_is_refused_in_every_loop(tmp_path):
    with pytest.raises(UserError, match=r"20,000 periodic updates.*Lower optim\.target_update_interval"):
        sotarl.train("mrq", {"budget": "smoke", "optim.target_update_interval": 20_000}, folder=tmp_path)
    with pytest.raises(UserError, match=r"frames_per_batch is too large.*total_frames=1,000"):
        changed(compose("a2c"), collector__frames_per_batch=2**24, collector__total_frames=1000)
    with pytest.raises(UserError, match=r"optim\.updates_per_episode times.*limit is 1,000,000"):
        changed(compose("online_dt"), optim__updates_per_episode=10**5, collector__env_per_collector=100)


def test_a_period_may_be_as_long_as_the_run_but_no_longer_than_a_round(sac):
    long = changed(sac, collector__total_frames=10**9)
    check_period(long, 10**6)
    with pytest.raises(UserError, match="limit is 1,000,000"):
        check_period(long, 10**6 + 1)


def test_the_sizes_of_a_gpu_simulator_and_of_a_long_run_are_allowed(sac):
    envs = {"collector__env_per_collector": 65_536, "logger__num_test_envs": 65_536}
    long = {
        "collector__total_frames": 10**10,
        "logger__eval_iter": 10**30,
        "logger__num_test_episodes": 65_536,
    }
    rollout = {"collector__frames_per_batch": 65_536 * 128, "optim__batch_size": 65_536 * 32}
    assert changed(compose("ppo"), **envs, **long, **rollout).env_count == 65_536
    assert changed(sac, **envs, **long, collector__frames_per_batch=65_536).total_steps == 10**10


class OwnLoss(SACLossConfig):
    reset_every: int = 100
    switch_at: int = 100
    table: int = Field(default=100, le=10**11)


class OwnNetwork(SACConfig.model_fields["network"].annotation):
    experts: int = 2
    rows: int = 10**12


class OwnConfig(SACConfig):
    network: OwnNetwork
    loss: OwnLoss


def test_a_users_own_whole_numbers_follow_the_general_rule(sac):
    own = validate(OwnConfig, sac.model_dump())
    check_limits(changed(own, loss__reset_every=10**12, loss__table=10**11))
    check_limits(changed(own, loss__switch_at=10**12))
    with pytest.raises(UserError, match=r"network\.experts.*limit is 10,000,000.*Field\(le="):
        changed(own, network__experts=10**9)
    with pytest.raises(UserError, match=r"loss\.reset_every"):
        changed(own, loss__reset_every=10**19)  # It would not fit in a tensor.


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (BOX, gymnasium.spaces.Discrete(10**12), "1,000,000,000,000 choices, and the limit is 10,000,000"),
        (BOX, gymnasium.spaces.MultiDiscrete([3, 10**12]), "choices, and the limit is 10,000,000"),
        (gymnasium.spaces.Discrete(10**12), BOX, "1,000,000,000,000 values, and the limit is 100,000,000"),
    ],
)
def test_a_huge_space_is_refused(observations, actions, message):
    with pytest.raises(UserError, match=message):
        check_spaces(read_spaces(observations, actions))


def test_many_small_choices_are_not_multiplied():
    spec = read_spaces(BOX, gymnasium.spaces.MultiDiscrete([10] * 30))
    assert check_spaces(spec) is None


def test_the_page_states_each_shared_limit():
    rows = (ROOT / "docs/configuration.md").read_text().splitlines()
    bounds = {f"env.{name}": limit for name, limit in limits.ENV_LIMITS.items()}
    for config_type in (OffPolicyConfig, EpisodicConfig):
        for key, field in keys_of(config_type).items():
            bounds.update((key, rule.le) for rule in field.metadata if getattr(rule, "le", 0) > 1)
    assert len(bounds) == 15
    for key, limit in bounds.items():
        assert any(f"`{key}`" in row and f"| {limit:,} |" in row for row in rows), key
