"""DQN with settings tuned for CartPole."""

from sotarl import main
from sotarl.algos.dqn.dqn import DQN

if __name__ == "__main__":
    main(DQN, "dqn_cartpole")
