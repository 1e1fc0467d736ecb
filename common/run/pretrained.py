"""`pretrained=FOLDER`: an online run that starts where an offline one ended."""

from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config.validation import flatten
from sotarl.common.errors import UserError, counted
from sotarl.common.nn.optim import Optimizer
from sotarl.common.run.folder import read_config, read_summary
from sotarl.common.storage.checkpoints import Checkpoints

INHERITED = ("env", "network", "loss", "optim", "replay_buffer")
# The seed is the new run's own, and a schedule belongs to the budget that it ran over.
NOT_INHERITED = ("env.seed", "optim.anneal_lr", "optim.cosine_actor_lr")
PART_OF_THE_STATE = ("loss.alpha_init", "loss.scale_rewards")


def inherit_settings(name: str, config: dict[str, Any], typed: list[str]) -> dict[str, Any]:
    """`config` with the offline run's task, data, networks and loss, but for the keys that were `typed`."""
    folder = Path(config["pretrained"]).expanduser().resolve()
    summary = read_summary(folder)
    wanted = name.replace("_online", "_offline")
    if summary is None or summary["algorithm"] != wanted:
        found = f"a run of {summary['algorithm']}" if summary else "no run"
        raise UserError(f"pretrained={folder} holds {found}. Give the folder of a run of {wanted}.")
    saved = flatten(read_config(folder))
    if saved["env.name"] is None and "env.name" not in typed:
        raise UserError(f"The run in {folder} had no env. Name the one to fine-tune in with env.name.")
    if saved["replay_buffer.dataset"] or config["replay_buffer"]["dataset"]:
        saved["collector.init_random_frames"] = 0
    else:
        tqdm.write(f"The run in {folder} made its own example data, so the buffer starts empty.")
    if "eps_end" in config["loss"]:
        saved["loss.eps_start"] = config["loss"]["eps_end"]
    for key, value in saved.items():
        section, _, item = key.partition(".")
        if (section not in INHERITED and item != "init_random_frames") or item not in config[section]:
            continue
        if key in typed and key in PART_OF_THE_STATE and config[section][item] != value:
            raise UserError(f"{key} shaped what {folder} has learnt, so it cannot change. Leave it out.")
        if any(own.startswith(f"{key}.") for own in typed):
            config[section][item] = value | config[section][item]
        elif key not in (*typed, *NOT_INHERITED):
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
    weights = state["loop"]["agent"]
    own = agent.state_dict()
    weights["normalizer.running_return"] = own["normalizer.running_return"]  # One row for each env.
    # CQL's multiplier may be switched on or off.
    penalty = {key: weights.get(key, value) for key, value in own.items() if key.startswith("penalty.")}
    weights = {key: value for key, value in weights.items() if not key.startswith("penalty.")} | penalty
    if {key: value.shape for key, value in weights.items()} != {key: x.shape for key, x in own.items()}:
        raise UserError(
            f"The networks in {folder} do not fit this run's. Leave out the network and env.normalize keys, "
            "which then come from that run."
        )
    agent.load_state_dict(weights)
    steps = max(int(module.steps) for module in agent.modules() if isinstance(module, Optimizer))
    tqdm.write(f"Starting from {folder}, after its {counted(steps, 'update')}.")
