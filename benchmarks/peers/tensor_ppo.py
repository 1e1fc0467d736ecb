"""A whole run of sotarl's PPO on a tensor env, in turns."""

import resource
import sys
import time

import sotarl
from benchmarks.peers.tensor_cases import CASES, TURNS, Case, TurnClock
from sotarl.common.compile.machine import keep_freed_memory


def main(case: Case, with_defaults: bool) -> None:
    """`with_defaults` keeps the default logging, evaluation and saving."""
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
    }
    if not with_defaults:
        # Rejax neither evaluates nor saves here. sotarl saves once, after the clock has stopped.
        config |= {"logger.log_iter": case.turn, "logger.num_test_episodes": 0}
        config["checkpoint.interval"] = 2 * frames
    keep_freed_memory()  # As the command line does.
    clock = TurnClock()
    steps = [0]  # At which the turns ended.

    def on_log(row: dict) -> None:
        if row["step"] // case.turn > steps[-1] // case.turn:
            steps.append(row["step"])
            clock.end_turn()

    sotarl.train("ppo", config, folder="run", on_log=on_log)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    ending = time.process_time() - (clock.started or 0)  # The last save, and the verdict.
    clock.write_result(memory=memory, frames=steps[-1] - steps[1], ending=ending)


if __name__ == "__main__":
    main(CASES[sys.argv[1]], "defaults" in sys.argv[2:])
