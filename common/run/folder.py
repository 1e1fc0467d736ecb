"""A run folder's lock, `config.yaml` and `summary.json`, and what may change when it is resumed."""

import contextlib
import importlib.metadata
import json
import shlex
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from omegaconf import OmegaConf
from yaml import YAMLError

from sotarl.common.config import Config, EpisodicConfig
from sotarl.common.config.validation import flatten
from sotarl.common.errors import UserError
from sotarl.common.storage.files import write_atomically, writing
from sotarl.common.storage.versions import FORMAT_VERSION, check_version
from sotarl.scripts import Script

# Keys, and whole sections, that leave the meaning of the saved state as it is.
MAY_CHANGE_ON_RESUME = {
    *("collector.total_frames", "optim.gradient_steps"),
    *("collector.mode", "replay_buffer.scratch_dir", "env.seed"),
    *("logger", "checkpoint", "compile", "device", "threads", "resume"),
}
# These cure a divergence, or follow moved data. They may change after a failure or with resume=, but not
# by reusing a folder.
MAY_CHANGE_ON_PURPOSE = {"optim.lr", "optim.max_grad_norm", "replay_buffer.dataset"}
RESULTS = (
    "config.yaml",
    "summary.json",
    "metrics.jsonl",
    "policy.pt",
    "best_policy.pt",
    "csv",
    "tensorboard",
)
CODE_FOLDER = "saved_code"
PACKAGES = ("sotarl", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "numpy", "hydra-core")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds the lock, so a killed run leaves none behind."""
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    with writing(folder):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"Another process is writing {folder}. Wait for it to end, or choose another hydra.run.dir."
            ) from None
    try:
        yield
    finally:
        lock.release()


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config: Any = OmegaConf.to_container(OmegaConf.load(folder / "config.yaml"))
    except (OSError, ValueError, YAMLError):
        raise UserError(
            f"{folder / 'config.yaml'} is missing or damaged. Restore it to resume this run."
        ) from None
    return config


def write_config(folder: Path, cfg: Config) -> None:
    write_atomically(folder / "config.yaml", OmegaConf.to_yaml(cfg.model_dump(mode="json")).encode())


def read_summary(folder: Path) -> dict[str, Any] | None:
    path = folder / "summary.json"
    if not path.exists():
        return None
    try:
        summary = json.loads(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is damaged. Delete it, and the run resumes from its checkpoint.") from None
    check_version(summary, path)
    return summary


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    write_atomically(folder / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")


def new_summary(script: Script, earlier: dict[str, Any] | None, command: str | None = None) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "algorithm": script.name,
        "variant": script.variant,
        "id": earlier["id"] if earlier else uuid.uuid4().hex[:12],
        "command": command or shlex.join(sys.orig_argv),
        "commit": _commit(),
        "packages": {name: importlib.metadata.version(name) for name in PACKAGES},
        "objective": None,
    }


def set_aside(folder: Path) -> None:
    """Moves what a run left before its first checkpoint out of the way of the run that starts over."""
    with writing(folder):
        aside = Path(tempfile.mkdtemp(prefix="abandoned-", dir=folder))
        for name in RESULTS:
            if (folder / name).exists():
                (folder / name).rename(aside / name)


def _commit() -> str | None:
    """Of the repository that the run was launched in."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def check_same_script(folder: Path, summary: dict[str, Any], script: Script) -> None:
    if (summary["algorithm"], summary["variant"]) != (script.name, script.variant):
        raise UserError(
            f"{folder} holds a run of {summary['variant'] or summary['algorithm']}, not of "
            f"{script.variant or script.name}. Resume it with that script, or choose another hydra.run.dir."
        )


def check_same_config(folder: Path, saved: Config, cfg: Config) -> None:
    failed = (read_summary(folder) or {}).get("status") == "failed"
    free = MAY_CHANGE_ON_RESUME | (MAY_CHANGE_ON_PURPOSE if failed or cfg.resume else set())
    if isinstance(cfg, EpisodicConfig):
        free = free - {"optim.gradient_steps"}  # It says where collecting began.
    before = flatten(saved.model_dump())
    now = flatten(cfg.model_dump())
    changes = [
        f"{key} was {before[key]} and is now {now[key]}"
        for key in now
        if before[key] != now[key] and not {key, key.split(".")[0]} & free
    ]
    if changes:
        raise UserError(
            f"{folder} holds a run with other settings: {'; '.join(changes)}. Continue it as it was with "
            f"resume={shlex.quote(str(folder))}, or choose another hydra.run.dir."
        )
