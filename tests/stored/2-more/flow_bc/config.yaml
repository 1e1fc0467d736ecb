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
  normalize_observation: true
  normalize_reward: false
  action_mask: null
  self_contained: false
optim:
  lr: 0.001
  anneal_lr: false
  cosine_lr: true
  final_lr_ratio: 0.0
  gamma: 0.99
  max_grad_norm: null
  batch_size: 32
  gradient_steps: 8
  weight_decay: 0.01
  warmup_steps: 100
  target_update_polyak: 0.999
network:
  hidden_sizes:
  - 4
  activation: silu
  conv_channels:
  - 4
  - 4
  - 4
  encoder: auto
  layer_norm: true
  actor_keys: null
  critic_keys: null
  history_length: 2
  chunk_length: 4
  acting_length: null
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
replay_buffer:
  device: null
  dataset: pendulum/skipped-v0
  columns:
    observation: null
    action: null
    discrete: null
    reward: null
    terminated: null
    truncated: null
    episode: null
    time: null
    labels: null
    subset: null
  example_frames: 400
  validation_share: 0.1
loss:
  flow_steps: 10
  noise_scale: 1.0
  image_shift: 0.04
