"""`metrics.jsonl`, and the optional logger that mirrors it."""

import json
from pathlib import Path
from typing import Any

from torchrl.record.loggers import CSVLogger, TensorboardLogger, WandbLogger
from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.errors import UserError, require_extra
from sotarl.common.run.files import writing


class MetricsLog:
    """Keeps the first `size` bytes of the file: a resumed run writes the rows after them again."""

    def __init__(self, folder: Path, cfg: Config, name: str, run_id: str, size: int) -> None:
        self.path, self.backend = folder / "metrics.jsonl", cfg.logger.backend
        with writing(self.path), self.path.open("a+b") as file:
            file.seek(size)
            dropped = [line for line in file if line.endswith(b"\n")]
            self.size = file.truncate(min(size, file.seek(0, 2)))
        # The logger cannot forget the dropped rows, so it does not get them twice.
        self.mirrored_until = json.loads(dropped[-1])["step"] if dropped else -1
        self.logger = _open_logger(folder, cfg, name, run_id)

    def write(self, step: int, metrics: dict[str, float]) -> None:
        with writing(self.path), self.path.open("ab") as file:
            self.size += file.write(json.dumps({"step": step} | metrics).encode() + b"\n")
        if self.logger is not None and step > self.mirrored_until:
            try:
                self.logger.log_metrics(metrics, step=step)
            except Exception as error:
                tqdm.write(f"The {self.backend} logger failed at step {step}, and training goes on: {error}")

    def add_video(self, step: int, name: str, path: Path) -> None:
        """Sends W&B an MP4 that is in the run folder already. The other backends live in that folder."""
        if self.backend == "wandb" and step > self.mirrored_until:
            import wandb

            try:
                self.logger.experiment.log({name: wandb.Video(str(path), format="mp4")}, step=step)
            except Exception as error:
                tqdm.write(f"The {self.backend} logger failed at step {step}, and training goes on: {error}")

    def close(self, succeeded: bool) -> None:
        if self.backend == "wandb":
            # Or the next job of a multirun logs into this run.
            self.logger.experiment.finish(exit_code=0 if succeeded else 1)
        elif self.backend == "tensorboard":
            self.logger.experiment.close()
        self.logger = None


def _open_logger(folder: Path, cfg: Config, name: str, run_id: str) -> Any:
    if cfg.logger.backend == "csv":
        return CSVLogger("csv", log_dir=str(folder))
    if cfg.logger.backend == "tensorboard":
        require_extra("tensorboard", "tensorboard", "logger.backend=tensorboard")
        return TensorboardLogger("tensorboard", log_dir=str(folder))
    if cfg.logger.backend == "wandb":
        import wandb

        try:
            return WandbLogger(
                cfg.logger.exp_name or f"{name}-{cfg.env.name}-{cfg.seed}",
                save_dir=folder,
                id=run_id,
                project=cfg.logger.project_name,
                group=cfg.logger.group_name,
                mode=cfg.logger.mode,
                config=cfg.model_dump(mode="json"),
                log_env_packages=False,
            )
        except wandb.Error as error:
            raise UserError(
                f"W&B did not start ({error}). Run `wandb login`, or set logger.mode=offline."
            ) from None
    return None
