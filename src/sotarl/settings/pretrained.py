"""`pretrained=`: the settings that a new run takes from the run that it starts from."""

import contextlib
import re
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.config.keys import flatten, get_key, is_within, set_key
from sotarl.common.config.validation import keys_of
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.errors import UserError
from sotarl.common.run.folder import read_summary
from sotarl.common.run.policy_file import read_policy
from sotarl.common.trust import require_trust
from sotarl.scripts import SCRIPTS, Script
from sotarl.scripts.table import BUILDS_ON

INHERITED_SECTIONS = ("env", "network", "loss", "optim", "replay_buffer")
# Each run has its own seed, budget and files.
NOT_INHERITED = ("env.seed", "optim.gradient_steps", "replay_buffer.scratch_dir", "replay_buffer.device")
# A schedule belongs to the budget that it ran over. These are the starts of such keys' names.
SCHEDULES = ("anneal_", "cosine_")
# The sizes of the batches must fit these two, which must also fit each other.
COLLECTION_SIZES = ("collector.env_per_collector", "collector.frames_per_batch")
GYMNASIUM_NAME = re.compile(r":|-v\d+$")


def inherit_settings(
    script: Script, config: dict[str, Any], typed: set[str], preset_keys: set[str], trust: bool
) -> dict[str, Any]:
    """`config` with the earlier run's task, data, networks and loss, apart from the keys that were typed."""
    agent_type = script.load()
    config_type = agent_type.config_type
    folder = Path(str(config["pretrained"])).resolve()
    # A policy file names its algorithm as a summary does, and holds its run's config.
    policy = read_policy(folder) if folder.is_file() else None
    _check_related(script, folder, policy or read_summary(folder))
    saved = flatten(policy["config"] if policy else read_yaml(folder / "config.yaml"))

    # An online preset is tuned for learning from nothing, so an offline run's keys replace its keys.
    is_fine_tuning = config_type.collects and "collector.total_frames" not in saved
    own_keys = typed if is_fine_tuning else typed | preset_keys
    inherited = {key: value for key, value in saved.items() if _is_inherited(key, config_type, own_keys)}
    _fit_env(inherited, config, own_keys, folder, config_type.collects)

    if "env.name" in own_keys and _had_own_time_limit(folder.parent if policy else folder):
        inherited.pop("env.max_episode_steps", None)  # It was read from the earlier env, and nobody typed it.

    for key in agent_type.fixed_by_pretraining:
        if key in own_keys and key in saved and get_key(config, key) != saved[key]:
            raise UserError(f"{key} shaped what {folder} has learnt, so it cannot change. Leave it out.")
    inherited = {key: value for key, value in inherited.items() if not is_within(key, own_keys)}
    _check_trust(inherited, config, own_keys, folder, trust)
    before = flatten(config)
    for key, value in inherited.items():
        if isinstance(value, dict) and any(is_within(own, [key]) for own in own_keys):
            value = value | get_key(config, key)
        set_key(config, key, value)

    new_defaults = _start_of_collection(config, saved, folder) | agent_type.settings_after_pretraining(config)
    for key, value in new_defaults.items():
        if key not in own_keys:
            set_key(config, key, value)
    if replaced := sorted(
        key for key in preset_keys if key in before and before[key] != get_key(config, key)
    ):
        tqdm.write(
            f"The run in {folder} replaces these keys of preset={config['preset']}: {', '.join(replaced)}."
        )
    return config | {"pretrained": str(folder)}


def _had_own_time_limit(folder: Path) -> bool:
    with contextlib.suppress(UserError):
        return bool((read_summary(folder) or {}).get("given_env", {}).get("own_time_limit"))
    return False


