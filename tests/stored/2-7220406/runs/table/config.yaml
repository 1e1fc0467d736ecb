seed: 0
device: cpu
precision: fp32
threads: 1
preset: null
budget: smoke
resume: null
pretrained: null
env:
  name: null
  library: gymnasium
  task: null
  from_pixels: null
  image_size: null
  frame_skip: null
  frame_stack: null
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  seed: 0
  normalize_observation: true
  normalize_reward: false
  action_mask: null
  self_contained: false
optim:
  lr: 0.0003
  anneal_lr: false
  cosine_lr: false
  final_lr_ratio: 0.0
  gamma: 0.99
  max_grad_norm: null
  actor_lr_ratio: 1.0
  cosine_actor_lr: false
  target_update_polyak: 0.995
  batch_size: 8
  gradient_steps: 64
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
replay_buffer:
  device: null
  dataset: /tmp/tmp83on33ie/set/table.csv
  columns:
    observation: sensor_*
    action: valve
    discrete: null
    reward: null
    terminated: null
    truncated: null
    episode: null
    time: null
    labels: null
    subset: null
  example_frames: 400
loss:
  policy_noise: 0.2
  noise_clip: 0.5
  policy_delay: 2
  alpha: 2.5
