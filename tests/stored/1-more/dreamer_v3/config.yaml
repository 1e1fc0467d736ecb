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
  frame_stack: 1
  kwargs: {}
  wrappers: []
  max_episode_steps: 20
  seed: 0
  normalize_observation: false
  normalize_reward: false
  action_mask: false
optim:
  lr: 4.0e-05
  anneal_lr: false
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.997
  max_grad_norm: null
  actor_lr_ratio: 1.0
  cosine_actor_lr: false
  target_update_polyak: 0.98
  batch_size: 4
  utd_ratio: 0.125
  sequence_length: 6
  warmup_steps: 2
  relative_clip: 0.3
network:
  hidden_sizes:
  - 4
  activation: silu
  conv_channels:
  - 4
  - 4
  - 4
  encoder: auto
  layer_norm: false
  bins: 21
  bin_limit: 5.0
  size: null
  deterministic_size: 4
  blocks: 2
  latents: 2
  classes: 4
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
  max_test_steps: 30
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
loss:
  reconstruction_coeff: 1.0
  free_nats: 0.0
  dynamics_coeff: 1.0
  representation_coeff: 0.1
  horizon: 3
  lmbda: 0.95
  entropy_coeff: 0.0003
  replay_value_coeff: 0.3
