# The arguments of `sotarl` that make each dataset.
datasets:
  pendulum_mixed:
    - train sac preset=sac/pendulum compile.compile=false hydra.run.dir=teachers/pendulum
    - collect teachers/pendulum -o pendulum_mixed --episodes 250 --random-share 0.8
  pendulum_four:
    - train sac preset=sac/pendulum compile.compile=false hydra.run.dir=teachers/pendulum
    - collect teachers/pendulum -o pendulum_four --episodes 4
  mixed_large_noisy:
    - train sac preset=sac/pendulum compile.compile=false hydra.run.dir=teachers/pendulum
    - collect teachers/pendulum -o mixed_large_noisy --episodes 1500 --random-share 0.8 --noise 0.3
  inverted_medium:
    - train ppo env.name=InvertedPendulum-v5 collector.total_frames=8192 compile.compile=false hydra.run.dir=teachers/inverted
    - collect teachers/inverted -o inverted_medium --episodes 100 --noise 0.1
  detours:
    - collect examples.detour:demonstrator env.name=examples.detour:Detour-v0 -o detours --episodes 200
  halfcheetah_medium:
    - train sac preset=sac/halfcheetah collector.total_frames=25000 hydra.run.dir=teachers/halfcheetah
    - collect teachers/halfcheetah -o halfcheetah_medium --steps 100000 --noise 0.1

