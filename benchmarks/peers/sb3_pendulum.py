"""Stable-Baselines3's SAC on Pendulum, with RL Baselines3 Zoo's settings. Prints its progress as JSON.

Copies of the actor are scored once training is over, so the clock leaves out evaluation.
"""

import copy
import json
import sys
import time

from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.peers.start import SOLVED

EPISODES = 50
FRAMES_BETWEEN_COPIES = 500


def main(frames: int, launched: float) -> None:
    model = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=0, device="cpu")
    copies = []
    while model.num_timesteps < frames:
        model.learn(FRAMES_BETWEEN_COPIES, reset_num_timesteps=False)
        row = {"step": model.num_timesteps, "seconds": time.time() - launched}
        copies.append((row, copy.deepcopy(model.actor.state_dict())))

    envs = make_vec_env("Pendulum-v1", EPISODES)
    solved = False
    for row, weights in copies:
        if not solved or row is copies[-1][0]:
            model.actor.load_state_dict(weights)
            envs.seed(1)
            row["eval/reward"] = float(evaluate_policy(model, envs, EPISODES)[0])
            solved = row["eval/reward"] >= SOLVED
    print(json.dumps([row for row, _ in copies]))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
