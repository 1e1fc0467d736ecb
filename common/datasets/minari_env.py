"""The env that a Minari dataset records, as config keys. Nothing that the dataset names is imported."""

import json
from typing import Any

import gymnasium

from sotarl.common.datasets.minari_reader import malformed
from sotarl.common.errors import UserError

# What `sotarl collect` adds to a dataset's metadata.
METADATA_KEY = "sotarl"
FORMAT_VERSION = 1
ENV_KEYS = (
    *("name", "library", "task", "kwargs", "wrappers", "max_episode_steps"),
    *("from_pixels", "image_size", "frame_skip", "frame_stack"),
)
# Gymnasium's wrappers that change no observation, action or reward.
ONLOOKERS = ("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering")


def recorded_env(metadata: dict[str, Any]) -> dict[str, Any] | None:
    with malformed():
        if METADATA_KEY in metadata:
            env = _from_sotarl(metadata[METADATA_KEY])
        elif text := metadata.get("eval_env_spec") or metadata.get("env_spec"):
            env = _from_gymnasium(json.loads(text))
        else:
            return None
        env["kwargs"].pop("render_mode", None)  # Training would open a window.
    if "${" in json.dumps(env):  # Hydra would resolve it.
        raise _needs_name(env["name"], "has '${' in its settings")
    return env


def _from_sotarl(saved: dict[str, Any]) -> dict[str, Any]:
    if saved["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"it has format version {saved['format_version']}; this sotarl reads {FORMAT_VERSION}. "
            "Upgrade sotarl."
        )
    env = {key: saved["env"][key] for key in ENV_KEYS}
    if env.pop("wrappers"):
        raise _needs_name(env["name"], f"needs env.wrappers={saved['env']['wrappers']}")
    if ":" in env["name"] or env["library"] not in ("gymnasium", "gym", "dm_control"):
        raise _needs_name(env["name"], "would import a module that the dataset names")
    if env["library"] != "dm_control":
        _registered(env["name"])
    return env


def _from_gymnasium(spec: dict[str, Any]) -> dict[str, Any]:
    name = spec["id"]
    if spec["entry_point"] != _registered(name).entry_point:
        raise _needs_name(name, f"was built by {spec['entry_point']}, unlike the env registered by that name")
    wrappers = [
        entry["name"] for entry in spec.get("additional_wrappers", ()) if entry["name"] not in ONLOOKERS
    ]
    if wrappers:
        raise _needs_name(name, f"needs env.wrappers for {', '.join(wrappers)}")
    return {
        "name": name,
        "kwargs": spec.get("kwargs") or {},
        "max_episode_steps": spec.get("max_episode_steps"),
    }


def _registered(name: str) -> gymnasium.envs.registration.EnvSpec:
    if name not in gymnasium.registry:
        raise _needs_name(name, "is not registered with Gymnasium")
    return gymnasium.registry[name]


def _needs_name(name: str, reason: str) -> UserError:
    return UserError(
        f"its env, {name}, {reason}. A dataset never chooses code to run, so give the env yourself: "
        "env.name=ID, or env.name=MODULE:ID with the module that registers it."
    )
