"""`metrics.jsonl`, and the optional logger that mirrors it."""

import contextlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.errors import require_extra
from sotarl.common.process_state import process_state_kept
from sotarl.common.storage.files import write_atomically, write_json, writing


def read_rows(folder: Path) -> list[dict[str, Any]]:
    """The whole rows. A crash may leave half a row or NULs, and an editor blank lines."""
    path = folder / "metrics.jsonl"
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            row = json.loads(line.strip(b"\0"))
            if isinstance(row, dict) and isinstance(row.get("step"), int):
                rows.append(row)
    return rows


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


class MetricsLog:
    """Keeps the rows up to `last_step`: a resumed run writes the rows after them again."""

    def __init__(self, folder: Path, cfg: Config, name: str, run_id: str, last_step: int) -> None:
        self.path = folder / "metrics.jsonl"
        self.backend = cfg.logger.backend
        self.logger: Any = None
        self.failures: set[str] = set()
        if self.backend == "tensorboard":
            require_extra("tensorboard", "tensorboard", "logger.backend=tensorboard")
        rows = read_rows(folder)
        kept = [row for row in rows if row["step"] <= last_step]
        write_atomically(self.path, b"".join(map(_line, kept)))
        self.last_step = kept[-1]["step"] if kept else None
        # The logger cannot forget the dropped rows, so it does not get them twice.
        self.mirrored_until = rows[-1]["step"] if len(kept) < len(rows) else -1
        if self.backend is not None:
            with self._surviving("to start"):
                self.logger = _open_logger(folder, cfg, name, run_id)
                self.mirrored_until = _furthest_step(folder / ".mirrored.json", run_id, self.mirrored_until)

    def write(self, step: int, metrics: dict[str, float]) -> None:
        """A step has one row. When a run stops early, its last evaluation joins the row that stopped it."""
        if step == self.last_step:
            *earlier, last = read_rows(self.path.parent)
            write_atomically(self.path, b"".join(map(_line, [*earlier, last | metrics])))
        else:
            with writing(self.path), self.path.open("ab") as file:
                file.write(_line({"step": step} | metrics))
        self.last_step = step
        if self.logger is not None and step > self.mirrored_until:
            with self._surviving(f"at step {step}"):
                log = self.logger.log if self.backend == "wandb" else self.logger.log_metrics
                log(dict(metrics), step=step)

    def add_video(self, step: int, name: str, path: Path) -> None:
        """Sends W&B an MP4 that is in the run folder already. The other backends live in that folder."""
        if self.logger is not None and self.backend == "wandb" and step > self.mirrored_until:
            import wandb

            with self._surviving(f"on the video at step {step}"):
                self.logger.log({name: wandb.Video(str(path), format="mp4")}, step=step)

    def close(self, succeeded: bool) -> None:
        logger = self.logger
        self.logger = None
        with self._surviving("to close"):
            if logger is not None and self.backend == "wandb":
                logger.finish(exit_code=0 if succeeded else 1)
            elif logger is not None and self.backend == "tensorboard":
                logger.experiment.close()

    @contextlib.contextmanager
    def _surviving(self, when: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if repr(error) not in self.failures:
                self.failures.add(repr(error))
                tqdm.write(
                    f"The {self.backend} logger failed {when}: {error!r}. "
                    "metrics.jsonl gets every row, and training goes on."
                )


def _furthest_step(path: Path, run_id: str, step: int) -> int:
    """Of all this run's attempts: one may be killed before it gets as far as the one before it."""
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    earlier = saved["step"] if saved.get("id") == run_id else -1
    if step > earlier:
        write_json(path, {"id": run_id, "step": step})
    return max(step, earlier)


def _open_logger(folder: Path, cfg: Config, name: str, run_id: str) -> Any:
    if cfg.logger.backend == "wandb":
        return _open_wandb(folder, cfg, name, run_id)
    with process_state_kept():
        from torchrl.record.loggers import CSVLogger, TensorboardLogger  # Other runs skip this slow import.

    kind = CSVLogger if cfg.logger.backend == "csv" else TensorboardLogger
    return kind(cfg.logger.backend, log_dir=str(folder))


def _open_wandb(folder: Path, cfg: Config, name: str, run_id: str) -> Any:
    import wandb

    options: dict[str, Any] = {
        "name": cfg.logger.exp_name or f"{name}-{cfg.env.name}-{cfg.seed}",
        "dir": folder,
        "id": run_id,
        "resume": "allow",
        "reinit": "create_new",  # Even if the job before this one could not close its run.
        "project": cfg.logger.project_name,
        "group": cfg.logger.group_name,
        "job_type": name,
        "config": cfg.model_dump(mode="json"),
        # The program's own arguments and what it prints may be private.
        "settings": wandb.Settings(x_disable_meta=True, console="off"),
    }
    if cfg.logger.mode == "online":
        try:
            return wandb.init(**options)  # With no mode, so that WANDB_MODE counts.
        except wandb.Error as error:
            tqdm.write(
                f"W&B did not start online ({error}), so this run logs offline. To upload it, run "
                f"`wandb login`, then `wandb sync {shlex.quote(str(folder / 'wandb'))}/offline-run-*`."
            )
    return wandb.init(**options, mode="offline")
