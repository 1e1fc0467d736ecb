"""From the user's keys to a finished run: the plan, the race, and the winner's remaining time."""

import contextlib
import functools
import math
import re
import shlex
import shutil
import sys
from pathlib import Path

import joblib
import torch
from tqdm import tqdm

from sotarl.auto.choices import Keys
from sotarl.auto.journal import CANDIDATES, Journal
from sotarl.auto.plan import Candidate, Plan, make_plan
from sotarl.auto.rounds import Rounds, budget_keys, reached
from sotarl.auto.task import Task
from sotarl.common.compile.machine import default_torch_modes
from sotarl.common.config.keys import is_within, nested
from sotarl.common.envs.given import GivenEnv
from sotarl.common.errors import NonFiniteError, UserError, counted
from sotarl.common.run import folder as files
from sotarl.common.run.bar import progress_bar
from sotarl.common.run.request import Row
from sotarl.common.run.resume import MAY_CHANGE_ON_RESUME
from sotarl.common.run.train import Outcome
from sotarl.common.run.verdict import LEAST_SPARE_FRAMES, SPARE_SHARE
from sotarl.common.storage.files import write_atomically
from sotarl.common.trust import needs_trust, require_trust
from sotarl.jobs import Job
from sotarl.settings.overrides import as_typed
from sotarl.settings.values import plain
from sotarl.sweeps.parallel import side_by_side

DEFAULT_MINUTES = 10
# The values that these keys may have, if any.
RESTRICTED = {"preset": r"\w+/small", "budget": "full|smoke"}
RESTRICTED |= dict.fromkeys(["pretrained", "resume", "replay_buffer.dataset", "suite"], "")
SMOKE = {"collector.total_frames": 128, "compile.compile": False, "stop.minutes": 1}
# The search sets these for its own sake. They change nothing that is learnt.
LEFT_OUT_OF_COMMAND = ("stop.minutes", "checkpoint", "compile", "logger.log_iter", "collector.mode")
RUN_FILES = (*files.RESULTS, "checkpoint")


def search(task: Task, folder: Path, start: float, trust: bool = False) -> tuple[Job, Outcome]:
    """The winner, and its run in `folder`. `start` is by `time.monotonic`."""
    with contextlib.ExitStack() as cleanup:
        journal = Journal.read(folder, start)
        task.typed = _with_saved_keys(task.typed, journal, folder, trust)
        _check_keys(task.typed)
        if task.env is None and not task.typed.get("env.name"):
            raise UserError("auto needs an env. Give env.name=NAME or, from Python, env=.")
        seconds = 60 * task.typed.get("stop.minutes", DEFAULT_MINUTES)
        cores = _cores(task)
        if journal is None:
            plan, cores = _plan(task, seconds, cores)
            journal = Journal(typed={}, seconds=seconds, cores=cores, plan=plan, folder=folder, start=start)
        cleanup.enter_context(files.locked(folder / CANDIDATES))
        has_more_time = seconds > journal.seconds
        journal.typed, journal.seconds = plain(task.typed, ""), seconds
        try:
            return _race_and_finish(task, journal, cores, has_more_time)
        except KeyboardInterrupt:
            journal.save()
            trusting = " --trust" * needs_trust(nested(journal.typed))
            command = f"sotarl train auto resume={shlex.quote(str(folder))}{trusting}"
            how = command if task.command else f"the same call, and folder={str(folder)!r}"
            tqdm.write(f"The search is saved. Continue it with {how}")
            raise


def _with_saved_keys(typed: Keys, journal: Journal | None, folder: Path, trust: bool) -> Keys:
    typed = (SMOKE if typed.get("budget") == "smoke" else {}) | typed
    resumes = typed.pop("resume", None)
    if resumes and journal is None:
        raise UserError(f"{folder} holds no search of auto's. Resume a plain run with its own script.")
    names = RUN_FILES if journal else (*RUN_FILES, "best_command.txt", f"{CANDIDATES}/[!.]*")
    taken = [path for name in names for path in folder.glob(name)]
    if taken and (journal is None or journal.winner is None):
        raise UserError(f"auto could overwrite {taken[0]}. Move it, or choose a new or empty folder.")
    if journal is None:
        return typed
    now = journal.typed | plain(typed, "") if resumes else plain(typed, "")
    for key in now | journal.typed:
        if now.get(key) != journal.typed.get(key) and not is_within(key, MAY_CHANGE_ON_RESUME - {"env.seed"}):
            raise UserError(
                f"{folder} holds a search in which {key} was {journal.typed.get(key, 'not set')}. Undo that "
                "change, or choose another folder, with hydra.run.dir or folder=."
            )
    for keys in (journal.final_keys, *(candidate.keys for candidate in journal.plan.candidates)):
        _check_keys(keys | now)
        require_trust(nested(keys | now), f"The search {folder}", typed=typed, trusted=trust)
    return now | typed


