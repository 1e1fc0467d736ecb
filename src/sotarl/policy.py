"""Saved policies: one file with the weights, normaliser, spaces and config."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec
from sotarl.common.storage.files import load_tensors, save_tensors
from sotarl.scripts import Script


class Policy:
    """Takes one raw observation and gives a deterministic action that is ready for `env.step`."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.reset()

    def reset(self) -> None:
        """Call this at the start of each episode."""
        self._carry = self._agent.first_carry(1)

    @torch.no_grad()
    def __call__(self, observation: Any, reward: float = 0.0) -> Any:
        """`reward` is that of the last step, for the algorithms that condition on it."""
        agent = self._agent
        encoded = torch.from_numpy(agent.spec.observation.encode(observation)).unsqueeze(0)
        action, self._carry = agent.step(encoded, torch.tensor([[float(reward)]]), self._carry)
        return agent.spec.action.decode(action[0].numpy())


def save_policy(path: Path, script: Script, cfg: Config, agent: Agent, step: int) -> None:
    weights = {key: value.cpu() for key, value in _acting_parts(agent).state_dict().items()}
    content = {"algorithm": script.name, "variant": script.variant, "step": step, "weights": weights}
    save_tensors(path, content | {"config": cfg.model_dump(mode="json"), "spec": agent.spec.model_dump()})


def load_policy(
    path: str | os.PathLike, script: str | os.PathLike | None = None, *, target_return: float | None = None
) -> Policy:
    """Loads a policy file, or a run folder's latest policy, onto the CPU.

    A policy trained by your own copy of an algorithm needs that `script`, which is then imported.
    `target_return` asks a decision transformer for another return than it was saved with.
    """
    agent, cfg = load_agent(path, script)
    if target_return is not None:
        if "loss.target_return" not in agent.acting_keys:
            raise UserError(f"{type(agent).__name__} takes no target_return. Leave it out.")
        config = cfg.model_dump()
        config["loss"]["target_return"] = target_return
        agent.cfg = validate(type(cfg), config)
    return Policy(agent)


def load_agent(path: str | os.PathLike, script: str | os.PathLike | None = None) -> tuple[Agent, Config]:
    file = Path(path, "policy.pt") if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise UserError(f"{file} does not exist. Give a run folder, or its policy.pt or best_policy.pt.")
    saved = load_tensors(file, "Use the run's other policy file, or resume the run to write it again.")
    if "weights" not in saved:
        raise UserError(f"{file} is not a policy. Give a run folder, or its policy.pt or best_policy.pt.")
    agent_type = _script_of(saved, file, script).load()
    cfg = validate(agent_type.config_type, saved["config"])
    with torch.random.fork_rng(devices=[]):  # Building networks must not move the caller's random stream.
        agent = agent_type(cfg, Spec(**saved["spec"])).eval()
    try:
        _acting_parts(agent).load_state_dict(saved["weights"])
    except RuntimeError:
        raise UserError(
            f"The weights in {file} do not fit {agent_type.__name__}'s networks. Use the script as it was "
            "when it trained them."
        ) from None
    return agent, cfg


def _script_of(saved: dict[str, Any], file: Path, script: str | os.PathLike | None) -> Script:
    if saved["variant"] is None:
        return Script(saved["algorithm"])
    file_name, _, class_name = saved["variant"].rpartition(":")
    if script is None:
        raise UserError(
            f"{file} was trained by {file_name}, which is not one of sotarl's scripts. Name that file: "
            f"load_policy(..., script=PATH), or sotarl eval --script PATH."
        )
    return Script(saved["algorithm"], Path(script).resolve(), class_name)


def _acting_parts(agent: Agent) -> nn.Module:
    return nn.ModuleDict({name: getattr(agent, name) for name in ("normalizer", *agent.policy_modules)})
