"""What `search=`, `hydra/sweeper=` and `hydra/launcher=` choose."""

import importlib.resources
from pathlib import Path

from omegaconf import OmegaConf

from sotarl.common.config import Config
from sotarl.common.config.validation import keys_of
from sotarl.common.errors import UserError, did_you_mean, require_extra

# With their own defaults, Optuna would seek the lowest return and Slurm would not requeue a timed-out job.
OUR_DEFAULTS = {"optuna": "search", "submitit_slurm": "slurm"}


def choose_plugin(group: str, option: str, config_type: type[Config]) -> str:
    """The override to give Hydra."""
    typed = f"{group}={option}"
    if group == "search" or option in ("optuna", "search"):
        require_extra("hydra_plugins.hydra_optuna_sweeper", "optuna", typed)
    elif option in ("slurm", "submitit_slurm", "submitit_local"):
        require_extra("hydra_plugins.hydra_submitit_launcher", "slurm", typed)
    if group != "search":
        return f"{group}={OUR_DEFAULTS.get(option, option)}"
    if path := _searches().get(option):
        foreign = [
            key for key in OmegaConf.load(path).hydra.sweeper.params if key not in keys_of(config_type)
        ]
        if foreign:
            raise UserError(
                f"{typed} varies {', '.join(foreign)}, which this script does not have. Give your own "
                "ranges, as in: -m hydra/sweeper=optuna 'optim.lr=tag(log,interval(1e-5,1e-2))'"
            )
    return f"+{typed}"


def unknown_search(option: str) -> str:
    known = _searches()
    return f"There is no search '{option}'.{did_you_mean(option, known)} Choose from: {', '.join(known)}."


def _searches() -> dict[str, Path]:
    folder = Path(str(importlib.resources.files("sotarl.configs")), "search")
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
