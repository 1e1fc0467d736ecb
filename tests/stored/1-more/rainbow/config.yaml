seed: 0
device: cpu
precision: fp32
threads: 1
preset: null
budget: smoke
resume: null
pretrained: null
env:
  name: CartPole-v1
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
  lr: 0.0001
  anneal_lr: false
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.997
  max_grad_norm: 10.0
  target_update_polyak: 0.0
  batch_size: 8
  utd_ratio: 0.25
  target_update_interval: 8
network:
  hidden_sizes:
  - 4
  activation: relu
  conv_channels:
  - 4
  - 4
  - 4
  encoder: auto
  layer_norm: false
  implicit_quantiles: true
  num_cosines: 64
  dueling: true
  noisy: true
  impala: true
  spectral_norm: true
  last_pool: true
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
  alpha: 0.2
  beta: 0.4
  n_step: 3
  her: false
  her_ratio: 0.8
  her_info: []
loss:
  eps_start: 1.0
  eps_end: 0.01
  annealing_frames: 256
  eps_stop_frames: 25000000
  num_quantiles: 8
  munchausen: true
  munchausen_temperature: 0.03
  munchausen_weight: 0.9
  double: false
