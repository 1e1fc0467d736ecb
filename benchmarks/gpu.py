"""Times whole loops on a GPU: eager, compiled, and compiled with CUDA graphs. They take turns."""

import contextlib
import functools
from typing import Any

import torch

from benchmarks.loops import COMPILED, EAGER, open_loop
from benchmarks.method import command_line, print_header, print_row, rate, ratio, take_turns

MODES = {
    "Eager": EAGER,
    "Compiled": COMPILED,
    "CUDA graphs": ["compile.compile=true", "compile.cudagraphs=true"],
}
ENDLESS = ["device=cuda", "collector.total_frames=1073741824"]
TENSOR_PPO = "env.library=tensor env.name=CartPole-v1 optim.epochs=4 optim.batch_size=32768"
# Each has a title, a script, its overrides, and the frames in one timed call.
CASES = {
    "sac": (
        "SAC, HalfCheetah, 2x256",
        "sac",
        "env.name=HalfCheetah-v5 collector.init_random_frames=1000",
        16,
    ),
    "ppo": ("PPO, HalfCheetah, 2x64", "ppo", "env.name=HalfCheetah-v5", 2048),
    "tensor": (
        "PPO, 4,096 tensor CartPoles, 2x64",
        "ppo",
        f"{TENSOR_PPO} collector.env_per_collector=4096 collector.frames_per_batch=131072",
        131_072,
    ),
}


def advance(loop: Any, frames: int) -> None:
    end = loop.frames + frames
    while loop.frames < end:
        loop.iterate()
    torch.cuda.synchronize()


def main() -> None:
    parser = command_line(__doc__, CASES)
    parser.add_argument("--seconds", type=float, default=3, help="for each mode")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print_header(["Loop"], [*(f"{mode}, frames/s" for mode in MODES), "CUDA graphs to eager"])
    for name in options.cases:
        title, script, overrides, frames = CASES[name]
        contenders = {}
        with contextlib.ExitStack() as cleanup:
            for mode, keys in MODES.items():
                loop = open_loop(script, [*overrides.split(), *keys, *ENDLESS], cleanup)
                while loop.updates < 2:
                    loop.iterate()
                contenders[mode] = functools.partial(advance, loop, frames)
            turns = take_turns(contenders, options.seconds, rounds=5)
        rates = [rate(frames, turns[mode]) for mode in MODES]
        print_row(title, *rates, ratio(turns["Eager"], turns["CUDA graphs"]))


if __name__ == "__main__":
    main()
