"""PPO with the published settings for Atari."""

from sotarl import main
from sotarl.algos.ppo.ppo import PPO

if __name__ == "__main__":
    main(PPO, "ppo_atari")
