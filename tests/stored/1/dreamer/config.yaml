seed: 0
device: cpu
precision: fp32
threads: 1
preset: null
budget: smoke
resume: null
env:
  name: Pendulum-v1
  library: gymnasium
  task: null
  from_pixels: false
  image_size: null
  frame_skip: 1
  frame_stack: 1
  kwargs: {}
  wrappers: []
  max_episode_steps: 20
  seed: 0
  normalize_observation: true
  normalize_reward: false
optim:
  lr: 0.0006
  anneal_lr: false
  gamma: 0.99
  max_grad_norm: 100.0
  batch_size: 4
  utd_ratio: 0.25
  sequence_length: 6
  actor_lr_ratio: 0.13333
  critic_lr_ratio: 0.13333
network:
  hidden_sizes:
  - 4
  activation: elu
  conv_channels:
  - 4
  - 4
  - 4
  deterministic_size: 4
  latent_size: 4
  head_hidden_sizes:
  - 4
  critic_hidden_sizes:
  - 4
  init_std: 5.0
logger:
  backend: null
  mode: online
  project_name: sotarl
  group_name: null
  exp_name: null
  log_iter: 64
  eval_iter: 64
  num_test_episodes: 2
  num_test_envs: 10
  max_test_steps: 30
  test_epsilon: 0.0
  video: false
compile:
  compile: false
  compile_mode: null
  cudagraphs: false
checkpoint:
  interval: 128
  replay_buffer: true
collector:
  total_frames: 72
  env_per_collector: 1
  mode: inline
  frames_per_batch: 1
  init_random_frames: 64
replay_buffer:
  size: 80
  scratch_dir: null
loss:
  free_nats: 3.0
  kl_coeff: 1.0
  reward_coeff: 1.0
  continue_coeff: 10.0
  horizon: 4
  lmbda: 0.95
  exploration_noise: 0.3
