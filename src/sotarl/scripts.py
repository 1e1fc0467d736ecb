"""The table of scripts, and how an algorithm's class is found again in another process."""

import filecmp
import importlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from sotarl.common.errors import UserError, did_you_mean

if TYPE_CHECKING:
    from sotarl.common.agent import Agent


class Location(NamedTuple):
    """Where an algorithm's class is. Its presets are in `configs/preset/<module>/`."""

    folder: str
    module: str
    class_name: str


# A script's stem, which is also its YAML's, to its algorithm.
SCRIPTS = {
    "sac": Location("sac", "sac", "SAC"),
    "ddpg": Location("ddpg", "ddpg", "DDPG"),
    "td3": Location("td3", "td3", "TD3"),
    "crossq": Location("crossq", "crossq", "CrossQ"),
    "redq": Location("redq", "redq", "REDQ"),
    "discrete_sac": Location("discrete_sac", "discrete_sac", "DiscreteSAC"),
    **dict.fromkeys(["dqn", "dqn_cartpole", "dqn_atari"], Location("dqn", "dqn", "DQN")),
    **dict.fromkeys(["a2c", "a2c_mujoco", "a2c_atari"], Location("a2c", "a2c", "A2C")),
    **dict.fromkeys(["ppo", "ppo_mujoco", "ppo_atari"], Location("ppo", "ppo", "PPO")),
    "reinforce": Location("reinforce", "reinforce", "REINFORCE"),
    "cql_offline": Location("cql", "cql_offline", "CQL"),
    "cql_online": Location("cql", "cql_online", "OnlineCQL"),
    "discrete_cql_offline": Location("cql", "discrete_cql_offline", "DiscreteCQL"),
    "discrete_cql_online": Location("cql", "discrete_cql_online", "OnlineDiscreteCQL"),
    "iql_offline": Location("iql", "iql_offline", "IQL"),
    "iql_online": Location("iql", "iql_online", "OnlineIQL"),
    "td3_bc": Location("td3_bc", "td3_bc", "TD3BC"),
    "dt": Location("decision_transformer", "dt", "DecisionTransformer"),
    "online_dt": Location("decision_transformer", "online_dt", "OnlineDecisionTransformer"),
    "dreamer": Location("dreamer", "dreamer", "Dreamer"),
}


@dataclass(frozen=True)
class Script:
    """One of the table's scripts or, with `file` and `class_name`, a user's variant of it."""

    name: str
    file: Path | None = None
    class_name: str | None = None

    def __post_init__(self) -> None:
        if self.file is None and self.name not in SCRIPTS:
            raise UserError(
                f"There is no script '{self.name}'.{did_you_mean(self.name, SCRIPTS)} "
                f"Choose from: {', '.join(SCRIPTS)}."
            )

    @classmethod
    def of(cls, agent_type: type["Agent"], name: str) -> Self:
        """The table's script if the class is that one, or an unchanged copy of it. Otherwise a variant."""
        if name in SCRIPTS:
            ours = cls(name).load()
            files = inspect.getfile(ours), inspect.getfile(agent_type)
            if ours.__name__ == agent_type.__name__ and filecmp.cmp(*files, shallow=False):
                return cls(name)
        return cls.by_file(agent_type, name)

    @classmethod
    def by_file(cls, agent_type: type["Agent"], name: str | None = None) -> Self:
        """Another process cannot import a class that a script defines by its module's name."""
        file = Path(inspect.getfile(agent_type)).resolve()
        return cls(name or file.stem, file, agent_type.__name__)

    @property
    def variant(self) -> str | None:
        """How a run's files name a user's variant. It is shown to users, and never imported."""
        return None if self.file is None else f"{self.file.name}:{self.class_name}"

    def load(self) -> type["Agent"]:
        if self.file is None:
            folder, stem, class_name = SCRIPTS[self.name]
            return getattr(importlib.import_module(f"sotarl.algos.{folder}.{stem}"), class_name)
        spec = importlib.util.spec_from_file_location(f"sotarl_variant_{self.file.stem}", self.file)
        if spec is None or spec.loader is None or not self.file.is_file():
            raise UserError(f"{self.file} is not a Python file. Give the script that trained this run.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        if str(self.file.parent) not in sys.path:
            sys.path.append(str(self.file.parent))  # For the modules beside it, as when it is run.
        spec.loader.exec_module(module)
        if not hasattr(module, str(self.class_name)):
            raise UserError(
                f"{self.file} has no class {self.class_name}. Give the script that trained this run."
            )
        return getattr(module, str(self.class_name))
