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
  frame_stack: null
  kwargs: {}
  wrappers: []
  max_episode_steps: 20
  seed: 0
  normalize_observation: false
  normalize_reward: true
  action_mask: false
optim:
  lr: 0.0003
  anneal_lr: true
  cosine_lr: false
  final_lr_ratio: 0.1
  gamma: 0.99
  max_grad_norm: null
  actor_lr_ratio: 1.0
  cosine_actor_lr: false
  target_update_polyak: 0.995
  batch_size: 32
  utd_ratio: 2.0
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
  critic_hidden_sizes:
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
  prb: false
  alpha: 0.6
  beta: 0.4
  n_step: 1
  her: false
  her_ratio: 0.8
  her_info: []
loss:
  alpha_init: 0.01
  learn_alpha: true
  target_entropy: null
  policy_delay: 3
  num_atoms: 5
  return_bound: 5.0
  noise_hold: 1
