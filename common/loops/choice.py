"""The loops that an agent can name."""

from typing import Any

import torch

from sotarl.common.agent import Agent
from sotarl.common.batches.lookahead import LookaheadReplay
from sotarl.common.errors import UserError
from sotarl.common.loops.base import Loop
from sotarl.common.loops.device_loops import DeviceOffPolicyLoop, DeviceOnPolicyLoop
from sotarl.common.loops.off_policy import EpisodicLoop, OffPolicyLoop
from sotarl.common.loops.offline import OfflineLoop
from sotarl.common.loops.on_policy import OnPolicyLoop

LOOPS: dict[str, type[Loop]] = {
    "on_policy": OnPolicyLoop,
    "off_policy": OffPolicyLoop,
    "offline": OfflineLoop,
    "episodic": EpisodicLoop,
}


def loop_type(agent_type: type[Agent]) -> type[Loop]:
    chosen = agent_type.loop or agent_type.config_type.loop
    if isinstance(chosen, type) and issubclass(chosen, Loop):
        return chosen
    if chosen not in LOOPS:
        raise UserError(
            f"{agent_type.__name__}.loop is {chosen!r}. Give a Loop class, or one of: {', '.join(LOOPS)}."
        )
    return LOOPS[chosen]


def device_loop_type(agent_type: type[Agent], cfg: Any, device: torch.device) -> type[Loop] | None:
    """The loop that keeps the steps of tensor envs on the device. None if this run needs them on the host."""
    if not cfg.collects or cfg.collector.mode != "inline":
        return None
    if cfg.evaluates_on_training_envs and cfg.env_count == 1:
        return None  # Evaluation waits for the end of an episode, so every step is read.
    chosen = loop_type(agent_type)
    if chosen is OnPolicyLoop:
        return DeviceOnPolicyLoop
    # A user's own loop or replay is promised NumPy arrays.
    has_buffer = getattr(agent_type, "learns_from", None) in ("transitions", "sequences", LookaheadReplay)
    if chosen is not OffPolicyLoop or not has_buffer:
        return None
    return None if cfg.samples_on_host and device.type != "cpu" else DeviceOffPolicyLoop
