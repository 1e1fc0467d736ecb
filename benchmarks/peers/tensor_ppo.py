"""A whole run of sotarl's PPO on a tensor env, in turns."""

import resource
import sys

import sotarl
from benchmarks.peers.tensor_cases import CASES, TURNS, Case, TurnClock
from sotarl.common.compile.machine import keep_freed_memory


def main(case: Case) -> None:
    frames = (TURNS + 1) * case.turn
    config = {
        "env.library": "tensor",
        "env.name": case.env,
        "env.normalize_observation": False,
        "env.normalize_reward": False,
        "collector.env_per_collector": case.envs,
        "collector.frames_per_batch": case.rollout,
        "collector.total_frames": frames,
        "optim.epochs": case.epochs,
        "optim.batch_size": case.minibatch,
        "network.activation": case.activation,
        # Rejax always has these two terms.
        "loss.clip_value": True,
        "loss.entropy_coeff": 0.01,
        "compile.compile": True,
        "device": "cpu",
        "logger.log_iter": case.turn,
        # Rejax neither evaluates nor saves here. sotarl saves once, after the clock has stopped.
        "logger.num_test_episodes": 0,
        "checkpoint.interval": 2 * frames,
    }
    keep_freed_memory()  # As the command line does.
    clock = TurnClock()
    sotarl.train("ppo", config, folder="run", on_log=lambda row: clock.end_turn())
    clock.write_result(memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


if __name__ == "__main__":
    main(CASES[sys.argv[1]])
