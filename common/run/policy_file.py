"""A saved policy: one file with the weights that act, the normaliser, the spaces and the config."""

import hashlib
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.errors import UserError
from sotarl.common.run.algorithm import Algorithm
from sotarl.common.run.probe import record_probe
from sotarl.common.storage.files import load_tensors, save_tensors


def save_policy(path: Path, algorithm: Algorithm, cfg: Config, agent: Agent, step: int) -> None:
    content = {
        "algorithm": algorithm.name,
        "variant": algorithm.variant,
        "class_hash": algorithm.class_hash,
        "encoder_hash": algorithm.encoder_hash,
        "encoder_arguments": None,
        "encoder_in_main": None,
        **algorithm.for_loading,
        "env_function": algorithm.env_function,
        "source_files": list(algorithm.sources),
        "step": step,
        "weights": {key: value.cpu() for key, value in acting_weights(agent).items()},
        "unsaved_weights": [],
        "config": cfg.model_dump(mode="json"),
        "spec": agent.spec.model_dump(),
        "probe": record_probe(agent),
    }
    save_tensors(path, content)


def read_policy(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise UserError(f"{file} does not exist. Give a run folder, or its policy.pt or best_policy.pt.")
    if zipfile.is_zipfile(file) and zipfile.Path(file, "policy.pth").exists():
        raise UserError(
            f"{file} is a model of Stable-Baselines3, which only that library can load. To use it here, "
            "record its episodes as a dataset, and train bc or an offline script on that. Or train anew."
        )
    saved = load_tensors(file, "Use the run's other policy file, or resume the run to write it again.")
    if "weights" not in saved:
        raise UserError(f"{file} is not a policy. Give a run folder, or its policy.pt or best_policy.pt.")
    return saved


def acting_weights(agent: Agent) -> dict[str, Tensor]:
    names = ("normalizer", *agent.policy_modules)
    prefixes = tuple(f"{name}." for name in names)
    return {key: value for key, value in agent.state_dict().items() if f"{key}.".startswith(prefixes)}


def weights_digest(weights: dict[str, Tensor]) -> dict[str, str]:
    """As a part of a run's fingerprint."""
    digest = hashlib.sha256()
    for tensor in weights.values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return {"weights": digest.hexdigest()[:16]}


@torch.no_grad()
def load_acting_weights(agent: Agent, saved: dict[str, Any], file: Path) -> bool:
    """Whether the policy can sample. Only sampling reads the weights that a file may lack."""
    weights = saved["weights"]
    own = acting_weights(agent)
    missing = own.keys() - weights.keys()
    fits = all(key in own and own[key].shape == value.shape for key, value in weights.items())
    if not fits or not missing <= set(saved["unsaved_weights"]):
        raise UserError(
            f"The weights in {file} do not fit {type(agent).__name__}'s networks. Use the script as it was "
            "when it trained them."
        )
    agent.load_state_dict(weights, strict=False)
    return not missing
