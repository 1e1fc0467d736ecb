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
  max_episode_steps: 15
  seed: 0
  normalize_observation: false
  normalize_reward: false
  action_mask: null
  self_contained: false
optim:
  lr: 0.0003
  anneal_lr: true
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.99
  max_grad_norm: 0.5
  actor_lr_ratio: 1.0
  cosine_actor_lr: false
  target_kl: null
  adaptive_lr: false
  sequence_length: null
  batch_size: 8
  epochs: 1
  clip_separately: false
network:
  hidden_sizes:
  - 4
  activation: tanh
  conv_channels:
  - 4
  - 4
  - 4
  encoder: auto
  layer_norm: false
  actor_keys: null
  critic_keys: null
  log_std_init: 0.0
  recurrent: null
  recurrent_size: 256
  shared: false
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
collector:
  total_frames: 16
  env_per_collector: 2
  mode: inline
  envs_per_worker: null
  frames_per_batch: 16
teacher: null
imitation:
  teacher_share: 0.1
  noise: 0.2
  critic_share: 0.1
  handover_share: 0.3
  guard: true
loss:
  gae_lambda: 0.95
  clip_epsilon: 0.2
  anneal_clip_epsilon: false
  clip_value: false
  normalize_advantage: true
  critic_coeff: 0.5
  entropy_coeff: 0.0
