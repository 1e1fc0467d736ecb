"""Turns what format 1 stored into format 2, as it is read. No other module knows format 1.

Each function takes a file's content and returns new content. Format 1 gained entries over two releases, and
format 2 always has them all. Reports use this module, so it must not import torch.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sotarl.common.errors import UserError

FORMAT_VERSION = 2
# A user's dataset has no version. These are the `Request` options with which the second release and the first
# read one. A run that they began keeps the reading that gives its data's checksum.
EARLIER_DATASET_READINGS = ({"checks_meaning": False}, {"checks_meaning": False, "is_plain_d4rl": True})

Content = dict[str, Any]


def as_current(content: Any, path: Path, migrate: Callable[[Content], Content] = dict) -> Content:
    """The content of the file at `path`, in today's format. `migrate` is one of the functions below."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by sotarl. Give a file or folder that a sotarl run made.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}; this sotarl reads {FORMAT_VERSION}. Upgrade sotarl."
        )
    return content if version == FORMAT_VERSION else migrate(content) | {"format_version": FORMAT_VERSION}


@contextlib.contextmanager
def reading_json(path: Path, fix: str, migrate: Callable[[Content], Content] = dict) -> Iterator[Content]:
    """The file's content. Take it apart inside the block, so that a missing entry counts as damage too."""
    try:
        yield as_current(json.loads(path.read_bytes()), path, migrate)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. {fix}") from None


def summary(old: Content) -> Content:
    given_env = dict(old.get("given_env") or {})
    return {
        "error": None,
        "algorithm": "",
        "variant": None,
        "script_hash": None,
        "ranks": 1,
        "at_default": [],
        "given_env": {},
        # The checkpoint has the only other part that was stored.
        "identity": {"arguments": given_env["arguments"]} if "arguments" in given_env else {},
        "best_objective": None,
        "evaluations_since_best": 0,
        "elapsed": 0.0,
        "stopped_by": None,
        "cost": None,
        "within_limit": None,
        "verdict": None,
    } | old


def sweep(old: Content) -> Content:
    # The first release's `digest` cannot be computed today. With no `settings`, a job's config.yaml tells.
    added: Content = {"settings": None, "variant": None, "script_hash": None, "code": {}}
    return old | {"jobs": {name: added | job for name, job in old["jobs"].items()}}


def tensor_file(old: Content) -> Content:
    """A policy, or a checkpoint's state.pt."""
    return _checkpoint(old) if "loop" in old else _policy(old) if "weights" in old else old


def _policy(old: Content) -> Content:
    config = old["config"]
    is_first_release = "source_files" not in old
    added: Content = {
        "probe": {},  # None would say that recording one failed.
        "class_hash": None,
        "class_attributes": {},
        "encoder_hash": None,
        "encoder_arguments": None,
        "encoder_in_main": None,
        "env_function": None,
        "unsaved_in_env": [],
        "source_files": ["your script"],
        # It saved only whole modules, and the spread of IQL's actions is a single tensor.
        "unsaved_weights": ["log_std"] if is_first_release else [],
    }
    changed = {
        "config": config | {"network": {"encoder": "auto"} | config["network"]},
        "weights": _with_floors(old["weights"]),
    }
    return added | old | changed


def _checkpoint(old: Content) -> Content:
    added = {"config": None, "evaluation": {}, "ranks": 1, "identity": {"data": {"rows": old.get("dataset")}}}
    loop = {"torch_optimizers": {}, "paused_rollout": []} | old["loop"]
    loop["agent"] = _with_floors(loop["agent"])
    loop["collector"] = loop["collector"] and _collector(loop["collector"])
    return added | old | {"loop": loop}


def _collector(old: Content) -> Content:
    collector = {"between_episodes": False, "totals": {}} | old
    added = {"first_episode": 0, "previous": None, "state_at_start": None, "own_state": None}
    if envs := old.get("envs"):  # Single envs are stored by their number.
        envs = {name: added | env if name.isdigit() else env for name, env in envs.items()}
        collector["envs"] = _batch_of_envs(envs)
    return collector


def _batch_of_envs(state: Content) -> Content:
    """The running episodes of a vector env or of EnvPool had layouts of their own."""
    batch = state.get("vector", {})
    if "resets" in batch:
        return _pool_as_episodes(batch)
    snapshot = batch.get("snapshot", {})
    if "arrays" not in snapshot:
        return state
    # The rows that were idle were a part of the progress, and are now the backend's.
    progress = dict(snapshot["progress"][1])
    backend = {name: snapshot[name] for name in ("arrays", "generator")}
    backend |= {name: progress[name] for name in ("resetting", "waiting")}
    snapshot = {"own_state": snapshot["own_state"], "backend": backend, "progress": snapshot["progress"]}
    return state | {"vector": batch | {"snapshot": snapshot}}


def _pool_as_episodes(pool: Content) -> Content:
    actions = pool["actions"].numpy(force=True)  # [steps, envs, size], up to the last step of all.
    return {
        str(row): {
            "first_episode": pool["first_episode"],
            "episode": pool["first_episode"] + pool["resets"][row],
            "length": length,
            "reward": pool["scores"][row],
            "actions": actions[len(actions) - length :, row].tobytes().hex(),
        }
        for row, length in enumerate(pool["lengths"])
    }


def _with_floors(weights: Content) -> Content:
    """Running statistics had a floor under every column's spread. Networks that learnt with it keep it."""
    floors = {
        key.removesuffix("gain") + "has_floor": gain.new_ones(gain.shape).bool()
        for key, gain in weights.items()
        if key.endswith(".gain") and key.removesuffix("gain") + "centre" in weights
    }
    return weights | floors