def _check_keys(keys: Keys) -> None:
    for key, allowed in RESTRICTED.items():
        if keys.get(key) and not re.fullmatch(allowed, str(keys[key])):
            raise UserError(
                f"auto cannot use {key}={keys[key]}. Leave it out, or name a script in its place."
            )
    minutes = keys.get("stop.minutes", DEFAULT_MINUTES)
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 < minutes < math.inf:
        raise UserError(f"stop.minutes={minutes} is not allowed. auto needs a number above 0.")


def _cores(task: Task) -> int:
    """How many candidates train at once. With more than one, each round is a fork of this process."""
    sources = [env for env in (task.env, task.test_env) if env is not None and not isinstance(env, str)]
    exists_once = any(GivenEnv(source).exists_once for source in sources)
    has_threads = task.typed.get("threads", 1) != 1 or torch.cuda.is_initialized() or "jax" in sys.modules
    if exists_once or task.typed.get("logger.num_test_envs") == 0 or has_threads or sys.platform != "linux":
        return 1
    cores = joblib.cpu_count()

    def can_learn() -> bool:
        """Beside a GPU, autograd does not survive a fork once it has run."""
        with contextlib.suppress(RuntimeError), default_torch_modes():
            torch.ones((), requires_grad=True).exp().backward()
            return True
        return False

    return cores if cores > 1 and list(side_by_side([can_learn], cores, 10)) == [(0, True)] else 1


def _plan(task: Task, seconds: float, cores: int) -> tuple[Plan, int]:
    """An env that has been opened may not survive a fork. So it is not opened here, unless a fork fails."""

    def attempt() -> Plan | None:
        with contextlib.suppress(Exception):
            return make_plan(task, seconds, cores)
        return None

    for _, plan in side_by_side([attempt], cores, 30 + seconds / 5) if cores > 1 else ():
        if isinstance(plan, Plan):
            return plan, cores
    return make_plan(task, seconds, 1), 1


def _race_and_finish(task: Task, journal: Journal, cores: int, has_more_time: bool) -> tuple[Job, Outcome]:
    candidates = journal.plan.candidates
    folder = journal.folder
    while True:
        if journal.winner is None:
            journal.winner = _race(task, journal, min(cores, journal.cores))
            journal.save()
        winner = candidates[journal.winner]
        _move_run(journal.folder_of(journal.winner), folder)
        if has_more_time or (files.read_summary(folder) or {}).get("status") != "finished":
            journal.final_keys = _final_keys(task, journal, winner, cores)
        sampled = {"logger.test_sample": winner.sampled} if journal.plan.may_sample else {}
        keys = winner.keys | sampled | journal.final_keys | task.typed
        keys["stop.minutes"] = journal.final_keys.get("stop.minutes")  # The typed ones are the search's.
        tqdm.write(f"The winner is {winner.label}. It has the remaining {max(journal.left(), 0):,.0f} s.")
        try:
            with task.open(winner.script, keys, functools.partial(_on_log, task, journal)) as run:
                outcome = run.train(folder)
            break
        except NonFiniteError as error:
            if not any(each.scores and not each.error for each in candidates if each is not winner):
                raise
            tqdm.write(f"{error}\nThe next best setting takes its place.")
            winner.error = files.error_to_store(error)
            _move_run(folder, journal.folder_of(journal.winner))
            journal.winner = None
    journal.save()
    for checkpoint in (folder / CANDIDATES).glob("*/checkpoint"):
        shutil.rmtree(checkpoint)
    command = _command(task, winner.script, keys)
    write_atomically(folder / "best_command.txt", f"{command}\n".encode())
    if "env.max_episode_steps" not in task.typed and (limit := keys.get("env.max_episode_steps")):
        tqdm.write(f"auto saw no time limit, so it set env.max_episode_steps={limit}. Every score has that.")
    if outcome.verdict.learnt is False:
        tried = counted(sum(bool(each.scores) for each in candidates), "setting")
        tqdm.write(f"This was the best of {tried}. Raise stop.minutes, or give a teacher=.")
    tqdm.write(f"To train this setting again:\n{command}")
    return run, outcome


