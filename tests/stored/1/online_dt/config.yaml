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
  from_pixels: null
  image_size: null
  frame_skip: null
  frame_stack: null
  kwargs: {}
  wrappers: []
  max_episode_steps: 20
  seed: 0
  normalize_observation: true
  normalize_reward: false
optim:
  lr: 0.0001
  anneal_lr: false
  gamma: 1.0
  max_grad_norm: 0.25
  batch_size: 8
  gradient_steps: 4
  weight_decay: 0.0005
  warmup_steps: 8
  updates_per_episode: 4
  temperature_lr: 0.0001
network:
  hidden_sizes:
  - 4
  activation: relu
  conv_channels:
  - 4
  - 4
  - 4
  width: 4
  heads: 4
  context: 5
  dropout: 0.1
  timesteps: 0
  acting_context: 5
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
  max_test_steps: 200
  test_epsilon: 0.0
  video: false
compile:
  compile: false
  compile_mode: null
  cudagraphs: false
checkpoint:
  interval: 128
collector:
  total_frames: 22
  env_per_collector: 1
  mode: inline
replay_buffer:
  dataset: null
  example_frames: 40
  size: 80
  num_episodes: 1000
loss:
  target_return: null
  return_scale: 1000.0
  exploration_return: null
  temperature_init: 0.1
  target_entropy: null
