"""Training and evaluating from Python."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.config.keys import dotted
from sotarl.common.config.validation import validate
from sotarl.common.envs.given import GivenEnv
from sotarl.common.envs.options import EnvOptions
from sotarl.common.errors import UserError
from sotarl.common.run.folder import LOCK, locked, read_config, remove_if_unused
from sotarl.common.run.metrics import read_rows
from sotarl.common.run.signals import Interrupted
from sotarl.common.run.train import Outcome
from sotarl.common.run.verdict import Verdict
from sotarl.common.trust import require_trust
from sotarl.deploy.scoring import NO_ENV, config_without_run, for_playing, score
from sotarl.given_envs import GivenEnvs, without_private_values
from sotarl.jobs import Job, folder_of_run
from sotarl.policy import Policy
from sotarl.policy.controllers import controller_name, open_controller
from sotarl.policy.saved import SavedPolicy
from sotarl.scripts import Script


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    # The last evaluation's mean return. None if there was no evaluation.
    objective: float | None
    # The rows of metrics.jsonl.
    metrics: list[dict[str, float]] = field(repr=False)
    # The final policy, on the CPU.
    policy: Policy = field(repr=False)
    # Whether it learnt, the returns that say so, and the findings.
    verdict: Verdict = field(repr=False)

    def export(self, path: str | os.PathLike) -> None:
        """Writes the policy as `sotarl export` does, to a .onnx or .pt2 file."""
        from sotarl.deploy.export import export_agent

        print(export_agent(self.policy._agent, path))


def train(
    algorithm: str | type[Agent],
    config: Mapping[str, Any] | None = None,
    *,
    env: Any = None,
    test_env: Any = None,
    dataset: Any = None,
    folder: str | os.PathLike | None = None,
    on_log: Callable[[dict[str, float]], object] | None = None,
) -> Run:
    """Trains an algorithm, given by its script's name or as a class. docs/python.md has the details.

    "auto" finds an algorithm and its settings, and trains them, within `stop.minutes`.

    `config` has dotted or nested keys. `env` and `test_env` are each an id, a function that makes an env,
    or one env. `dataset` is a path, a Minari id, a dict of arrays or a DataFrame. The same call with the
    same `folder` continues the run. `on_log` gets each row of metrics. Returning true finishes the run.
    """
    start = time.monotonic()
    script = None if algorithm == "auto" else _script_of(algorithm)
    if on_log is not None and not callable(on_log):
        raise UserError(f"on_log must be a function of one row of metrics, not {on_log!r}.")
    values = dotted({} if config is None else config)
    run_folder = folder_of_run(script.name if script else "auto", folder, values.get("resume"))
    values = _without_need_of_pretrained(values, run_folder)
    controllers = {}
    for key in ("teacher", "logger.baseline"):
        if not isinstance(values.get(key), str | os.PathLike | None):
            controllers[key] = open_controller(values[key], key)
            values[key] = controller_name(controllers[key])

    if script is None:
        from sotarl.auto.search import search
        from sotarl.auto.task import Task

        if dataset is not None:
            raise UserError("auto learns from an env. For a dataset, name a script, such as bc or rebrac.")
        task = Task(without_private_values(values), None, env, test_env, controllers, on_log)
        with _passing_signals_on():
            job, outcome = search(task, run_folder, start)
        return _finished_run(job, outcome)

    with contextlib.ExitStack() as cleanup:
        if not run_folder.exists():
            cleanup.callback(remove_if_unused, run_folder)
        elif not (run_folder / LOCK).exists():
            cleanup.callback(_remove_unused_lock, run_folder)
        if dataset is not None:
            values = _with_dataset(script, values, dataset, run_folder)
        envs = cleanup.enter_context(contextlib.closing(GivenEnvs(env, test_env)))
        cfg = validate(script.config_type, envs.settings(script, values))
        if dataset is not None and not isinstance(dataset, str | os.PathLike):
            cfg = _with_data_stored(cfg, dataset, run_folder, cleanup)
        given = {"env": envs.train, "test_env": envs.test, "on_log": on_log, "controllers": controllers}
        job = Job(script, cfg, envs.function_in_main, **given)
        with _passing_signals_on():
            outcome = job.train(run_folder)
    return _finished_run(job, outcome)


@contextlib.contextmanager
def _passing_signals_on() -> Iterator[None]:
    try:
        yield
    except Interrupted as stop:
        if stop.signal != signal.SIGINT:
            # The run has saved. The program's own handler decides the rest.
            signal.raise_signal(stop.signal)
        raise


def _finished_run(job: Job, outcome: Outcome) -> Run:
    folder, objective, verdict = outcome
    agent = SavedPolicy(folder, trust=True).build_agent(job.script.load(), job.cfg.network.encoder)
    make_env = job.env_function and getattr(sys.modules["__main__"], job.env_function)
    return Run(folder, objective, read_rows(folder), Policy(agent, trusted=True, make_env=make_env), verdict)


def evaluate(
    policy: Any,
    env: Any = None,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    sample: bool | None = None,
    baseline: Any = None,
    opponent: Any = None,
    episodes_csv: str | os.PathLike | None = None,
) -> dict[str, float]:
    """The `eval/` metrics of a policy. What is not given is as in its run's own evaluations.

    `env` is an id, a function that makes an env, or one env. The run's wrappers, frame skip and frame stack
    apply on top of it, as they did in training.

    `policy` and `baseline` may each be a policy or its path, a function of the observation, a model with
    Stable-Baselines3's `predict`, or "random". A baseline plays from the same starts, and adds the
    `baseline/` and `difference/` metrics. `episodes_csv` is a file to write a row for each episode to.

    In a turn-based game, it plays both seats against `opponent`: any of those kinds, by default "random".
    """
    source = open_controller(policy, "evaluate's policy")
    other = None if baseline is None else open_controller(baseline, "evaluate's baseline")
    rival = None if opponent is None else open_controller(opponent, "evaluate's opponent")
    agent = source if isinstance(source, Agent) else None
    own_cfg = for_playing(agent.cfg, other_env=False) if agent else config_without_run()
    config = own_cfg.model_dump()
    chosen = {"num_test_episodes": episodes, "test_sample": sample}
    config["logger"] |= {key: value for key, value in chosen.items() if value is not None}
    if seed is not None:
        config["seed"] = seed
    cfg = validate(type(own_cfg), config)

    with contextlib.ExitStack() as cleanup:
        given = None
        step_limit = None
        if isinstance(env, str):
            cfg = cfg.model_copy(update={"env": cfg.env.with_keys({"name": env})})
        elif env is not None:
            given = cleanup.enter_context(contextlib.closing(GivenEnv(env)))
            step_limit = cfg.env.max_episode_steps
            keys = {"name": "the given env", "library": "python", "task": None, "max_episode_steps": None}
            cfg = cfg.model_copy(update={"env": cfg.env.with_keys(keys)})
        elif cfg.env.library == "python" and getattr(policy, "_make_env", None):
            given = cleanup.enter_context(contextlib.closing(GivenEnv(policy._make_env)))
        if cfg.env.name in (None, NO_ENV):
            reason = "was trained without an env" if agent else "has no env of its own"
            raise UserError(f"This policy {reason}. Give one to play in.")
        typed = ["env.name"] if env is not None else []
        trusted = isinstance(policy, Policy) and policy._trusted
        require_trust({"env": cfg.env.model_dump()}, "This policy", typed=typed, trusted=trusted)
        options = EnvOptions(given=given, info_keys=tuple(cfg.logger.info_keys))
        table = None if episodes_csv is None else Path(episodes_csv).expanduser()
        return score(source, cfg, options, step_limit, other, table, rival)


def _script_of(algorithm: Any) -> Script:
    if isinstance(algorithm, str):
        return Script(algorithm)
    if isinstance(algorithm, type) and issubclass(algorithm, Agent):
        return Script.of_class(algorithm)
    raise UserError(
        f"{algorithm!r} is not an algorithm. Give a script's name, such as 'sac', or an agent class."
    )


def _remove_unused_lock(folder: Path) -> None:
    """A refused call leaves a folder of the user's as it was."""
    if (folder / LOCK).exists() and not (folder / "summary.json").exists():
        with contextlib.suppress(UserError, OSError), locked(folder):
            (folder / LOCK).unlink()


