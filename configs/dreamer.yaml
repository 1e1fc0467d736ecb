defaults:
  - shared/replay
  - _self_
  - preset: null
  - budget: full
  - optional budget/off_policy: ${budget}
  - optional budget/dreamer: ${budget}

env:
  library: dm_control
  name: walker
  task: walk
  from_pixels: true
  image_size: 64
  frame_skip: 2
  frame_stack: 1

# A frame is an agent step, so these are half the paper's counts of simulator steps.
collector:
  total_frames: 2_500_000
  init_random_frames: 2_500
  frames_per_batch: 500

replay_buffer:
  size: 500_000

optim:
  lr: 6.0e-4
  actor_lr_ratio: 0.13333
  critic_lr_ratio: 0.13333
  max_grad_norm: 100
  batch_size: 50
  sequence_length: 50
  utd_ratio: 0.2

network:
  activation: elu
  hidden_sizes: [400, 400, 400, 400]
  critic_hidden_sizes: [400, 400, 400]
  head_hidden_sizes: [400, 400]
  conv_channels: [32, 64, 128, 256]
  deterministic_size: 200
  latent_size: 30
  init_std: 5.0

loss:
  free_nats: 3.0
  kl_coeff: 1.0
  reward_coeff: 1.0
  continue_coeff: 10.0
  horizon: 15
  lmbda: 0.95
  exploration_noise: 0.3
