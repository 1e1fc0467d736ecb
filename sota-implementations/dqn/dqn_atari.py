"""DQN with the paper's settings for Atari."""

from sotarl import main
from sotarl.algos.dqn.dqn import DQN

if __name__ == "__main__":
    main(DQN, "dqn_atari")
