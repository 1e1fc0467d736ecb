sac/pendulum: -157 at 20k (Zoo)
ddpg/pendulum: -152 (Zoo)
td3/pendulum: -152 (Zoo)
ppo/pendulum: -172 at 100k (Zoo)
dqn/cartpole: 500 at 50k (Zoo)
ppo/cartpole: 500 (Zoo)
a2c/cartpole: 500 (Zoo)
sac/halfcheetah: 4,747 ± 345 at 50k, 6,515 ± 514 at 100k (Tianshou)
td3/halfcheetah: 3,891 ± 539 at 50k, 5,336 ± 376 at 100k (Tianshou)
ddpg/halfcheetah: 4,523 ± 792 (Tianshou)
ppo/halfcheetah: 5,650 ± 1,226 (Tianshou)
a2c/halfcheetah: 1,936 ± 1,160 (Tianshou)
sac/hopper: 2,613 ± 991 (Tianshou)
td3/hopper: 597 ± 288 (Tianshou)
ppo/hopper: 2,483 ± 852 (Tianshou)
ppo/walker2d: 3,410 ± 686 (Tianshou), 2,288 ± 572 (CleanRL)
ppo/breakout: 415 at 10M (CleanRL)
dqn/breakout: 367 at 10M (CleanRL)
dreamer/cartpole_balance_pixels: 472 ± 38 at 105k simulator steps, 827 ± 25 at 205k (authors)
Pendulum-v1 (pendulum_expert.hdf5):
  cql_offline: -181 at 3k (d3rlpy)
  iql_offline: -608 at 10k (d3rlpy)
  td3_bc: -401 at 10k (d3rlpy)
CartPole-v1 (cartpole_expert.hdf5):
  discrete_cql_offline: 482 at 10k (d3rlpy)
HalfCheetah-v5:
  flashsac: 9,815 ± 155 at 100k (authors)
  xqc: 6,754 ± 1,042 (authors)
  mrq: 5,422 ± 839 (authors)
Hopper-v5:
  flashsac: 2,121 ± 1,052 at 100k (authors)
  xqc: 2,735 ± 617 (authors)
cartpole swingup:
  mrq: 853 ± 7 from states, 477 ± 161 from 84 x 84 pixels (authors)
  dreamer_v3: 528 ± 36 (authors)
walker walk:
  flashsac: XQC 955 ± 27 (authors)
CartPole-v1:
  pqn: 495 ± 7 (CleanRL)
MinAtar/Breakout-v1:
  dqn: about 9 (MinAtar's authors)
