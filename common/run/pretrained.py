"""`pretrained=FOLDER`: an online run that starts where an offline one ended."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.errors import UserError
from sotarl.common.nn.optim import Optimizer
from sotarl.common.run.checkpoint import Checkpoints
from sotarl.common.run.folder import read_config, read_summary
from sotarl.common.run.validation import flatten

INHERITED = ("env", "network", "loss", "optim", "replay_buffer")
# The seed is the new run's own, and a schedule belongs to the budget that it ran over.
NOT_INHERITED = ("env.seed", "optim.anneal_lr", "optim.cosine_actor_lr")


def inherit_settings(name: str, config: dict[str, Any], typed: list[str]) -> dict[str, Any]:
    """`config` with the offline run's task, data, networks and loss, but for the keys that were `typed`."""
    folder = Path(config["pretrained"]).expanduser().resolve()
    summary, wanted = read_summary(folder), name.replace("_online", "_offline")
    if summary is None or summary["algorithm"] != wanted:
        found = f"a run of {summary['algorithm']}" if summary else "no run"
        raise UserError(f"pretrained={folder} holds {found}. Give the folder of a run of {wanted}.")
    saved = flatten(read_config(folder))
    if saved["env.name"] is None and "env.name" not in typed:
        raise UserError(f"The run in {folder} had no env. Name the one to fine-tune in with env.name.")
    saved["collector.init_random_frames"] = 0
    for key, value in saved.items():
        section, _, item = key.partition(".")
        applies = (section in INHERITED or item == "init_random_frames") and item in config[section]
        if applies and key not in NOT_INHERITED and not any(f"{own}.".startswith(f"{key}.") for own in typed):
            config[section][item] = value
    return config | {"pretrained": str(folder)}


def load_pretrained(agent: Agent, folder: Path) -> None:
    """The networks, targets, optimisers and statistics of the folder's last checkpoint."""
    checkpoints = Checkpoints(folder)
    latest = checkpoints.latest()
    if latest is None:
        raise UserError(f"pretrained={folder} has no checkpoint. Give a run that has saved one.")
    state = checkpoints.load(latest)
    if state["spec"] != agent.spec.model_dump():
        raise UserError(
            f"The spaces of {agent.cfg.env.name} differ from those that {folder} was trained with. "
            "Train offline with this env.name."
        )
    weights, own = state["loop"]["agent"], agent.state_dict()
    weights["normalizer.running_return"] = own["normalizer.running_return"]  # One row for each env.
    if {key: value.shape for key, value in weights.items()} != {key: x.shape for key, x in own.items()}:
        raise UserError(
            f"The networks in {folder} do not fit this run's. Leave out the network and env.normalize keys, "
            "which then come from that run."
        )
    agent.load_state_dict(weights)
    steps = max(int(module.steps) for module in agent.modules() if isinstance(module, Optimizer))
    tqdm.write(f"Starting from {folder}, after its {steps:,} updates.")
