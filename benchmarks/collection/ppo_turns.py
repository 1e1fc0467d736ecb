"""Trains PPO from the command line's overrides, some rollouts at each turn. It runs on any revision."""

import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.peers.stopwatch import wait_for_turn

SECONDS_FILE = "cpu_seconds.txt"
WARM_UP_ROLLOUTS = 2


def main(rollouts_in_a_turn: int, overrides: list[str]) -> None:
    from sotarl import cli
    from sotarl.common.loops.on_policy import OnPolicyLoop

    plain_iterate = OnPolicyLoop.iterate
    rollouts = -WARM_UP_ROLLOUTS
    started = 0.0

    def iterate(loop: Any) -> None:
        nonlocal rollouts, started
        if rollouts >= 0 and rollouts % rollouts_in_a_turn == 0:
            Path(SECONDS_FILE).write_text(str(time.process_time() - started))
            if not wait_for_turn():
                sys.exit()
            started = time.process_time()
        rollouts += 1
        plain_iterate(loop)

    OnPolicyLoop.iterate = iterate
    sys.argv = ["sotarl", "train", "ppo", *overrides]
    cli.main()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
