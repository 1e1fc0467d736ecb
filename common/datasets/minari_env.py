"""The env that a Minari dataset records, as config keys. Nothing that the dataset names is imported."""

import json
import re
from typing import Any, NamedTuple

import gymnasium
from tqdm import tqdm

from sotarl.common.config import EnvConfig
from sotarl.common.datasets.minari_reader import malformed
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


class RecordedEnv(NamedTuple):
    keys: dict[str, Any]
    # The wrappers that the env had, but that only the user may name. They are not in `keys`.
    missing_wrappers: list[str]
    entry_point: str | None


def add_recorded_env(metadata: dict[str, Any], env: dict[str, Any], build: bool) -> dict[str, Any] | None:
    """See `load.dataset_env`."""
    recorded = _recorded_env(metadata)
    if recorded is None or env.get("library") == "python":
        return None
    typed = {key: env[key] for key, unset in UNSET_KEYS.items() if env.get(key, unset) != unset}
    if "name" in typed and not _is_same_env(recorded.keys, typed):
        _warn_of_other_version(recorded.keys["name"], typed["name"])
        return None

    name = recorded.keys["name"]
    problem = _why_untrusted(recorded, typed)
    if "name" not in typed:
        problem = problem or _why_unavailable(recorded, typed, build)
        if problem:
            tqdm.write(
                f"The dataset's env, {name}, is not used: {problem} To use it, give the env yourself: "
                "env.name=ID, or env.name=MODULE:ID with the module that registers it."
            )
            return None
    elif problem:
        tqdm.write(f"The dataset's settings of {name} are not used: {problem} Set the env keys yourself.")
        return None
    elif recorded.missing_wrappers and "wrappers" not in typed:
        wrappers = ", ".join(recorded.missing_wrappers)
        tqdm.write(f"The dataset was recorded with {wrappers}. Without env.wrappers, this env differs.")
    return _merge(recorded.keys, typed)


def _merge(recorded: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    return recorded | typed | {"kwargs": recorded["kwargs"] | typed.get("kwargs", {})}


def _recorded_env(metadata: dict[str, Any]) -> RecordedEnv | None:
    with malformed():
        if METADATA_KEY in metadata:
            recorded = _from_sotarl(metadata[METADATA_KEY])
        elif text := metadata.get("eval_env_spec") or metadata.get("env_spec"):
            recorded = _from_gymnasium(json.loads(text))
        else:
            return None
        if not isinstance(recorded.keys["name"], str):
            raise TypeError("the env's id is not text")
        recorded.keys["kwargs"].pop("render_mode", None)  # Training would open a window.
    return recorded


def _from_sotarl(saved: dict[str, Any]) -> RecordedEnv:
    if saved["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"it has format version {saved['format_version']}; this sotarl reads {FORMAT_VERSION}. "
            "Upgrade sotarl."
        )
    keys = {key: saved["env"][key] for key in UNSET_KEYS}
    wrappers = keys.pop("wrappers")
    if code_named_by({"env": {"wrappers": wrappers}}):
        return RecordedEnv(keys, [str(wrapper) for wrapper in wrappers], None)
    if wrappers:
        keys["wrappers"] = wrappers
    return RecordedEnv(keys, [], None)


def _from_gymnasium(spec: dict[str, Any]) -> RecordedEnv:
    keys = {
        "name": spec["id"],
        "kwargs": spec.get("kwargs") or {},
        "max_episode_steps": spec.get("max_episode_steps"),
    }
    wrappers = [str(entry["name"]) for entry in spec.get("additional_wrappers", ())]
    return RecordedEnv(keys, [name for name in wrappers if name not in PASSIVE_WRAPPERS], spec["entry_point"])


def _env_id(name: str) -> str:
    """Without the module that registers it."""
    return name.rpartition(":")[2]


def _is_same_env(recorded: dict[str, Any], typed: dict[str, Any]) -> bool:
    task = recorded.get("task")
    return _env_id(recorded["name"]) == _env_id(typed["name"]) and typed.get("task", task) == task


def _warn_of_other_version(recorded_name: str, typed_name: str) -> None:
    recorded_id = _env_id(recorded_name)
    typed_id = _env_id(typed_name)
    if recorded_id != typed_id and re.sub(r"-v\d+$", "", recorded_id) == re.sub(r"-v\d+$", "", typed_id):
        tqdm.write(
            f"The dataset was recorded in {recorded_id}, not {typed_id}. Versions may differ in their "
            "physics and rewards, and the dataset's env settings are not used."
        )


def _why_untrusted(recorded: RecordedEnv, typed: dict[str, Any]) -> str | None:
    if "${" in json.dumps(recorded.keys):  # Hydra would resolve it.
        return "it has '${' in its settings."
    typed_keys = [f"env.{key}" for key in typed if key != "kwargs"]
    typed_keys += [f"env.kwargs.{argument}" for argument in typed.get("kwargs", {})]
    try:
        require_trust({"env": _merge(recorded.keys, typed)}, "The dataset", typed=typed_keys)
    except UserError:
        return "it would run code that the dataset names."
    return None


def _why_unavailable(recorded: RecordedEnv, typed: dict[str, Any], build: bool) -> str | None:
    if recorded.missing_wrappers and "wrappers" not in typed:
        return f"it needs env.wrappers for {', '.join(recorded.missing_wrappers)}."
    if recorded.keys.get("library") != "dm_control":
        registered = gymnasium.registry.get(recorded.keys["name"])
        if registered is None:
            return "it is not registered with Gymnasium."
        if recorded.entry_point not in (None, registered.entry_point):
            return f"it was built by {recorded.entry_point}, unlike the env registered by that name."
    # With keys of the user's own, a failure may be their mistake, so it stays an error of the run.
    if build and not typed.keys() & {"kwargs", "wrappers"}:
        keys = UNSET_KEYS | recorded.keys
        try:
            cfg = EnvConfig(
                **keys, seed=0, normalize_observation=False, normalize_reward=False, action_mask=False
            )
            make_envs(cfg, 1, EnvSeeding(0)).close()
        except Exception as error:  # An env may raise anything.
            return f"it cannot be built ({type(error).__name__}: {error})."
    return None