def _race(task: Task, journal: Journal, cores: int) -> int:
    candidates = journal.plan.candidates
    tqdm.write(f"Run folder: {journal.folder}")
    tqdm.write(f"Racing {counted(len(candidates), 'setting')} on {counted(cores, 'core')}.")
    journal.save()
    with progress_bar(0, math.ceil(journal.seconds), unit="s") as bar:

        def tick() -> None:
            bar.update(int(journal.seconds - max(journal.left(), 0)) - bar.n)

        winner = Rounds(task, journal, cores, tick).winner()
    if winner is not None:
        return winner
    errors = [each.error for each in candidates]
    for each in candidates:  # The cause may be mended, and the same command then tries again.
        each.error = None
    journal.save()
    raise UserError(f"Every setting failed. The first: {errors[0]}\nSee {journal.folder_of(0)}.log.")


def _move_run(source: Path, target: Path) -> None:
    """It can be repeated after a kill."""
    target.mkdir(exist_ok=True)
    for name in RUN_FILES:
        if (source / name).exists():
            (source / name).rename(target / name)
    files.remove_if_unused(source)


def _final_keys(task: Task, journal: Journal, winner: Candidate, cores: int) -> Keys:
    """The frames that fit, so that schedules end with the run. `stop.minutes` ends it if they do not."""
    plan = journal.plan
    step, elapsed = reached(journal.folder)
    # The last evaluation, random play, perhaps doing nothing, and any baseline.
    evaluations = 2.5 + bool(task.typed.get("teacher") or task.typed.get("logger.baseline"))
    # A close verdict plays more episodes.
    spare = max(SPARE_SHARE * journal.seconds, min(LEAST_SPARE_FRAMES / winner.speed, 0.1 * journal.seconds))
    seconds = journal.left() - evaluations * plan.evaluation_seconds - spare - winner.overhead
    keys: Keys = {}
    frame = 1 / winner.speed
    workers = min(cores, winner.keys.get("collector.env_per_collector", 1))
    if plan.slow_step_seconds and workers > 1 and seconds > 30:
        keys["collector.mode"] = "parallel"
        frame = max(frame - plan.slow_step_seconds * (1 - 1 / workers), frame / workers)
        seconds -= 5  # For the workers to start.
    seconds = max(seconds, 0.1)
    count = max(min(int(0.05 * seconds / plan.evaluation_seconds), 10), 1)
    frames = max((0.98 * seconds - (count - 1) * plan.evaluation_seconds) / frame, 1)
    keys |= budget_keys(winner, step + frames) | {"stop.minutes": (elapsed + seconds) / 60}
    interval = frames / count if count > 1 else 2 * (step + frames)
    return keys | {"logger.eval_iter": math.ceil(interval), "logger.log_iter": math.ceil(frames / 50)}


def _on_log(task: Task, journal: Journal, row: Row) -> object:
    journal.save()
    return task.on_log and task.on_log(row)


def _command(task: Task, script: str, keys: Keys) -> str:
    """A call stays a call: a shell would lack the ids and classes that the program defines."""
    typed = task.typed.keys() - {"stop.minutes"}
    shown = {key: x for key, x in keys.items() if key in typed or not is_within(key, LEFT_OUT_OF_COMMAND)}
    shown = plain({"preset": f"{script}/small"} | shown, "")
    if task.command:
        return shlex.join(["sotarl", "train", script, *(f"{key}={as_typed(x)}" for key, x in shown.items())])
    given = [name for name in ("env", "test_env") if not isinstance(getattr(task, name), str | None)]
    return f"sotarl.train({', '.join([repr(script), repr(shown), *(f'{name}={name}' for name in given)])})"
