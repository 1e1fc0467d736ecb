seed: 0
device: cpu
precision: fp32
threads: 1
preset: null
budget: smoke
resume: null
env:
  name: tiny_envs:Side-v0
  library: gymnasium
  task: null
  from_pixels: null
  image_size: null
  frame_skip: null
  frame_stack: 2
  kwargs:
    discrete: true
  wrappers: []
  max_episode_steps: null
  seed: 0
  normalize_observation: false
  normalize_reward: false
optim:
  lr: 0.00025
  anneal_lr: false
  gamma: 0.99
  max_grad_norm: null
  batch_size: 32
  utd_ratio: 1.0
  target_update_polyak: 0.0
  optimizer: adam
  target_update_interval: 50
network:
  hidden_sizes:
  - 4
  activation: relu
  conv_channels:
  - 4
  - 4
  - 4
  dueling: false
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
  prb: false
  alpha: 0.6
  beta: 0.4
  n_step: 1
loss:
  double: false
  eps_start: 1.0
  eps_end: 0.05
  annealing_frames: 250000
