"""PQN with the paper's settings for MinAtar."""

from sotarl import main
from sotarl.algos.pqn.pqn import PQN

if __name__ == "__main__":
    main(PQN, "pqn_minatar")
