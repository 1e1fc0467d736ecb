"""PQN with the paper's settings for Atari."""

from sotarl import main
from sotarl.algos.pqn.pqn import PQN

if __name__ == "__main__":
    main(PQN, "pqn_atari")