# The page's sections, and their rows: a preset or a script, then any overrides. Seeds are 0 to 2 unless given.
sections:
  full:
    sac_halfcheetah_1m: sac env.name=HalfCheetah-v5 seed=0
  ppo_full:
    ppo_mujoco_1m: ppo_mujoco suite=mujoco env.name=HalfCheetah-v5,Hopper-v5,Walker2d-v5,InvertedPendulum-v5
  continuous:
    flashsac_halfcheetah: flashsac/small env.name=HalfCheetah-v5 seed=7,8,9
    xqc_halfcheetah: xqc/small env.name=HalfCheetah-v5 seed=6,7,8
    tqc_halfcheetah: tqc/small env.name=HalfCheetah-v5 seed=1,2,3
    sac_small_halfcheetah: sac/small env.name=HalfCheetah-v5
    ppo_small_halfcheetah: ppo/small env.name=HalfCheetah-v5
    ppo_small_hopper: ppo/small env.name=Hopper-v5 seed=1,2,3
    flashsac_hopper: flashsac/small env.name=Hopper-v5 seed=7,8,9
    xqc_hopper: xqc/small env.name=Hopper-v5 seed=6,7,8
    flashsac_walker: flashsac/small env.library=dm_control env.name=walker env.task=walk env.frame_skip=2 seed=7,8,9
  discrete:
    pqn_cartpole: pqn/small env.name=CartPole-v1 seed=6,7,8
    rainbow_cartpole: rainbow/small env.name=CartPole-v1 seed=6,7,8
    pqn_minatar: pqn/small env.name=MinAtar/Breakout-v1 collector.total_frames=3000000 logger.eval_iter=300000
    rainbow_minatar: rainbow/small env.name=MinAtar/Breakout-v1 collector.total_frames=1000000 logger.eval_iter=100000 seed=6,7,8
    dqn_minatar: dqn/small env.name=MinAtar/Breakout-v1 collector.total_frames=1000000 logger.eval_iter=100000
  models:
    dreamer_v3_pendulum: dreamer_v3/small env.name=Pendulum-v1 collector.total_frames=30000
    mrq_pendulum: mrq/small env.name=Pendulum-v1 collector.total_frames=30000
    dreamer_v3_cartpole: dreamer_v3/small env.name=CartPole-v1 seed=6,7,8
    mrq_cartpole: mrq/small env.name=CartPole-v1
    dreamer_v3_swingup: dreamer_v3/small env.library=dm_control env.name=cartpole env.task=swingup env.frame_skip=2 seed=6,7,8
    mrq_swingup: mrq/small env.library=dm_control env.name=cartpole env.task=swingup env.frame_skip=2
    mrq_halfcheetah: mrq/small env.name=HalfCheetah-v5 seed=6,7,8
  pixels:
    mrq_swingup_pixels: >-
      mrq/small env.library=dm_control env.name=cartpole env.task=swingup env.frame_skip=8 env.from_pixels=true
      env.image_size=32 collector.total_frames=12500 collector.init_random_frames=1000 logger.eval_iter=2500
      seed=2
  logs:
    bc_pendulum_expert: bc/small env.name=Pendulum-v1 replay_buffer.dataset=pendulum_expert.hdf5 seed=20,21,22
    bc_cartpole_expert: bc/small env.name=CartPole-v1 replay_buffer.dataset=cartpole_expert.hdf5 seed=20,21,22
    bc_mixed: bc/small env.name=Pendulum-v1 replay_buffer.dataset=pendulum_mixed seed=20,21,22
    rebrac_mixed: rebrac/small env.name=Pendulum-v1 replay_buffer.dataset=pendulum_mixed seed=20,21,22
    fql_mixed: fql/small env.name=Pendulum-v1 replay_buffer.dataset=pendulum_mixed seed=20,21,22
    bc_halfcheetah: bc/small env.name=HalfCheetah-v5 replay_buffer.dataset=halfcheetah_medium seed=0
    rebrac_halfcheetah: rebrac/small env.name=HalfCheetah-v5 replay_buffer.dataset=halfcheetah_medium seed=0
    fql_halfcheetah: fql/small env.name=HalfCheetah-v5 replay_buffer.dataset=halfcheetah_medium seed=0
  beside:
    rlpd_with_data: rlpd/small env.name=HalfCheetah-v5 replay_buffer.dataset=halfcheetah_medium collector.total_frames=10000 logger.num_test_episodes=5
    rlpd_without_data: rlpd/small env.name=HalfCheetah-v5 logger.num_test_episodes=5
  classic:
    sac_pendulum: sac/pendulum seed=0,1,2,3,4
    ddpg_pendulum: ddpg/pendulum
    td3_pendulum: td3/pendulum
    crossq_pendulum: crossq/pendulum
    redq_pendulum: redq/pendulum
    ppo_pendulum: ppo/pendulum
    cql_online_pendulum: cql_online/pendulum
    iql_online_pendulum: iql_online/pendulum
    dqn_cartpole: dqn/cartpole
    discrete_sac_cartpole: discrete_sac/cartpole
    discrete_cql_online_cartpole: discrete_cql_online/cartpole
    ppo_cartpole: ppo/cartpole
    a2c_cartpole: a2c/cartpole
    reinforce_cartpole: reinforce/cartpole
  mujoco:
    sac_halfcheetah_100k: sac/halfcheetah collector.total_frames=100000
    td3_halfcheetah_100k: td3/halfcheetah collector.total_frames=100000
    ddpg_halfcheetah: ddpg/halfcheetah
    crossq_halfcheetah: crossq/halfcheetah
    ppo_halfcheetah: ppo/halfcheetah
    a2c_halfcheetah: a2c/halfcheetah
    sac_hopper: sac/hopper
    td3_hopper: td3/hopper
    ppo_hopper: ppo/hopper
    ppo_walker2d: ppo/walker2d
  atari:
    ppo_breakout: ppo/breakout seed=0
    dqn_breakout: dqn/breakout seed=0
  dreamer:
    dreamer_pendulum: dreamer/pendulum
    dreamer_balance: dreamer/cartpole_balance
    dreamer_balance_pixels: dreamer/cartpole_balance_pixels seed=0
  offline:
    cql_expert: cql_offline/pendulum replay_buffer.dataset=pendulum_expert.hdf5
    iql_expert: iql_offline/pendulum replay_buffer.dataset=pendulum_expert.hdf5
    td3_bc_expert: td3_bc/pendulum replay_buffer.dataset=pendulum_expert.hdf5
    dt_expert: dt/pendulum replay_buffer.dataset=pendulum_expert.hdf5
    online_dt_expert: online_dt/pendulum replay_buffer.dataset=pendulum_expert.hdf5
    discrete_cql_expert: discrete_cql_offline/cartpole replay_buffer.dataset=cartpole_expert.hdf5
    cql_mixed: cql_offline/pendulum replay_buffer.dataset=pendulum_mixed
    iql_mixed: iql_offline/pendulum replay_buffer.dataset=pendulum_mixed
    td3_bc_mixed: td3_bc/pendulum replay_buffer.dataset=pendulum_mixed
    dt_large_noisy: dt/pendulum replay_buffer.dataset=mixed_large_noisy network.dropout=0 optim.weight_decay=0.03 optim.gradient_steps=24000 logger.eval_iter=6000
    online_dt_medium: online_dt/inverted_pendulum replay_buffer.dataset=inverted_medium
    iql_halfcheetah: iql_offline/halfcheetah replay_buffer.dataset=halfcheetah_medium seed=0
    td3_bc_halfcheetah: td3_bc/halfcheetah replay_buffer.dataset=halfcheetah_medium seed=0
  tasks:
    ppo_blind_cartpole: ppo/blind_cartpole
    ppo_repeat_previous: ppo/repeat_previous
    ppo_repeat_previous_plain: ppo/repeat_previous network.recurrent=null optim.sequence_length=null
    ppo_taxi: ppo/taxi
    dqn_taxi: dqn/taxi
    ppo_doors: ppo/doors seed=3,4,5
    ppo_doors_no_memory: ppo/doors network.recurrent=null seed=3,4,5
    ppo_doors_no_mask: ppo/doors env.action_mask=false seed=3,4,5
    mappo_spread: mappo/spread
    ippo_spread: mappo/spread network.central_critic=false seed=0
  teacher:
    ppo_heater_teacher: >-
      ppo/small env.name=examples.heater:Heater-v0 teacher=examples.heater:rule collector.total_frames=80000
      logger.eval_iter=8000 logger.num_test_episodes=200
    dagger_heater: >-
      dagger/small env.name=examples.heater:Heater-v0 teacher=examples.heater:rule collector.total_frames=5000
      logger.eval_iter=1000 logger.num_test_episodes=200
  privileged:
    ppo_privileged_critic: ppo/hidden_mass network.critic_keys=[critic] compile.compile=true
    ppo_plain_critic: ppo/hidden_mass network.critic_keys=[policy] compile.compile=true
  limits:
    ppo_lagrangian_halfcheetah: >-
      ppo_lagrangian/small env.name=HalfCheetah-v5 env.wrappers=[examples.speed_limit:SpeedLimit] loss.cost_limit=25
  goals:
    sac_pointmaze: sac/pointmaze
    sac_pointmaze_no_her: sac/pointmaze replay_buffer.her=false
  demonstrations:
    flow_bc_detour: >-
      flow_bc/small env.name=examples.detour:Detour-v0 replay_buffer.dataset=detours network.chunk_length=8
      network.conv_channels=[4,8,8] optim.batch_size=64 optim.gradient_steps=1500 logger.eval_iter=500
      logger.num_test_episodes=100
    bc_detour: >-
      bc/small env.name=examples.detour:Detour-v0 replay_buffer.dataset=detours network.chunk_length=8
      network.conv_channels=[4,8,8] optim.batch_size=64 optim.gradient_steps=1500 logger.eval_iter=500
      logger.num_test_episodes=100
  rare:
    rnd_door_key: rnd/small env.name=minigrid:MiniGrid-DoorKey-8x8-v0 stop.reward=0.95
    rnd_deep_sea: rnd/small env.name=examples.deep_sea:DeepSea collector.total_frames=100000
    ppo_deep_sea: ppo/small env.name=examples.deep_sea:DeepSea collector.total_frames=100000
    ppo_door_key: >-
      ppo/small env.name=minigrid:MiniGrid-DoorKey-8x8-v0 collector.total_frames=400000 stop.reward=0.95
      env.wrappers=[sotarl.common.envs.codes.CodesAsValues] logger.test_sample=true
  gail:
    gail_pendulum: gail/small env.library=tensor env.name=Pendulum-v1 replay_buffer.dataset=pendulum_four logger.num_test_episodes=50 logger.num_test_envs=50 seed=3,4,5
  games:
    self_play_tictactoe: self_play/small env.name=classic/tictactoe-v3
    self_play_connect_four: self_play/small env.name=classic/connect_four-v3
    self_play_kuhn: self_play/small env.name=examples.kuhn_poker:KuhnPoker

# Modules that print one more table for a section, from the folders of its rows.
judges:
  games: benchmarks.games

# What a section scores, where that is not only the evaluation's return. Each metric has a table.
metrics:
  ppo_full: eval/reward train/reward
  limits: eval/reward eval/cost
  goals: eval/success
  demonstrations: eval/success

# The rows in the picture of docs/choosing.md and the README.
comparison:
  - flashsac_halfcheetah
  - xqc_halfcheetah
  - tqc_halfcheetah
  - sac_small_halfcheetah
  - ppo_small_halfcheetah
  - ppo_small_hopper
  - flashsac_hopper
  - xqc_hopper
  - pqn_minatar
  - rainbow_minatar
  - dqn_minatar