def _check_related(script: Script, folder: Path, summary: dict[str, Any] | None) -> None:
    """The earlier run's class must be this one, a parent or a child. A user's class is known only by name."""
    own_class = script.load()
    # A user's copy of a script inherits nothing from it, but is as near.
    own_classes = [own_class, Script(script.name).load()] if script.name in SCRIPTS else [own_class]
    if summary is None:
        found = "no run"
    else:
        found = f"a run of {summary['variant'] or summary['algorithm']}"
        if summary["algorithm"] in SCRIPTS:
            earlier = Script(summary["algorithm"]).load()
            if any(
                _builds_on(own, earlier.__name__) or _builds_on(earlier, own.__name__) for own in own_classes
            ):
                return
        elif summary["algorithm"] == script.name:
            return  # Loading the weights shows whether they fit.
        if _builds_on(own_class, str(summary["variant"]).rpartition(":")[2]):
            return
    if_moved = "" if summary else " If it has moved, a run that started from it continues with resume=."
    raise UserError(
        f"pretrained={folder} holds {found}. Give the folder or a policy file of a run of "
        f"{own_class.__name__}, or of an algorithm that it builds on.{if_moved}"
    )


def _builds_on(agent_type: type, class_name: str) -> bool:
    names = [parent.__name__ for parent in agent_type.__mro__]
    return any(class_name == name or class_name in BUILDS_ON.get(name, ()) for name in names)


def _is_inherited(key: str, config_type: Any, own_keys: set[str]) -> bool:
    section, _, name = key.partition(".")
    if key not in keys_of(config_type) or key in (*NOT_INHERITED, config_type.budget_key):
        return False
    if key in COLLECTION_SIZES:
        return own_keys.isdisjoint(COLLECTION_SIZES)
    return section in INHERITED_SECTIONS and not name.startswith(SCHEDULES)


def _fit_env(
    inherited: dict[str, Any], config: dict[str, Any], own_keys: set[str], folder: Path, collects: bool
) -> None:
    """Takes out of `inherited` what belongs to the earlier env, if this run names another."""
    old_name = inherited.get("env.name")
    old_library = inherited.get("env.library")
    if "env.name" not in own_keys:
        if old_name is None and collects:
            raise UserError(f"The run in {folder} had no env. Name the one to fine-tune in with env.name.")
        if old_library == "python" and "env.library" not in own_keys:
            raise UserError(
                f"The env of the run in {folder} was given from Python, so it cannot be built by name. "
                "Name one with env.name, or give env= to sotarl.train."
            )
    name = get_key(config, "env.name") if "env.name" in own_keys else old_name
    if "env.library" in own_keys:
        libraries = {get_key(config, "env.library"), old_library}
        same_library = len(libraries) == 1 or libraries == {"gym", "gymnasium"}
    elif name == old_name:
        same_library = old_library != "python"
    elif old_library == "dm_control":
        same_library = not GYMNASIUM_NAME.search(str(name))
    else:
        same_library = old_library in ("gymnasium", "gym")

    if name != old_name or not same_library:
        inherited.pop("env.kwargs", None)
    if not same_library:
        inherited.pop("env.library", None)
        inherited.pop("env.task", None)


def _check_trust(
    inherited: dict[str, Any], config: dict[str, Any], own_keys: set[str], folder: Path, trust: bool
) -> None:
    """Only what comes from the folder is in question, but the library decides what a name means."""
    module, _, class_name = str(inherited.get("network.encoder")).partition(":")
    if module == "__main__" and not trust:
        raise UserError(
            f"The run in {folder} has the encoder {class_name}, from the script or notebook that trained it. "
            f"Give that class again, as network.encoder: in Python, {{'network.encoder': {class_name}}}."
        )
    from_folder: dict[str, Any] = {}
    for key, value in ({"env.library": get_key(config, "env.library")} | inherited).items():
        set_key(from_folder, key, value)
    require_trust(from_folder, "The pretrained run", typed=own_keys, trusted=trust)


def _start_of_collection(config: dict[str, Any], saved: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A dataset in the buffer takes the place of the random frames."""
    has_random_frames = get_key(config, "collector.init_random_frames") is not None
    if not has_random_frames or "dataset" not in config.get("replay_buffer", {}):
        return {}
    if saved.get("replay_buffer.dataset") or config["replay_buffer"]["dataset"]:
        return {"collector.init_random_frames": 0}
    if "replay_buffer.example_frames" in saved:
        tqdm.write(f"The run in {folder} made its own example data, so the buffer starts empty.")
    return {}
