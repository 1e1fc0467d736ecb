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
  frame_skip: 2
  frame_stack: null
  kwargs: {}
  wrappers: []
  max_episode_steps: 10
  seed: 0
  normalize_observation: true
  normalize_reward: false
optim:
  lr: 0.0003
  anneal_lr: false
  gamma: 0.99
  max_grad_norm: null
  batch_size: 32
  gradient_steps: 64
  target_update_polyak: 0.995
  cosine_actor_lr: true
network:
  hidden_sizes:
  - 4
  activation: relu
  conv_channels:
  - 4
  - 4
  - 4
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
replay_buffer:
  dataset: pendulum/skipped-v0
  example_frames: 400
loss:
  expectile: 0.7
  temperature: 3.0
  scale_rewards: true
  reward_shift: 0.0
