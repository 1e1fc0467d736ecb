"""Observations that are drawn from an agent's space, to check it where no env is at hand."""

from typing import Any

import numpy as np

from sotarl.common.agent import Agent
from sotarl.common.spec import ActionMask, ObservationSpec, Part

# A wider bound stands for infinity, as the largest float32 does in some envs.
WIDEST_BOUND = 1e6


def draw_observations(agent: Agent, count: int, random: np.random.Generator) -> np.ndarray:
    """Encoded, and of three kinds in turn: near 0 and positive, typical, and from all over the space."""
    spec = agent.spec.observation
    states = typical_states(agent, count, random)
    states[0::3] = random.random(states[0::3].shape)
    low, high = _bounds(spec)
    states[2::3] = random.uniform(low, high, states[2::3].shape)
    legal = spec.mask and draw_mask(spec.mask, count, random)
    return encode_parts(spec, draw_parts(spec, states, random), legal)


def typical_states(agent: Agent, count: int, random: np.random.Generator) -> np.ndarray:
    """At the scale that the normaliser expects, as it would clip any others."""
    states = random.normal(size=(count, agent.spec.observation.state_size))
    moments = agent.normalizer.states
    if moments is None:
        return states
    # Several agents share one agent's statistics, which fit the last columns.
    centre, gain = (
        np.resize(x.numpy(force=True)[::-1], states.shape[1])[::-1] for x in (moments.centre, moments.gain)
    )
    return centre + states / gain


def draw_parts(spec: ObservationSpec, states: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """A batch of each part. Its numbers are those of `states`, and its pixels and categories are random."""
    ends = np.cumsum([0 if part.is_image else part.encoded_shape[0] for part in spec.parts])
    columns = np.split(states, ends[:-1], 1)
    return [_draw_part(part, values, random) for part, values in zip(spec.parts, columns, strict=True)]


def draw_mask(mask: ActionMask, count: int, random: np.random.Generator) -> np.ndarray:
    legal = random.random((count, mask.size)) < 0.5
    legal[:, mask.starts + random.integers(mask.counts)] = True
    return legal


def encode_parts(spec: ObservationSpec, batches: list[np.ndarray], legal: Any) -> np.ndarray:
    by_index = tuple(part.model_copy(update={"path": (index,)}) for index, part in enumerate(spec.parts))
    mask = spec.mask and ActionMask(counts=spec.mask.counts)  # `legal` is in the agent's order already.
    indexed = spec.model_copy(update={"parts": by_index, "mask": mask})
    return indexed.encode_rows(batches, len(batches[0]), legal)


def _bounds(spec: ObservationSpec) -> np.ndarray:
    """The lowest and the highest value of each column of the state. A missing bound is near the other."""
    columns = [np.zeros((2, 0))]
    for part in spec.parts:
        if not part.is_image:
            low, high = (np.resize(bound or np.inf, part.encoded_shape) for bound in (part.low, part.high))
            has_low, has_high = abs(low) <= WIDEST_BOUND, abs(high) <= WIDEST_BOUND
            low = np.where(has_low, low, np.where(has_high, high - 20, -10))
            columns.append(np.stack([low, np.where(has_high, high, low + 20)]))
    return np.concatenate(columns, 1)


def _draw_part(part: Part, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count = len(values)
    shape = (count, *part.shape)
    if part.is_image:
        return random.integers(256, size=shape, dtype=np.uint8)
    if part.kind == "categories":
        choices = random.integers(part.counts, size=(count, len(part.counts)))
        return (part.starts + choices).reshape(shape)
    if part.multi_binary:
        return random.integers(2, size=shape).astype(np.float32)
    # A user's encoder may look whole numbers up in a table, so they must be in their space.
    if not np.issubdtype(part.dtype or "float32", np.floating):
        values = values.round()
    if part.low:
        values = values.clip(part.low, part.high)
    return values.astype(np.float32).reshape(shape)
