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
  frame_skip: 2
  frame_stack: null
  kwargs: {}
  wrappers: []
  max_episode_steps: 10
  seed: 0
  normalize_observation: false
  normalize_reward: false
  action_mask: false
optim:
  lr: 0.001
  anneal_lr: false
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.99
  max_grad_norm: null
  actor_lr_ratio: 1.0
  cosine_actor_lr: false
  target_update_polyak: 0.995
  batch_size: 32
  gradient_steps: 8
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
  critic_layer_norm: true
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
replay_buffer:
  device: null
  dataset: pendulum/skipped-v0
  columns:
    observation: null
    action: null
    reward: null
    terminated: null
    truncated: null
    episode: null
    labels: null
  example_frames: 400
loss:
  policy_noise: 0.2
  noise_clip: 0.5
  policy_delay: 2
  cloning_weight: 0.01
  critic_cloning_weight: 0.01
