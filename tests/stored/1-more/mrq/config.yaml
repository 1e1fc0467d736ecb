seed: 0
device: cpu
precision: fp32
threads: 1
preset: null
budget: smoke
resume: null
pretrained: null
env:
  name: Pendulum-v1
  library: gymnasium
  task: null
  from_pixels: null
  image_size: null
  frame_skip: null
  frame_stack: null
  kwargs: {}
  wrappers: []
  max_episode_steps: 20
  seed: 0
  normalize_observation: false
  normalize_reward: false
  action_mask: false
optim:
  lr: 0.0003
  anneal_lr: false
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.99
  max_grad_norm: null
  actor_lr_ratio: 1.0
  cosine_actor_lr: false
  batch_size: 32
  utd_ratio: 0.5
  encoder_lr_ratio: 0.33333
  weight_decay: 0.0001
  critic_max_grad_norm: 20.0
  target_update_interval: 8
network:
  hidden_sizes:
  - 4
  activation: elu
  conv_channels:
  - 4
  - 4
  - 4
  encoder: auto
  layer_norm: true
  bins: 5
  bin_limit: 10.0
  critic_hidden_sizes:
  - 4
  encoder_hidden_sizes:
  - 4
  latent_size: 4
  action_embedding_size: 8
logger:
  backend: null
  mode: online
  project_name: sotarl
  group_name: null
  exp_name: null
  log_iter: 64
  eval_iter: 128
  num_test_episodes: 2
  num_test_envs: 10
  max_test_steps: 200
  test_epsilon: 0.0
  test_sample: false
  test_env: {}
  info_keys: []
  video: false
stop:
  reward: null
  patience: null
  minutes: null
compile:
  compile: false
  compile_mode: null
  cudagraphs: false
checkpoint:
  interval: 128
  replay_buffer: true
collector:
  total_frames: 80
  env_per_collector: 1
  mode: inline
  envs_per_worker: null
  frames_per_batch: 1
  init_random_frames: 64
replay_buffer:
  device: null
  size: 80
  scratch_dir: null
  prb: true
  alpha: 0.4
  n_step: 3
loss:
  horizon: 2
  reward_coeff: 0.1
  terminal_coeff: 0.1
  preactivation_coeff: 1.0e-05
  exploration_noise: 0.2
  policy_noise: 0.2
  noise_clip: 0.3
  gumbel_temperature: 10.0
  image_shift: 0.05
