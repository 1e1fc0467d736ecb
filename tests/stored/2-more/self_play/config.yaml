seed: 0
device: cpu
precision: fp32
threads: 1
preset: null
budget: smoke
resume: null
pretrained: null
env:
  name: classic/tictactoe-v3
  library: pettingzoo
  task: null
  from_pixels: null
  image_size: null
  frame_skip: null
  frame_stack: null
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  seed: 0
  normalize_observation: false
  normalize_reward: true
  action_mask: true
  self_contained: false
optim:
  lr: 0.001
  anneal_lr: true
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.98
  max_grad_norm: null
  batch_size: 16
  epochs: 2
  averaged_share: 0.2
  board_lr_ratio: 6.0
network:
  hidden_sizes:
  - 4
  activation: relu
  conv_channels:
  - 4
  - 4
  - 4
  encoder: auto
  layer_norm: true
  actor_keys: null
  critic_keys: null
  board_channels:
  - 2
  - 2
  - 2
logger:
  backend: null
  mode: online
  project_name: sotarl
  group_name: null
  exp_name: null
  log_iter: 64
  eval_iter: 128
  num_test_episodes: 21
  num_test_envs: 20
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
collector:
  total_frames: 64
  env_per_collector: 2
  mode: inline
  envs_per_worker: null
  frames_per_batch: 32
loss:
  gae_lambda: 0.75
  clip_epsilon: 0.2
  kl_coeff: 1.0
  critic_coeff: 1.0
  entropy_coeff: 0.12
  final_entropy_coeff: 0.06
  random_moves: 0.3
