"""A run folder's lock, `config.yaml` and `summary.json`, and the copy of its code."""

import contextlib
import itertools
import linecache
import operator
import shlex
import shutil
import subprocess
import sys
import tempfile
import traceback
import uuid
from collections.abc import Iterator
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

import filelock
from omegaconf import OmegaConf
from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.config.validation import keys_of
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError
from sotarl.common.run.algorithm import Algorithm, short_hash
from sotarl.common.storage import migrations
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.storage.files import write_atomically, writing

LOCK = ".lock"
CODE_FOLDER = "saved_code"
RESULTS = (
    "config.yaml",
    "summary.json",
    "metrics.jsonl",
    "policy.pt",
    "best_policy.pt",
    "estimate.json",
    CODE_FOLDER,
    "csv",
    "tensorboard",
)
OVERWRITTEN = ("config.yaml", "metrics.jsonl", "policy.pt", "best_policy.pt", CODE_FOLDER)
PACKAGES = ("sotarl", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "numpy", "hydra-core")


class FolderInUse(UserError):
    """Another process holds its lock."""


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds the lock, so a killed run leaves none behind."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise FolderInUse(
                f"Another process is writing {folder}. Wait for it to end, or choose another run folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


def remove_if_unused(folder: Path) -> None:
    """For a folder that was made for a run, which was then refused before it began."""
    if folder.is_dir() and all(path.name == LOCK for path in folder.iterdir()):
        shutil.rmtree(folder, ignore_errors=True)


def check_nothing_is_overwritten(folder: Path) -> None:
    """For a folder that has no summary. Only a checkpoint can then show that it is a run's."""
    checkpoints = Checkpoints(folder)
    taken = checkpoints.unknown_entries()
    if checkpoints.latest() is None:
        taken += [folder / name for name in OVERWRITTEN if (folder / name).exists()]
    if taken:
        raise UserError(
            f"{folder} is not a run folder, but it has a {taken[0].relative_to(folder)}, which a run "
            "would overwrite. Choose a new or empty folder, with hydra.run.dir or folder=."
        )


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.yaml"
    config = read_yaml(path) if path.is_file() else None
    if not config:
        raise UserError(f"{path} is missing or empty. Restore it to resume this run.")
    return config


def write_config(folder: Path, cfg: Config) -> None:
    # The file may start another run, which must not continue this one.
    config = cfg.model_dump(mode="json") | {"resume": None}
    write_atomically(folder / "config.yaml", OmegaConf.to_yaml(config).encode())


def keys_at_default(cfg: Config) -> list[str]:
    """The keys whose value is their class's default. Reports use them, as they cannot import the class."""
    optional = {key: field for key, field in keys_of(type(cfg)).items() if not field.is_required()}
    return [key for key, field in optional.items() if operator.attrgetter(key)(cfg) == field.get_default()]


def write_code(folder: Path, algorithm: Algorithm) -> None:
    """Keeps a copy of the run's code. An earlier, different copy stays, under its hash."""
    with writing(folder / CODE_FOLDER):
        (folder / CODE_FOLDER).mkdir(exist_ok=True)
        for name, text in algorithm.sources.items():
            path = folder / CODE_FOLDER / name
            earlier = path.read_text(encoding="utf-8", errors="replace") if path.exists() else text
            if earlier != text:
                path.rename(path.with_name(f"{short_hash(earlier)}-{name}"))
            write_atomically(path, text.encode())


def read_summary(folder: Path) -> dict[str, Any] | None:
    path = folder / "summary.json"
    if not path.exists():
        return None
    fix = "Delete it, and the run resumes from its checkpoint."
    with migrations.reading_json(path, fix, migrations.summary) as summary:
        return summary


def new_summary(
    script: Algorithm, earlier: dict[str, Any] | None, command: str | None = None
) -> dict[str, Any]:
    script_hash = script.script_hash
    if earlier and earlier["script_hash"] not in (None, script_hash):
        # A run that two versions trained is a seed of neither.
        script_hash = f"{earlier['script_hash'].removesuffix(f'+{script_hash}')}+{script_hash}"
    return {
        "status": "running",
        "error": None,
        "algorithm": script.name,
        "variant": script.variant,
        "script_hash": script_hash,
        "id": earlier["id"] if earlier else uuid.uuid4().hex[:12],
        "command": command or shlex.join([*sys.orig_argv[:1], *sys.argv[:1]]),
        "commit": _commit(),
        # A checkout on PYTHONPATH is not installed, and has no version.
        "packages": {name: version(name) for name in PACKAGES if any(distributions(name=name))},
        "ranks": 1,
        "at_default": [],
        "given_env": {},
        "identity": {},
        "step": 0,
        "seconds": {},
        "elapsed": 0.0,
        "objective": None,
        "best_objective": None,
        "cost": None,
        "within_limit": None,
        "evaluations_since_best": 0,
        "stopped_by": None,
        "verdict": None,
    }


def error_to_store(error: BaseException) -> str:
    """Another program's message may hold a token or data. It is stored only if its source holds it."""
    if isinstance(error, UserError) and error.__cause__ is None:
        return str(error)
    kind = type(error).__name__
    place = traceback.extract_tb(error.__traceback__)[-1]
    if str(error) in "".join(linecache.getlines(place.filename)):
        return f"{kind}: {error}"
    return f"{kind} in {Path(place.filename).name}, line {place.lineno}. Its text was printed."


def keep_best_policy(folder: Path) -> None:
    """Moves the best policy of an earlier evaluation task out of the way."""
    best = folder / "best_policy.pt"
    if best.exists():
        names = (folder / f"best_policy-{number}.pt" for number in itertools.count(1))
        with writing(best):
            kept = best.rename(next(name for name in names if not name.exists()))
        tqdm.write(
            "The evaluation has changed, so the best score and stop.patience start again. The best policy "
            f"so far is now {kept.name}."
        )


def set_aside(folder: Path) -> None:
    """Moves what a run left before its first checkpoint out of the way of the run that starts over."""
    with writing(folder):
        aside = Path(tempfile.mkdtemp(prefix="abandoned-", dir=folder))
        for name in RESULTS:
            if (folder / name).exists():
                (folder / name).rename(aside / name)
    tqdm.write(f"{folder} has no checkpoint, so the run starts over. Its old files are now in {aside.name}/.")


def _commit() -> str | None:
    """Of the repository that the run was launched in."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def check_same_script(folder: Path, summary: dict[str, Any], name: str, variant: str | None) -> None:
    if (summary["algorithm"], summary["variant"]) != (name, variant):
        raise UserError(
            f"{folder} holds a run of {summary['variant'] or summary['algorithm']}, not of "
            f"{variant or name}. Resume it with that script, or choose another run folder."
        )
