"""Trains one case with one library in this process, and writes the measurements to result.json."""

import json
import resource
import sys
from pathlib import Path

from cases import CASES, Case
from stopwatch import Stopwatch


def train_sotarl(name: str, case: Case, compiled: bool) -> tuple[float, float]:
    """The seconds spent compiling, and how many of them came before the first frame."""
    import sotarl
    from sotarl.common.run.scripts import Script

    sys.argv[1:] = [
        *(
            f"env.name={case.env}",
            "env.wrappers=[stopwatch.Stopwatch]",
            f"collector.env_per_collector={case.envs}",
        ),
        *(
            f"collector.total_frames={case.end}",
            f"compile.compile={compiled}",
            "device=cpu",
            "hydra.run.dir=run",
        ),
        # The peers neither evaluate nor save. sotarl does both once, after the clock has stopped.
        *(
            f"logger.eval_iter={2 * case.end}",
            f"checkpoint.interval={2 * case.end}",
            "logger.num_test_episodes=1",
        ),
        *case.sotarl,
    ]
    sotarl.main(Script(name).load(), name)
    seconds = json.loads(Path("run/summary.json").read_text())["seconds"]["compile"]
    return seconds, seconds


def train_peer(name: str, case: Case, library: str) -> tuple[float, float]:
    import numpy as np
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    package, compiling = stable_baselines3, []
    if library == "sbx":
        import jax
        import sbx

        def note(event: str, seconds: float, **_: object) -> None:
            if event.endswith(("/jaxpr_to_mlir_module_duration", "/backend_compile_duration")):
                compiling.append((seconds, Stopwatch.frames == 0))

        package = sbx
        jax.monitoring.register_event_duration_secs_listener(note)
    env = make_vec_env(case.env, case.envs, seed=0, wrapper_class=Stopwatch)
    options = dict(case.peer)
    if name == "td3":
        options["action_noise"] = NormalActionNoise(np.zeros(env.action_space.shape), 0.1)
    getattr(package, name.upper())("MlpPolicy", env, seed=0, device="cpu", **options).learn(case.end)
    return sum(seconds for seconds, _ in compiling), sum(seconds for seconds, early in compiling if early)


def main(name: str, library: str, launched: float) -> None:
    case = CASES[name]
    Stopwatch.stops = range(case.warm, case.end + 1, case.turn)
    if library.startswith("sotarl"):
        compiling, before_first_frame = train_sotarl(name, case, compiled=library == "sotarl")
    else:
        compiling, before_first_frame = train_peer(name, case, library)
    result = {
        "speed": (case.end - case.warm) / Stopwatch.seconds_in_turns(),
        "start_up": Stopwatch.first_frame_at - launched - before_first_frame,
        "compile": compiling,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
