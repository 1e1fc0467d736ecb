"""The one way from a file's columns to a checked `Dataset`. Every format ends here."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sotarl.common.datasets.actions import read_actions
from sotarl.common.datasets.columns import Columns, check_lengths, check_memory, entries, take, unread_keys
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.episodes import end_columns, find_episode_ends, known_ends
from sotarl.common.datasets.keys import choose_keys
from sotarl.common.datasets.observations import encode, infer_observation, is_a_copy, split_episodes
from sotarl.common.datasets.request import Request
from sotarl.common.datasets.row_order import check_not_in_turn
from sotarl.common.spec import Spec


def build_dataset(
    columns: Columns,
    request: Request,
    *,
    logged_spec: Spec | None = None,
    lengths: np.ndarray | None = None,
    sources: list[Path] | None = None,
    check_order: Callable[[Dataset], None] = check_not_in_turn,
) -> Dataset:
    """`columns` has the keys of `keys.SPELLINGS`, with a row a step and episodes end to end.

    `logged_spec` holds the spaces that the file records.
    `lengths` are the episodes' steps, for a file that has `terminals`. Nothing is then assumed about the
    ends, and each episode may have one more observation than steps.
    `sources` are the files that were read. With them, images are mapped from the cache.
    `check_order` refuses rows that may not follow each other, where no next observations are logged.
    """
    keys = choose_keys(columns, request.needs_rewards)
    spec = request.spec or logged_spec
    observation_spec = spec.observation if spec else infer_observation(entries(columns, keys["observations"]))
    paths = [part.path for part in observation_spec.parts]
    observations, next_observations = (
        list(entries(columns, keys[field], paths).values()) if field in keys else []
        for field in ("observations", "next_observations")
    )
    # With no env, unbounded actions get the data's range as their bounds.
    action_spec = spec.action if spec and (request.spec or spec.action.bounded) else None
    action_paths = None
    if action_spec and keys["actions"] not in columns:  # A Dict or Tuple action may also be one array.
        action_paths = [part.path for part in action_spec.parts] or [()]
    actions = entries(columns, keys["actions"], action_paths)
    rewards = [take(columns, keys["rewards"])] if "rewards" in keys else []
    steps = len([*rewards, *observations][0]) if lengths is None else int(lengths.sum())
    extra_rows = 0 if lengths is None else len(observations[0]) - steps
    sources = sources if observation_spec.image_shape else None
    marks = end_columns(columns, keys, steps)

    others = [*actions.values(), *marks.values(), *next_observations]
    check_lengths([*rewards, *([] if extra_rows else observations), *others])
    copies = 0 if sources else 2 + extra_rows / steps if extra_rows else 1 + bool(next_observations)
    check_memory(steps, observation_spec, copies, sum(column.width for column in actions.values()))
    request.note_unread(unread_keys(columns, {each.key for each in rewards + observations + others}, steps))

    quiet = replace(request, notes=[])
    reward = rewards[0].scalars() if rewards else np.zeros(steps, np.float32)
    encoded, checksum = encode(observation_spec, observations, request, sources, request.columns.subset)
    observation = encoded[:steps]
    logged_next = None
    if next_observations:
        reading = ("next", request.columns.subset)
        logged_next = encode(observation_spec, next_observations, quiet, sources, reading)[0][:steps]
    if logged_next is not None and not request.is_plain_d4rl and is_a_copy(logged_next, observation):
        request.notes.append(
            f"'{keys['next_observations']}' is a copy of '{keys['observations']}', so the following row is "
            "used in its place. If the env reuses one array, copy each observation as you log it."
        )
        logged_next = None
    if "terminals" in marks and "terminals" not in keys:
        request.notes.append(f"Read a 0 in '{keys['masks']}' as a terminal, and any other end as a timeout.")
    action, action_spec = read_actions(actions, action_spec, request)
    if lengths is None:
        # What is assumed about the ends matters only for rewards and for consecutive rows.
        ends_request = request if rewards or request.needs_order else quiet
        ends = find_episode_ends(marks, observation, logged_next, ends_request)
    else:
        ends = known_ends(marks["terminals"], lengths)
    if lengths is not None and extra_rows:
        observation, logged_next = split_episodes(encoded, lengths)
    dataset = Dataset(
        spec=Spec(observation=observation_spec, action=action_spec),
        observation=observation,
        action=action,
        next_observation=encoded[1:] if logged_next is None else logged_next,
        reward=reward,
        has_next=ends.terminated | ~ends.done | (logged_next is not None),
        has_rewards=bool(rewards),
        checksum=checksum,
        **ends._asdict(),
    )
    if logged_next is None and lengths is None and request.doubts_order:
        check_order(dataset)
    return dataset
