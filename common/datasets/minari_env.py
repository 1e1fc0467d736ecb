"""The env that a Minari dataset records, as config keys. Nothing that the dataset names is imported."""

import json
import re
from pathlib import Path
from typing import Any

import gymnasium
from tqdm import tqdm

from sotarl.common.config import EnvConfig
from sotarl.common.datasets.formats.minari import open_metadata
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.errors import UserError
from sotarl.common.trust import code_named_by, require_trust

# What `sotarl collect` adds to a dataset's metadata.
METADATA_KEY = "sotarl"
FORMAT_VERSION = 1
# The keys that a dataset may set, each with the value that it has when the user does not set it.
UNSET_KEYS: dict[str, Any] = {
    "name": None,
    "library": "gymnasium",
    "task": None,
    "kwargs": {},
    "wrappers": [],
    "max_episode_steps": None,
    "from_pixels": None,
    "image_size": None,
    "frame_skip": None,
    "frame_stack": None,
}
# Gymnasium's wrappers that change no observation, action or reward.
PASSIVE_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering")


def add_recorded_env(path: Path, env: dict[str, Any], build: bool) -> dict[str, Any] | None:
    """See `load.dataset_env`."""
    recorded, wrappers, entry_point = _recorded_env(path)
    typed = {key: env[key] for key, unset in UNSET_KEYS.items() if env.get(key, unset) != unset}
    if not recorded or env.get("library") == "python" or not _is_same_env(recorded, typed):
        return None
    keys = recorded | typed | {"kwargs": recorded["kwargs"] | typed.get("kwargs", {})}
    missing = "" if "wrappers" in typed else ", ".join(wrappers)
    problem = _why_untrusted(recorded, keys, typed)
    name = recorded["name"]
    if "name" not in typed:
        # With keys of the user's own, a failure may be their mistake, so it stays an error of the run.
        build = build and not typed.keys() & {"kwargs", "wrappers"}
        if problem := problem or _why_unavailable(recorded, missing, entry_point, build):
            tqdm.write(
                f"The dataset's env, {name}, is not used: {problem} To use it, give the env yourself: "
                "env.name=ID, or env.name=MODULE:ID with the module that registers it."
            )
    elif problem:
        tqdm.write(f"The dataset's settings of {name} are not used: {problem} Set the env keys yourself.")
    elif missing:
        tqdm.write(f"The dataset was recorded with {missing}. Without env.wrappers, this env differs.")
    return None if problem else keys


def _recorded_env(path: Path) -> tuple[dict[str, Any], list[str], str | None]:
    """Its keys, if any; the wrappers that it had, but that only the user may name; and its entry point."""
    with open_metadata(path) as metadata:
        if saved := metadata.get(METADATA_KEY):
            if (version := saved["format_version"]) > FORMAT_VERSION:
                raise UserError(f"its format version, {version}, is too new. Upgrade sotarl.")
            keys, entry_point = {key: saved["env"][key] for key in UNSET_KEYS}, None
            wrappers = keys.pop("wrappers") if code_named_by({"env": {"wrappers": keys["wrappers"]}}) else []
        elif text := metadata.get("eval_env_spec") or metadata.get("env_spec"):
            spec = json.loads(text)
            keys, entry_point = {"name": spec["id"], "kwargs": spec.get("kwargs") or {}}, spec["entry_point"]
            keys["max_episode_steps"] = spec.get("max_episode_steps")
            wrappers = [entry["name"] for entry in spec.get("additional_wrappers", ())]
        else:
            return {}, [], None
        if not isinstance(keys["name"], str):
            raise TypeError("the env's id is not text")
        keys["kwargs"].pop("render_mode", None)  # Training would open a window.
        return keys, [str(name) for name in wrappers if name not in PASSIVE_WRAPPERS], entry_point


def _is_same_env(recorded: dict[str, Any], typed: dict[str, Any]) -> bool:
    """It warns if they differ only in their versions. The module that registers an env does not count."""
    if "name" not in typed:
        return True
    recorded_id, typed_id = (keys["name"].rpartition(":")[2] for keys in (recorded, typed))
    if recorded_id != typed_id and re.sub(r"-v\d+$", "", recorded_id) == re.sub(r"-v\d+$", "", typed_id):
        tqdm.write(
            f"The dataset was recorded in {recorded_id}, not {typed_id}. Versions may differ in their "
            "physics and rewards, and the dataset's env settings are not used."
        )
    task = recorded.get("task")
    return recorded_id == typed_id and typed.get("task", task) == task


def _why_untrusted(recorded: dict[str, Any], keys: dict[str, Any], typed: dict[str, Any]) -> str | None:
    if "${" in json.dumps(recorded):  # Hydra would resolve it.
        return "it has '${' in its settings."
    typed_keys = [f"env.{key}" for key in typed if key != "kwargs"]
    typed_keys += [f"env.kwargs.{argument}" for argument in typed.get("kwargs", {})]
    try:
        require_trust({"env": keys}, "The dataset", typed=typed_keys)
    except UserError:
        return "it would run code that the dataset names."
    return None


def _why_unavailable(keys: dict[str, Any], missing: str, entry_point: str | None, build: bool) -> str | None:
    if missing:
        return f"it needs env.wrappers for {missing}."
    if keys.get("library") != "dm_control":
        if (registered := gymnasium.registry.get(keys["name"])) is None:
            return "it is not registered with Gymnasium."
        if entry_point not in (None, registered.entry_point):
            return f"it was built by {entry_point}, unlike the env registered by that name."
    if build:
        plain = {"seed": 0, "normalize_observation": False, "normalize_reward": False, "action_mask": False}
        try:
            make_envs(EnvConfig(**UNSET_KEYS | keys | plain), 1, EnvSeeding(0)).close()
        except Exception as error:  # An env may raise anything.
            return f"it cannot be built ({type(error).__name__}: {error})."
    return None
