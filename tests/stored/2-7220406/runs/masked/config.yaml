seed: 0
device: cpu
precision: fp32
threads: 1
preset: null
budget: smoke
resume: null
pretrained: null
env:
  name: sotarl.common.envs.tasks:Doors
  library: gymnasium
  task: null
  from_pixels: null
  image_size: null
  frame_skip: null
  frame_stack: null
  kwargs:
    rooms: 7
  wrappers: []
  max_episode_steps: null
  seed: 0
  normalize_observation: false
  normalize_reward: false
  action_mask: true
  self_contained: false
optim:
  lr: 0.00025
  anneal_lr: false
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.99
  max_grad_norm: null
  optimizer: adam
  target_update_interval: 50
  target_update_polyak: 0.0
  batch_size: 8
  utd_ratio: 0.25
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
  actor_keys: null
  critic_keys: null
  dueling: false
logger:
  backend: null
  mode: online
  project_name: sotarl
  group_name: null
  exp_name: null
  log_iter: 16
  eval_iter: 48
  num_test_episodes: 2
  num_test_envs: 10
  max_test_steps: 200
  test_epsilon: 0.0
  test_sample: false
  test_env: {}
  info_keys: []
  video: false
  verdict: true
  baseline: null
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
  total_frames: 96
  env_per_collector: 1
  mode: inline
  envs_per_worker: null
  frames_per_batch: 1
  init_random_frames: 32
replay_buffer:
  device: null
  size: 80
  scratch_dir: null
  prb: false
  alpha: 0.6
  beta: 0.4
  n_step: 1
  her: false
  her_ratio: 0.8
  her_info: []
loss:
  double: false
  eps_start: 1.0
  eps_end: 0.05
  annealing_frames: 250000
