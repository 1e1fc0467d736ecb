defaults:
  - shared/replay
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/dreamer_v3: ${budget}

env:
  name: HalfCheetah-v5
  frame_stack: 1  # The world model has a memory.

collector:
  total_frames: 500_000
  init_random_frames: 1_024

replay_buffer:
  size: 500_000

optim:
  lr: 4.0e-5
  warmup_steps: 1_000
  relative_clip: 0.3
  gamma: 0.997
  target_update_polyak: 0.98
  batch_size: 16
  sequence_length: 64
  utd_ratio: 0.5  # 512 replayed steps for each frame.

# The paper's size for control tasks. It fills in the keys that are null.
network:
  size: 12m
  hidden_sizes: null
  conv_channels: null
  deterministic_size: null
  classes: null
  latents: 32
  uniform_share: 0.01
  mean_latents: true
  blocks: 8
  activation: silu
  bins: 255
  bin_limit: 20.0

loss:
  reconstruction_coeff: 1.0
  free_nats: 1.0
  dynamics_coeff: 1.0
  representation_coeff: 0.1
  horizon: 15
  last_steps: null
  lmbda: 0.95
  entropy_coeff: 3.0e-4
  replay_value_coeff: 0.3
