"""A start at step 0: with new networks, or with those of the checkpoint or policy in `pretrained=`."""

from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.errors import UserError, counted
from sotarl.common.nn.optim import torch_optimizers
from sotarl.common.run.assembly import Start
from sotarl.common.run.identity import Identity, changed_spaces
from sotarl.common.run.policy_file import acting_weights, read_policy, weights_digest
from sotarl.common.run.trainer import Trainer
from sotarl.common.spec import Spec
from sotarl.common.storage.checkpoints import Checkpoints


class NewStart(Start):
    def __init__(self, now: Identity) -> None:
        self.cfg = now.cfg
        self.state = _read(Path(self.cfg.pretrained)) if self.cfg.pretrained else {}
        self.spec = Spec(**self.state["spec"]) if self.state else None
        self.parts = {"pretrained": weights_digest(_weights(self.state))} if self.state else {}
        self.identity = now.with_parts(self.parts)

    def check_opened(self, spec: Spec, dataset: Dataset | None) -> None:
        if self.spec and (words := changed_spaces(self.spec, spec, self.cfg)):
            raise UserError(
                f"pretrained={self.cfg.pretrained} does not fit: {words}. Use the env as it was, or leave "
                "out pretrained."
            )

    def load_into(self, trainer: Trainer) -> None:
        if self.cfg.pretrained:
            _load(trainer.loop.agent, self.state, Path(self.cfg.pretrained))


def _read(folder: Path) -> dict[str, Any]:
    if folder.is_file():
        return read_policy(folder)
    checkpoints = Checkpoints(folder)
    latest = checkpoints.latest()
    if latest is None:
        raise UserError(f"pretrained={folder} has no checkpoint. Give a run that has saved one.")
    return checkpoints.load(latest)


def _weights(state: dict[str, Any]) -> dict[str, torch.Tensor]:
    return state["weights"] if "weights" in state else state["loop"]["agent"]


def _load(agent: Agent, state: dict[str, Any], folder: Path) -> None:
    """Takes a checkpoint's networks, targets, optimisers and statistics, or a policy's acting networks."""
    is_policy = "weights" in state
    own = acting_weights(agent) if is_policy else agent.state_dict()
    saved = dict(_weights(state))
    of_episodes = ("normalizer.running_return", "multiplier.running_length")
    for key in of_episodes:
        saved.pop(key, None)  # It has a row for each of that run's envs.
    if is_policy:
        saved = {key: own[key] for key in state["unsaved_weights"] if key in own} | saved
    optional = (*of_episodes, *(f"{name}." for name in agent.optional_modules))
    weights = {key: value for key, value in saved.items() if key in own or not key.startswith(optional)}
    weights = {key: value for key, value in own.items() if key.startswith(optional)} | weights
    misfits = sorted(own.keys() ^ weights.keys())
    misfits = misfits or [key for key in own if own[key].shape != weights[key].shape]
    if misfits:
        raise UserError(
            f"The networks in {folder} do not fit this run's, starting with {misfits[0]}. Give a run of the "
            "same algorithm, and leave out the network and env.normalize keys, which then come from that run."
        )
    if is_policy:
        targets = {f"target_{key}": value for key, value in weights.items()}
        agent.load_state_dict(weights | targets, strict=False)
        tqdm.write(f"Starting from the policy in {folder}. Networks that only train start anew.")
        return
    agent.load_state_dict(weights)
    _load_torch_optimizers(agent, state["loop"]["torch_optimizers"])
    tqdm.write(f"Starting from {folder}, after its {counted(state['loop']['updates'], 'update')}.")


def _load_torch_optimizers(agent: Agent, saved: dict[str, Any]) -> None:
    """Their moments only. Rates and schedulers belong to this run."""
    for name, optimizer in torch_optimizers(agent).items():
        if not isinstance(optimizer, torch.optim.Optimizer):
            continue
        own = optimizer.state_dict()
        if name in saved and _parameter_numbers(saved[name]) == _parameter_numbers(own):
            optimizer.load_state_dict(own | {"state": saved[name]["state"]})
        else:
            tqdm.write(f"The pretrained run has no state that fits {name}, so that optimiser starts anew.")


def _parameter_numbers(state: dict[str, Any]) -> list[list[int]]:
    return [group["params"] for group in state.get("param_groups", [])]
