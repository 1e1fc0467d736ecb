"""The other spellings that TorchRL's scripts have for our keys. docs/configuration.md links here."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from pydantic import TypeAdapter

# Our key, to theirs.
SPELLINGS = {
    "device": ("collector.device", "network.device", "networks.device", "optim.device", "env.device"),
    "precision": ("optimization.use_autocast",),
    "env.name": ("env.env_name",),
    "env.library": ("env.backend",),
    "env.max_episode_steps": ("env.horizon", "collector.max_frames_per_traj"),
    "env.frame_stack": ("env.catframes",),
    "env.normalize_observation": ("env.vecnorm",),
    "env.normalize_reward": ("env.normalize_rewards_online",),
    "collector.env_per_collector": (
        "env.num_envs",
        "env.num_train_envs",
        "env.train_num_envs",
        "env.n_parallel_envs",
    ),
    "collector.total_frames": ("optimization.total_optim_steps",),
    "collector.mode": ("collector.async_collection",),
    "replay_buffer.size": (
        "buffer.size",
        "buffer.buffer_size",
        "replay_buffer.buffer_size",
        "replay_buffer.capacity",
    ),
    "replay_buffer.prb": ("buffer.prb",),
    "replay_buffer.scratch_dir": ("buffer.scratch_dir",),
    "replay_buffer.n_step": ("collector.n_steps_return",),
    "optim.lr": ("optim.critic_lr", "optimization.world_model_lr"),
    "optim.actor_lr_ratio": ("optim.actor_lr", "optimization.actor_lr"),
    "optim.critic_lr_ratio": ("optimization.value_lr",),
    "optim.gamma": ("loss.gamma", "optimization.gamma"),
    "optim.batch_size": ("buffer.batch_size", "replay_buffer.batch_size", "loss.mini_batch_size"),
    "optim.sequence_length": ("replay_buffer.batch_length",),
    "optim.epochs": ("loss.ppo_epochs",),
    "optim.utd_ratio": ("loss.num_updates", "optim.steps_per_batch", "optimization.optim_steps_per_batch"),
    "optim.gradient_steps": ("optim.pretrain_gradient_steps",),
    "optim.max_grad_norm": ("optim.clip_grad", "optim.clip_grad_norm", "optimization.grad_clip"),
    "optim.target_update_polyak": ("loss.tau",),
    "optim.target_update_interval": ("loss.hard_update_freq",),
    "network.hidden_sizes": ("model.hidden_sizes", "network.actor_hidden_sizes", "transformer.n_inner"),
    "network.activation": (
        "model.activation",
        "networks.activation",
        "network.actor_activation",
        "network.critic_activation",
        "transformer.activation",
    ),
    "network.renorm_warmup": ("network.warmup_steps",),
    "network.context": ("env.stacked_frames", "replay_buffer.stacked_frames"),
    "network.acting_context": ("env.inference_context",),
    "network.width": ("transformer.n_embd",),
    "network.heads": ("transformer.n_head",),
    "network.dropout": ("transformer.resid_pdrop", "transformer.attn_pdrop"),
    "network.latent_size": ("networks.state_dim",),
    "network.deterministic_size": ("networks.rssm_hidden_dim",),
    "loss.alpha_init": ("optim.alpha_init",),
    "loss.temperature_init": ("loss.alpha_init",),
    "loss.policy_delay": ("optim.policy_update_delay",),
    "loss.policy_noise": ("optim.policy_noise",),
    "loss.noise_clip": ("optim.noise_clip",),
    "loss.num_critics": ("loss.num_q_values",),
    "loss.eps_start": ("collector.eps_start",),
    "loss.eps_end": ("collector.eps_end",),
    "loss.annealing_frames": ("collector.annealing_frames",),
    "loss.critic_coeff": ("loss.critic_coef",),
    "loss.entropy_coeff": ("loss.entropy_coef",),
    "loss.cql_weight": ("loss.min_q_weight",),
    "loss.cloning_steps": ("optim.policy_eval_start",),
    "loss.target_return": ("env.eval_target_return",),
    "loss.exploration_return": ("env.collect_target_return",),
    "loss.return_scale": ("env.reward_scaling",),
    "loss.exploration_noise": ("networks.exploration_noise",),
    "loss.kl_coeff": ("optimization.kl_scale",),
    "loss.free_nats": ("optimization.free_nats",),
    "loss.lmbda": ("optimization.lmbda",),
    "loss.horizon": ("optimization.imagination_horizon",),
    "logger.project_name": ("logger.project",),
    "logger.eval_iter": ("logger.test_interval", "logger.pretrain_log_interval", "logger.eval_every"),
    "logger.log_iter": ("optimization.log_every",),
    "logger.num_test_episodes": ("logger.eval_episodes",),
    "logger.num_test_envs": (
        "logger.eval_envs",
        "logger.num_eval_envs",
        "env.num_eval_envs",
        "env.eval_num_envs",
    ),
    "logger.max_test_steps": ("logger.eval_steps", "logger.eval_rollout_steps"),
    "logger.video": ("logger.record_video",),
    "compile.compile": ("network.compile", "optimization.compile", "optimization.compile.enabled"),
    "compile.compile_mode": ("network.compile_mode",),
    "compile.cudagraphs": ("network.cudagraphs",),
}
# These only arrange TorchRL's processes, loading and videos.
IGNORED = (
    "num_workers",
    "collector.num_workers",
    "collector.num_collectors",
    "logger.record_frames",
    "replay_buffer.prefetch",
    "replay_buffer.buffer_prefetch",
    "buffer.prefetch",
    "optimization.compile_backend",
)
# TorchRL's offline scripts have these keys too, and do not read them.
IGNORED_OFFLINE = (
    "collector.total_frames",
    "collector.init_random_frames",
    "collector.frames_per_batch",
    "collector.env_per_collector",
    "optim.updates_per_episode",
)


class Conversion(NamedTuple):
    """For a value that does not carry over as it is."""

    meaning: str
    # From their value and our dotted keys, to our value.
    function: Callable[[Any, dict[str, Any]], Any]


def _switch(on: str, off: str) -> Conversion:
    return Conversion(
        f"{on} for true", lambda value, _: on if TypeAdapter(bool).validate_python(value) else off
    )


def _divided_by(key: str, what: str) -> Conversion:
    return Conversion(f"the {what} divided by {key}", lambda value, ours: float(value) / float(ours[key]))


def _frames_for(updates: Any, ours: dict[str, Any]) -> int:
    if "optim.utd_ratio" not in ours:
        raise ValueError
    return math.ceil(float(updates) / float(ours["optim.utd_ratio"]))


def _budget_for(updates: Any, ours: dict[str, Any]) -> int:
    return _frames_for(updates, ours) + int(ours["collector.init_random_frames"])


def _rows(steps: Any, ours: dict[str, Any]) -> Any:
    """Where a batch holds sequences, TorchRL counts their steps."""
    if "optim.sequence_length" not in ours:
        return steps
    sequences, left_over = divmod(int(steps), int(ours["optim.sequence_length"]))
    if left_over:
        raise ValueError
    return sequences


def _layer_widths(width: Any, ours: dict[str, Any]) -> list[Any]:
    return [width] * len(ours["network.hidden_sizes"])


_UPDATES = _divided_by("collector.frames_per_batch", "updates")
_RATE = _divided_by("optim.lr", "rate")
_FRAMES = Conversion("the updates divided by optim.utd_ratio", _frames_for)
# By TorchRL's key. They are applied in this order.
CONVERSIONS = {
    "optimization.use_autocast": _switch("bf16", "fp32"),
    "collector.async_collection": _switch("async", "inline"),
    "optim.actor_lr": _RATE,
    "optimization.actor_lr": _RATE,
    "optimization.value_lr": _RATE,
    "loss.num_updates": _UPDATES,
    "optim.steps_per_batch": _UPDATES,
    "optimization.optim_steps_per_batch": _UPDATES,
    "optimization.total_optim_steps": Conversion(
        "the random frames, plus the frames for the updates", _budget_for
    ),
    "optimization.log_every": _FRAMES,
    "logger.eval_every": _FRAMES,
    "replay_buffer.batch_size": Conversion("the steps divided by any optim.sequence_length", _rows),
    "loss.tau": Conversion("1 - tau", lambda tau, _: 1 - float(tau)),
    "transformer.n_inner": Conversion("that width for each layer", _layer_widths),
    "env.reward_scaling": Conversion("1 / reward_scaling", lambda scale, _: 1 / float(scale)),
}


def our_spelling(key: str, known: Collection[str]) -> str | None:
    """The key among a script's `known` ones that means the same as one of TorchRL's."""
    if key in known:
        return None
    return next((ours for ours, theirs in SPELLINGS.items() if key in theirs and ours in known), None)
