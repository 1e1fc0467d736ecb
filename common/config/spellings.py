"""The other spellings that TorchRL's scripts have for our keys. docs/configuration.md shows this table."""

from collections.abc import Collection

# Our key, to theirs.
SPELLINGS = {
    "device": ("collector.device", "network.device", "networks.device", "optim.device"),
    "precision": ("optimization.use_autocast",),
    "env.name": ("env.env_name",),
    "env.library": ("env.backend",),
    "env.max_episode_steps": ("env.horizon", "collector.max_frames_per_traj"),
    "env.frame_stack": ("env.catframes",),
    "env.normalize_observation": ("env.vecnorm",),
    "env.normalize_reward": ("env.normalize_rewards_online",),
    "collector.env_per_collector": ("env.num_envs", "env.num_train_envs", "env.n_parallel_envs"),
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
    "logger.eval_iter": ("logger.test_interval", "logger.pretrain_log_interval"),
    "logger.num_test_envs": ("logger.eval_envs", "logger.num_eval_envs", "env.num_eval_envs"),
    "logger.max_test_steps": ("logger.eval_steps", "logger.eval_rollout_steps"),
    "logger.video": ("logger.record_video",),
    "compile.compile": ("network.compile", "optimization.compile"),
    "compile.compile_mode": ("network.compile_mode",),
    "compile.cudagraphs": ("network.cudagraphs",),
}
# Where the value does not carry over as it is.
VALUES = {
    "precision": "bf16 for true",
    "collector.mode": "async for true",
    "optim.actor_lr_ratio": "the rate divided by optim.lr",
    "optim.critic_lr_ratio": "the rate divided by optim.lr",
    "optim.utd_ratio": "the updates divided by collector.frames_per_batch",
    "optim.target_update_polyak": "1 - tau",
    "network.hidden_sizes": "a list, with a width for each layer",
    "loss.return_scale": "1 / reward_scaling",
}


def our_spelling(key: str, known: Collection[str]) -> str:
    """A sentence naming the script's key for one of TorchRL's, or nothing."""
    for ours, theirs in SPELLINGS.items():
        if key in theirs and ours in known:
            value = f", which takes {VALUES[ours]}" if ours in VALUES else ""
            return f" That is TorchRL's spelling. Did you mean '{ours}'{value}?"
    return ""