def _without_need_of_pretrained(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """If the run that this one started from is gone, its own folder has all that it inherited."""
    if not values.get("pretrained") or not (folder / "config.yaml").is_file():
        return values
    source = Path(str(values["pretrained"])).expanduser().resolve()
    if source.exists() or read_config(folder).get("pretrained") != str(source):
        return values
    return values | {"pretrained": source, "resume": folder}


def _with_dataset(script: Script, values: dict[str, Any], dataset: Any, folder: Path) -> dict[str, Any]:
    config_type = script.config_type
    if not config_type.takes_dataset:
        raise UserError(
            f"{script.name} learns from no dataset. Leave it out, or use a script such as iql_offline."
        )
    if values.get("replay_buffer.dataset"):
        raise UserError("dataset= and replay_buffer.dataset are both given. Leave one out.")
    # Data gets its file once the settings say which columns are used.
    name = os.fspath(dataset if isinstance(dataset, str | os.PathLike) else folder / "dataset")
    return values | {"replay_buffer.dataset": name}


def _with_data_stored(cfg: Any, data: Any, folder: Path, cleanup: contextlib.ExitStack) -> Config:
    """Saves the data in the folder. It stays there only if the run starts."""
    from sotarl.common.datasets.given import store_arrays  # Other runs skip h5py.

    earlier_files = set(folder.glob("dataset-*"))
    path = store_arrays(data, folder, cfg.needs_rewards, getattr(cfg.replay_buffer, "columns", None), cleanup)

    def remove_unless_started() -> None:
        with contextlib.suppress(UserError, KeyError):
            if read_config(folder)["replay_buffer"]["dataset"] == str(path):
                return
        path.unlink(missing_ok=True)

    if path not in earlier_files:
        cleanup.callback(remove_unless_started)
    return cfg.model_copy(
        update={"replay_buffer": cfg.replay_buffer.model_copy(update={"dataset": str(path)})}
    )
