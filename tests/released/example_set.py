"""Makes a set of stored examples, and records what the code that made them gives.

    PYTHON tests/released/example_set.py tests/stored/<format>-<commit>

Run it once for each release, with that release's Python. It uses only what the user docs show.
"""

import contextlib
import json
import os
import pkgutil
import runpy
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import sotarl
from sotarl import cli

STOP_AT = 48
TINY = {
    "budget": "smoke",
    "device": "cpu",
    "threads": 1,
    "compile.compile": False,
    "network.hidden_sizes": [4],
    "logger.log_iter": 16,
    "logger.eval_iter": 48,
}
ON_POLICY = TINY | {"collector.total_frames": 112, "collector.frames_per_batch": 16}
ON_POLICY |= {"loss.mini_batch_size": 8, "loss.ppo_epochs": 1}
OFF_POLICY = TINY | {"collector.total_frames": 96, "collector.init_random_frames": 32}
OFF_POLICY |= {"replay_buffer.size": 80, "optim.batch_size": 8, "optim.utd_ratio": 0.25}
TWO_ENVS = {"collector.env_per_collector": 2}
PENDULUM = {"env.name": "Pendulum-v1", "env.max_episode_steps": 15}
CARTPOLE = {"env.name": "CartPole-v1", "env.max_episode_steps": 15}
NORMALIZED = {"env.normalize_observation": True, "env.normalize_reward": True}
DOORS = {"env.name": "sotarl.common.envs.tasks:Doors", "env.action_mask": True, "env.kwargs.rooms": 7}
SPREAD = {"env.name": "sotarl.common.envs.tasks:simple_spread"}
MEMORY = {"network.recurrent": "gru", "network.recurrent_size": 4, "optim.sequence_length": 4}
TABLE = {"replay_buffer.columns.observation": "sensor_*", "replay_buffer.columns.action": "valve"}
TABLE |= {"replay_buffer.dataset": "table.csv", "optim.gradient_steps": 64, "optim.batch_size": 8}


class Example(NamedTuple):
    script: str
    config: dict
    observation_size: int


# Each is stopped in the middle of an episode, as by Ctrl-C.
RUNS = {
    "masked": Example("dqn", OFF_POLICY | DOORS, 5),
    "recurrent": Example("ppo", ON_POLICY | CARTPOLE | MEMORY | TWO_ENVS, 4),
    "several_agents": Example("mappo", ON_POLICY | SPREAD | MEMORY | {"collector.env_per_collector": 1}, 18),
    "normalized": Example("sac", OFF_POLICY | PENDULUM | NORMALIZED | TWO_ENVS, 3),
    "tensor_ppo": Example("ppo", ON_POLICY | PENDULUM | NORMALIZED | TWO_ENVS | {"env.library": "tensor"}, 3),
    "tensor_sac": Example("sac", OFF_POLICY | PENDULUM | TWO_ENVS | {"env.library": "tensor"}, 3),
    "vector_ppo": Example("ppo", ON_POLICY | CARTPOLE | TWO_ENVS | {"env.library": "vector"}, 4),
    "vector_dqn": Example("dqn", OFF_POLICY | CARTPOLE | TWO_ENVS | {"env.library": "vector"}, 4),
    "env_object": Example("ppo", ON_POLICY | {"collector.env_per_collector": 1}, 2),
    "table": Example("td3_bc", TINY | TABLE | {"env.normalize_observation": True}, 3),
}
VARIANT = OFF_POLICY | PENDULUM | {"collector.total_frames": STOP_AT}
SWEEP = ON_POLICY | CARTPOLE | {"collector.total_frames": 16}


def words(config):
    return [
        f"{key}={json.dumps(value, separators=(',', ':'))}".replace('"', "") for key, value in config.items()
    ]


def command(*arguments):
    """`sotarl ...`, or `python SCRIPT ...`, in this process."""
    with mock.patch.multiple(sys, argv=list(arguments), orig_argv=["python"]):
        if arguments[0] == "sotarl":
            cli.main()
        else:
            runpy.run_path(arguments[0], run_name="__main__")


# The functions below work in the current folder, which holds a set.


def train(name, on_log=None):
    env = pkgutil.resolve_name("drift_env:Drift")(wind=0.25) if name == "env_object" else None
    return sotarl.train(RUNS[name].script, RUNS[name].config, env=env, folder=f"runs/{name}", on_log=on_log)


def launch_sweep():
    command("sotarl", "train", "ppo", "-m", *words(SWEEP), "seed=0,1", "hydra.sweep.dir=sweep")


def launch_variant_sweep():
    command("copying_sac.py", "-m", *words(VARIANT), "seed=0", "hydra.sweep.dir=variant_sweep")


def actions(name):
    """For a fixed episode. With a memory, each action depends on the observations before it."""
    is_variant = name == "variant"
    policy = sotarl.load_policy("variant_sweep/0" if is_variant else f"runs/{name}", trust=is_variant)
    size = 3 if is_variant else RUNS[name].observation_size
    taken = []
    for step, values in enumerate(np.sin(np.arange(8.0 * size) ** 2, dtype=np.float32).reshape(8, size)):
        if name == "masked":
            taken.append(policy(values, action_mask=np.arange(4) % 2 == step % 2))
        elif name == "several_agents":
            by_agent = policy({f"agent_{index}": np.roll(values, index) for index in range(3)})
            taken.append(list(by_agent.values()))
        else:
            taken.append(policy(values * [1, 1e-6, 1e3] if name == "table" else values))
    return np.array(taken).tolist()


def continuation(name):
    """The rows of metrics that a resume adds. They depend on the running episodes and on the buffer."""
    if name == "variant":
        command("copying_sac.py", "resume=variant_sweep/0", "collector.total_frames=96")
        rows = map(json.loads, Path("variant_sweep/0/metrics.jsonl").read_text().splitlines())
    else:
        rows = train(name).metrics
    later = [row for row in rows if row["step"] > STOP_AT]
    return [{key: value for key, value in row.items() if not key.startswith("time/")} for row in later]


def make():
    numbers = np.sin(np.arange(200.0) ** 2).reshape(40, 5).round(3)
    columns = ["sensor_plain", "sensor_tiny", "sensor_huge", "valve", "reward"]
    table = pd.DataFrame(numbers * [1, 1e-6, 1e3, 1, 1], columns=columns)
    table.assign(episode=np.arange(40) // 10).to_csv("table.csv", index=False, float_format="%.4g")

    def stop(row):
        if row["step"] >= STOP_AT:
            signal.raise_signal(signal.SIGINT)

    for name in RUNS:
        with contextlib.suppress(KeyboardInterrupt):
            train(name, stop)
    launch_sweep()
    launch_variant_sweep()
    command("sotarl", "collect", "runs/normalized", "-o", "./dataset", "--episodes", "2", "--noise", "0.1")


def main(target):
    sys.dont_write_bytecode = True
    sys.argv, sys.orig_argv = ["example_set.py"], ["python"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = shutil.copytree(Path(__file__).with_name("own_code"), Path(temporary, "set"))
        os.chdir(folder)
        sys.path.insert(0, str(folder))
        make()
        left_out = shutil.ignore_patterns(".*", "__pycache__", "multirun.yaml", "best_policy.pt")
        shutil.copytree(folder, target, ignore=left_out)
        expected = {name: {"actions": actions(name)} for name in [*RUNS, "variant"]}
        for name, results in expected.items():
            results["continuation"] = continuation(name)
        (target / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
