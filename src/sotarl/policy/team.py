"""The dicts by agent that a policy for several agents takes and gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import create_zero_array

from sotarl.common.errors import UserError
from sotarl.common.spec import Spec
from sotarl.common.spec.masks import join_flags, mask_in


class TeamInput:
    """One step's joint observation and mask. An agent that is not there gets blanks, as in training."""

    def __init__(self, spec: Spec, observations: Any, action_masks: Any) -> None:
        agents = spec.action.agents
        # PettingZoo allows names that are not text.
        self.present = (
            {str(agent): agent for agent in observations} if isinstance(observations, Mapping) else {}
        )
        if not self.present or not self.present.keys() <= set(agents):
            raise UserError(f"This policy takes a dict of observations by agent, from: {', '.join(agents)}.")
        own = spec.one_agent.observation
        blank = create_zero_array(own.space())
        active = [name in self.present for name in agents]
        self.observation = {
            "active": np.broadcast_to(active, spec.observation.parts[0].shape),
            "agents": dict.fromkeys(agents, blank) | {str(key): x for key, x in observations.items()},
        }
        self.action_mask = None
        if own.mask is None:
            return
        if not isinstance(action_masks, Mapping | None):
            raise UserError("This policy has several agents, so action_mask must be a dict by agent.")
        masks = dict.fromkeys(agents, np.ones(own.mask.size, bool))
        for name, agent in self.present.items():
            mask = (action_masks or {}).get(agent)
            if mask is None and (mask := mask_in(observations[agent])) is not None:
                mask = join_flags(mask, 1)[0, -own.mask.size :]  # The last of any stacked frames.
            masks[name] = own.mask.read(None, mask, 1)[0]
            if not masks[name].any():
                raise UserError(
                    f"The action mask of {name} leaves no legal action. Pass only the agents in env.agents."
                )
        self.action_mask = list(masks.values())

    def own_actions(self, joint_action: Mapping[str, Any]) -> dict[Any, Any]:
        return {agent: joint_action[name] for name, agent in self.present.items()}
