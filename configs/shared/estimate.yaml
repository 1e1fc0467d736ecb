# The settings of `sotarl estimate`, over those of base.yaml.
repeats: 3

env:
  name: null
  normalize_observation: true

replay_buffer:
  dataset: null  # null takes each run's own
  example_frames: 1  # not used: an estimate needs real data

optim:
  lr: 2.0e-3
  anneal_lr: true
  gamma: 0.99
  batch_size: 256
  gradient_steps: 6_000
  target_update_polyak: 0.8

network:
  hidden_sizes: [64, 64]
  layer_norm: true
