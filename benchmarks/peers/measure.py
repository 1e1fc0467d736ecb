"""Trains one case with one library in this process, and writes what that cost to result.json."""

import importlib
import json
import os
import pkgutil
import resource
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.peers.cases import BREAKOUT, CASES, LONG_RUNS, RELEASE_CASES, Case
from benchmarks.peers.latest_mask import LatestMask
from benchmarks.peers.stopwatch import Stopwatch, wait_for_turn


def count_atari_frames() -> None:
    """sotarl's Atari envs take no wrappers."""
    try:
        games = pkgutil.resolve_name("sotarl.common.envs.backends.atari:AtariBackend")
    except ImportError:  # release.py also runs 3b83fd0.
        games = pkgutil.resolve_name("sotarl.common.envs.atari:AtariEnvs")
    plain_step = games.step

    def step(envs: Any, actions: Any) -> Any:
        for _ in range(envs.count):
            Stopwatch.count_frame()
        return plain_step(envs, actions)

    games.step = step


def count_operations_in_a_turn() -> None:
    """At the first stop it starts to count, and at the second it writes the result and ends the process."""
    from torch.utils.flop_counter import FlopCounterMode

    counter = FlopCounterMode(display=False)

    def at_stop() -> bool:
        if Stopwatch.frames == Stopwatch.stops[0]:
            return wait_for_turn() and bool(counter.__enter__())
        Path("result.json").write_text(json.dumps({"operations": counter.get_total_flops()}))
        os._exit(0)

    Stopwatch.at_stop = at_stop


def train_sotarl(case: Case, library: str) -> tuple[float, float]:
    """The seconds spent compiling, and how many of them came before the first frame."""
    from sotarl import cli  # Every revision has this, so release.py can run an old one.

    settings = {
        "env.name": case.env,
        "collector.env_per_collector": case.envs,
        "collector.total_frames": case.end,
        "compile.compile": library not in ("sotarl-eager", "sotarl-count"),
        "threads": 2 if library == "sotarl-threads" else 1,
        "precision": "bf16" if library == "sotarl-bf16" else "fp32",
        "device": "cpu",
        "hydra.run.dir": "run",
        # The peers neither evaluate nor save. sotarl does both once, after the clock has stopped.
        "logger.eval_iter": 2 * case.end,
        "checkpoint.interval": 2 * case.end,
        "logger.num_test_episodes": 1,
        "logger.max_test_steps": 100,
    }
    if case.env == BREAKOUT:
        count_atari_frames()
    else:
        settings["env.wrappers"] = "[benchmarks.peers.stopwatch.Stopwatch]"
    if library == "sotarl-plain":
        importlib.import_module("sotarl.common.compile.private.tuned").TESTED_VERSIONS = ()
    if library == "sotarl-count":
        count_operations_in_a_turn()
    overrides = [f"{key}={value}" for key, value in settings.items()]
    sys.argv = ["sotarl", "train", case.script, *overrides, *case.sotarl]
    cli.main()
    seconds = json.loads(Path("run/summary.json").read_text())["seconds"].get("compile", 0)
    return seconds, seconds


def peer_policy_and_env(case: Case) -> tuple[str, Any]:
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    if "env.action_mask=true" in case.sotarl:
        envs = make_vec_env(case.env, case.envs, seed=0, wrapper_class=lambda env: LatestMask(Stopwatch(env)))
        return "MlpPolicy", envs
    if case.env != BREAKOUT:
        return "MlpPolicy", make_vec_env(case.env, case.envs, seed=0, wrapper_class=Stopwatch)
    # As `make_atari_env` builds them.
    games = make_vec_env(
        f"ale_py:{case.env}", case.envs, seed=0, wrapper_class=lambda env: Stopwatch(AtariWrapper(env))
    )
    return "CnnPolicy", VecFrameStack(games, 4)


def train_peer(case: Case, library: str) -> tuple[float, float]:
    import numpy as np
    import stable_baselines3
    from stable_baselines3.common.noise import NormalActionNoise

    package = importlib.import_module("sb3_contrib") if case.contrib_class else stable_baselines3
    compiling = []
    if library == "sbx":
        import jax
        import sbx

        def note(event: str, seconds: float, **_: object) -> None:
            if event.endswith(("/jaxpr_to_mlir_module_duration", "/backend_compile_duration")):
                compiling.append((seconds, Stopwatch.frames == 0))

        package = sbx
        jax.monitoring.register_event_duration_secs_listener(note)
    policy, env = peer_policy_and_env(case)
    options = dict(case.peer)
    if "replay_buffer.her=true" in case.sotarl:
        policy = "MultiInputPolicy"
        options["replay_buffer_class"] = stable_baselines3.HerReplayBuffer
    if case.script == "td3":
        options["action_noise"] = NormalActionNoise(np.zeros(env.action_space.shape), 0.1)
    algorithm = getattr(package, case.contrib_class or case.script.removesuffix("_atari").upper())
    if "network.recurrent=lstm" in case.sotarl:
        policy = "MlpLstmPolicy"
    algorithm(policy, env, seed=0, device="cpu", **options).learn(case.end)
    return sum(seconds for seconds, _ in compiling), sum(seconds for seconds, early in compiling if early)


def train_rltools(case: Case, library: str) -> tuple[float, float]:
    os.environ["RL_TOOLS_FORCE_MKL"] = "1"  # Without MKL it would run, but slowly.
    import gymnasium
    import rltools

    def make_env() -> gymnasium.Env:
        return Stopwatch(gymnasium.wrappers.RescaleAction(gymnasium.make(case.env), -1, 1))

    start = time.perf_counter()
    algorithm = getattr(rltools, case.script.upper())
    module = algorithm(make_env, enable_evaluation=False, STEP_LIMIT=case.end + 1, **case.peer)
    seconds = time.perf_counter() - start
    state = module.State(0)
    while Stopwatch.frames < case.end:
        state.step()
    return seconds, seconds


def main(name: str, library: str, launched: float) -> None:
    case = (CASES | LONG_RUNS | RELEASE_CASES)[name]
    Stopwatch.stops = range(case.warm, case.end + 1, case.turn)
    train = train_sotarl if "sotarl" in library else train_rltools if library == "rltools" else train_peer
    compiling, before_first_frame = train(case, library)
    result = {
        "start_up": Stopwatch.first_frame_at - launched - before_first_frame,
        "compile": compiling,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
