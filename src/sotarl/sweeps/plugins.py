"""What `search=`, `hydra/sweeper=` and `hydra/launcher=` choose."""

from sotarl.common.config import Config
from sotarl.common.config.validation import keys_of
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError, require_extra
from sotarl.settings.keys import get_key
from sotarl.settings.presets import CONFIGS

PLUGIN_GROUPS = ("search", "hydra/launcher", "hydra/sweeper")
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
    path = CONFIGS / "search" / f"{option}.yaml"
    if path.is_file():
        varied = get_key(read_yaml(path), "hydra.sweeper.params", {})
        foreign = [key for key in varied if key not in keys_of(config_type)]
        if foreign:
            raise UserError(
                f"{typed} varies {', '.join(foreign)}, which this script does not have. Give your own "
                "ranges, as in: -m hydra/sweeper=optuna 'optim.lr=tag(log,interval(1e-5,1e-2))'"
            )
    return f"+{typed}"
