"""The loops that an agent can name."""

from sotarl.common.agent import Agent
from sotarl.common.errors import UserError
from sotarl.common.loops.base import Loop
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
