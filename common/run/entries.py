"""Which entries of a Dict observation the actor reads, and which the critic."""

import math

import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config import NetworkConfig
from sotarl.common.errors import UserError, did_you_mean
from sotarl.common.nn.encoder_base import Encoder
from sotarl.common.run.drawn_observations import draw_mask, draw_parts, encode_parts, typical_states
from sotarl.common.run.probe import act_and_record
from sotarl.common.spec import Part, Spec

# Robot simulators give the actor's inputs one of these names, beside `critic`.
ACTOR_GROUPS = ("policy", "actor")


def with_readers(spec: Spec, cfg: NetworkConfig, stored: Spec | None) -> Spec:
    """`spec`, with each part marked. Where a key is null, a run that continues `stored` reads as that did."""
    if stored and stored.observation.has_same_space(spec.observation):
        actor = [part.is_read for part in stored.observation.parts]
        critic = [part.is_read_by_critic for part in stored.observation.parts]
    else:
        actor, critic = _default_readers(spec)
    if cfg.actor_keys:
        actor = _named_by("network.actor_keys", cfg.actor_keys, spec)
    if cfg.critic_keys:
        critic = _named_by("network.critic_keys", cfg.critic_keys, spec)
    parts = tuple(
        part.model_copy(update={"is_read": by_actor, "is_read_by_critic": by_critic})
        if _names(part, spec)
        else part  # It is no entry, as with the flags that say which agents act.
        for part, by_actor, by_critic in zip(spec.observation.parts, actor, critic, strict=True)
    )
    return Spec(**dict(spec) | {"observation": spec.observation.with_parts(parts)})


def _default_readers(spec: Spec) -> tuple[list[bool], list[bool]]:
    parts = spec.observation.parts
    groups = [next(iter(_names(part, spec)), None) for part in parts]
    actor = [group in ACTOR_GROUPS for group in groups]
    critic = [group == "critic" for group in groups]
    if not any(actor) or not any(critic):
        return [True] * len(parts), [True] * len(parts)
    sizes = np.array([0 if part.is_image else math.prod(part.shape) for part in parts])
    if sizes[critic].sum() < sizes[actor].sum():  # It cannot hold what the actor sees, so it only adds to it.
        critic = [a or b for a, b in zip(actor, critic, strict=True)]
    return actor, critic


def _named_by(key: str, names: list[str], spec: Spec) -> list[bool]:
    own_names = [_names(part, spec) for part in spec.observation.parts]
    known = list(dict.fromkeys(name for each in own_names for name in each))
    if not known:
        raise UserError(f"{key} chooses among a Dict's entries, but the observation is one array. Remove it.")
    for name in names:
        if name not in known:
            raise UserError(
                f"{key} has '{name}', which the observation lacks.{did_you_mean(name, known)} Its entries "
                f"are: {', '.join(known)}."
            )
    return [not set(names).isdisjoint(each) for each in own_names]


def _names(part: Part, spec: Spec) -> list[str]:
    """Such as `arm` and `arm.joints`. With several agents, they are within one agent's observation."""
    path = part.path[2:] if spec.action.agents else part.path
    return [".".join(map(str, path[:end])) for end in range(1, len(path) + 1)]


def check_readers(agent: Agent, cfg: NetworkConfig) -> None:
    """Refuses an agent whose networks do not keep to their entries, as can happen in a user's own script."""
    name = type(agent).__name__
    own = agent.spec.one_agent.observation
    encoders = [module for module in agent.modules() if isinstance(module, Encoder)]
    read = {tuple(part.path for part in each.spec.parts if part.is_read) for each in encoders}
    if cfg.critic_keys and tuple(part.path for part in own.parts if part.is_read_by_critic) not in read:
        raise UserError(
            f"{name} has no critic that reads entries of its own. Remove network.critic_keys, or use ppo or "
            "sac. In your own script, build the critic from spec.observation.for_critic."
        )
    hidden = [part.name for part in own.parts if not part.is_read]
    everything = dict.fromkeys(str(key) for part in own.parts for key in part.path[:1])
    named = ",".join(group for group in everything if group in ACTOR_GROUPS)
    if named and len(everything) > 1 and not hidden and not cfg.actor_keys:
        tqdm.write(f"The actor reads {', '.join(everything)}. For less, set network.actor_keys=[{named}].")
    if hidden and _acts_on_hidden_parts(agent):
        raise UserError(
            f"{name} cannot keep {', '.join(hidden)} from its actor. Use ppo or sac, drop that with "
            f"env.wrappers, or let the actor read it: network.actor_keys=[{','.join(everything)}]."
        )


def _acts_on_hidden_parts(agent: Agent) -> bool:
    """Whether an action or a layer's output moves when only those parts do."""
    spec = agent.spec.observation
    random = np.random.default_rng(0)
    first, other = (draw_parts(spec, typical_states(agent, 8, random), random) for _ in range(2))
    changed = [
        kept if part.is_read else new for part, kept, new in zip(spec.parts, first, other, strict=True)
    ]
    legal = spec.mask and draw_mask(spec.mask, 8, random)
    before, after = (
        act_and_record(agent, torch.tensor(encode_parts(spec, parts, legal)).unflatten(0, (2, -1)))[0]
        for parts in (first, changed)
    )
    return not all(torch.allclose(before[name], after[name], equal_nan=True) for name in before)
