"""PPO with the paper's settings for MuJoCo tasks."""

from sotarl import main
from sotarl.algos.ppo.ppo import PPO

if __name__ == "__main__":
    main(PPO, "ppo_mujoco")
