"""The settings that an env's facts call for, the most promising first. Each builds on a `small` preset."""

import statistics
from typing import Any

from sotarl.auto.facts import USUAL_STEPS, Facts
from sotarl.common.spec.goals import GOAL_KEYS

Keys = dict[str, Any]
# Above this, the env takes more time than an off-policy update, and frames should be reused.
SLOW_STEP_SECONDS = 1e-3

FAR = {"optim.gamma": 0.997, "loss.gae_lambda": 0.97, "loss.entropy_coeff": 0.003}
LONG = {"optim.gamma": 0.995, "loss.gae_lambda": 0.8, "optim.lr": 2e-3}
NEAR = {"optim.gamma": 0.9}
CURIOUS = {"loss.entropy_coeff": 0.01, "loss.gae_lambda": 0.95}
WIDE = {"network.hidden_sizes": [256, 256], "optim.lr": 3e-4}
GRU = {"network.recurrent": "gru", "network.recurrent_size": 64, "optim.sequence_length": 16}


def choices(facts: Facts, may_repeat: bool) -> list[tuple[str, Keys]]:
    """A script that cannot take the env, or a typed key, is left out later."""
    spec = facts.spec
    if spec.turn_based:
        # Returns against a random opponent cannot tell a strong player from a fair one.
        return [("self_play", {})]
    if spec.action.agents:
        return [("mappo", keys) for keys in ({}, {"optim.gamma": 0.99}, {"network.recurrent": "gru"})]

    has_goals = {(key,) for key in GOAL_KEYS} <= {part.path for part in spec.observation.parts}
    repeats = _repeats(facts) if may_repeat else 1
    held = {"env.frame_skip": repeats}
    # With the preset's narrower noise, a policy may settle on doing nothing before it finds a long plan.
    bold = {"network.log_std_init": 0.0} if spec.action.continuous_size else {}
    is_long = repeats > 1 and _typical_length(facts) >= 1_000
    pace = held if is_long else {}
    slow = is_slow(facts)
    very_slow = slow and facts.step_seconds > 5 * SLOW_STEP_SECONDS
    # The other presets always scale their rewards.
    scaled = {} if 0.03 < facts.reward_size < 30 else {"env.normalize_reward": True, "loss.alpha_init": 0.02}
    can_stack = facts.takes_wrappers and not spec.observation.image_shape
    table: list[tuple[object, str, Keys]] = [
        # Hindsight turns each miss into a lesson.
        (has_goals, "sac", {"replay_buffer.her": True}),
        # These learn most from each frame.
        (very_slow, "xqc", {}),
        (very_slow, "rainbow", scaled | {"optim.utd_ratio": 1}),
        (slow, "sac", scaled),
        (slow, "rainbow", scaled),
        # In a long, smooth task, one step's action does too little to be noticed.
        (is_long, "ppo", held | bold | LONG),
        # A policy that turns greedy early never finds a rare reward.
        (facts.pays_rarely, "ppo", CURIOUS),
        # Held actions explore further.
        (facts.pays_rarely and repeats > 2, "ppo", held | bold | CURIOUS),
        (True, "ppo", {}),
        (True, "ppo", pace | FAR),
        (repeats > 1, "ppo", held | bold | CURIOUS),
        (facts.pays_rarely, "rnd", {}),
        # A short horizon has less noise, where actions pay at once.
        (not facts.pays_rarely, "ppo", pace | NEAR),
        # Replay often ends higher, given minutes.
        (True, "xqc", pace),
        (True, "sac", pace | scaled),
        (True, "dqn", pace | scaled),
        # The test for hidden motion can be wrong either way.
        (can_stack, "ppo", pace | {"env.frame_stack": None if facts.hides_motion else 4}),
        (is_long, "ppo", {"env.frame_skip": 2 * repeats} | bold | LONG),
        # A cue may lie further back than a stack reaches.
        (True, "ppo", pace | GRU | {"env.frame_stack": None}),
        (True, "rainbow", pace | scaled),
        (spec.observation.state_size > 32, "ppo", pace | WIDE),
        # Standardising blows up a value that is seldom anything but 0.
        (True, "ppo", pace | {"env.normalize_observation": False}),
    ]
    return [(script, _for_all(facts) | keys) for applies, script, keys in table if applies]


def _for_all(facts: Facts) -> Keys:
    keys: Keys = {}
    if facts.hides_motion and facts.takes_wrappers:
        keys["env.frame_stack"] = 4
    if facts.has_codes and facts.takes_wrappers:
        keys["env.wrappers"] = ["sotarl.common.envs.codes.CodesAsValues"]
    elif facts.spec.observation.image_shape:
        keys["network.conv_channels"] = [8, 16, 16]  # The usual widths need a GPU.
    if facts.penalty_steps and fails_at_once(facts):
        # Over a longer horizon than the penalty is worth, failing would pay.
        keys["optim.gamma"] = round(1 - 1 / min(max(facts.penalty_steps / 3, 2), 100), 2)
    return keys


def is_slow(facts: Facts) -> bool:
    return facts.step_seconds > SLOW_STEP_SECONDS and not facts.is_batched


def fails_at_once(facts: Facts) -> bool:
    """Each step costs, so an early failure has a higher return than a fair try at keeping on."""
    if facts.penalty_steps is None:
        return False
    return facts.step_limit is None or _typical_length(facts) < facts.step_limit / 20


def needs_time_limit(facts: Facts) -> bool:
    """Whether a good policy's episodes would never end, so that training would seldom see a start."""
    never_ends = not facts.episodes and facts.steps >= USUAL_STEPS
    return not facts.step_limit and (never_ends or fails_at_once(facts))


def _typical_length(facts: Facts) -> float:
    lengths = [episode.length for episode in facts.episodes]
    return statistics.fmean(lengths) if lengths else facts.step_limit or 1_000


def _repeats(facts: Facts) -> int:
    """The observation must not change past knowing in one decision. A long episode keeps 150 of those."""
    if not facts.takes_wrappers or facts.spec.observation.mask is not None:
        return 1
    length = _typical_length(facts)
    return max(1, int(min(facts.time_scale, max(length / 150, min(length / 25, 4)), 64)))
