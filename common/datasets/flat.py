"""The flat layout, as D4RL has it: one array for each key, with a row a step and episodes end to end."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sotarl.common.datasets.actions import ActionColumns, read_actions
from sotarl.common.datasets.columns import Column, array_column, blocks, check_lengths, check_memory
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.episode_ends import find_episode_ends
from sotarl.common.datasets.files import Arrays
from sotarl.common.datasets.keys import D4RL_KEYS, keys_by_field, nested_key
from sotarl.common.datasets.observations import encoded_blocks, infer_observation
from sotarl.common.datasets.request import Request
from sotarl.common.datasets.row_order import check_flags, check_not_in_turn
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec, ObservationSpec, Spec

# Without `terminals`, one of these must say where the episodes end.
OTHER_END_FIELDS = ("dones", "episode_starts", "episode")
# These stand in for an end field if their values fit. Their names are also used for other things.
INDIRECT_FIELDS = ("episode_ends", "masks")
END_FIELDS = ("terminals", "timeouts", *OTHER_END_FIELDS)


def read_flat(
    arrays: Arrays, request: Request, check_order: Callable[[Dataset], None] = check_not_in_turn
) -> Dataset:
    keys = _choose_keys(arrays, arrays.top_keys(), request.needs_rewards)
    if request.spec:
        observation_spec = request.spec.observation
    else:
        observation_spec = infer_observation(arrays, keys["observations"])
    observations = _observation_columns(arrays, keys["observations"], observation_spec)
    next_observations = []
    if "next_observations" in keys:
        next_observations = _observation_columns(arrays, keys["next_observations"], observation_spec)
    wanted_action = request.spec.action if request.spec else None
    actions = _action_columns(arrays, keys["actions"], wanted_action)
    if "rewards" in keys:
        rewards = _column(arrays, keys["rewards"])
    else:
        rewards = array_column("rewards", np.zeros(len(observations[0]), np.float32))
    end_columns = _end_columns(arrays, keys, len(rewards))

    columns = [rewards, *observations, *actions.values(), *end_columns.values(), *next_observations]
    check_lengths(columns)
    action_width = sum(column.width for column in actions.values())
    check_memory(len(rewards), observation_spec, 2 if next_observations else 1, action_width)
    request.note_unread(arrays.unread({column.key for column in columns}, len(rewards)))

    reward = rewards.scalars()
    encoded = _encode(observation_spec, observations, request.notes)
    observation = encoded[:-1]
    logged_next = _encode(observation_spec, next_observations)[:-1] if next_observations else None
    if logged_next is not None and not request.is_plain_d4rl and _is_a_copy(logged_next, observation):
        request.notes.append(
            f"'{keys['next_observations']}' is a copy of '{keys['observations']}', so the following row is "
            "used in its place. If the env reuses one array, copy each observation as you log it."
        )
        logged_next = None
    if "terminals" in end_columns and "terminals" not in keys:
        request.notes.append(f"Read a 0 in '{keys['masks']}' as a terminal, and any other end as a timeout.")
    action, action_spec = read_actions(actions, wanted_action, request)
    # What is assumed about the ends matters only where there are rewards.
    ends_request = request if "rewards" in keys else replace(request, notes=[])
    ends = find_episode_ends(end_columns, observation, logged_next, ends_request)
    dataset = Dataset(
        spec=Spec(observation=observation_spec, action=action_spec),
        observation=observation,
        action=action,
        next_observation=encoded[1:] if logged_next is None else logged_next,
        reward=reward,
        terminated=ends.terminated,
        done=ends.done,
        has_next=ends.terminated | ~ends.done | (logged_next is not None),
        stops_unmarked=ends.stops_unmarked,
        in_order=ends.in_order,
        has_rewards="rewards" in keys,
    )
    if logged_next is None and request.doubts_order:
        check_flags(ends.flagged, ends.boundaries)
        check_order(dataset)
    return dataset


def _end_columns(arrays: Arrays, keys: dict[str, str], steps: int) -> dict[str, Column]:
    columns = {field: _column(arrays, keys[field]) for field in END_FIELDS if field in keys}
    if "episode_ends" in keys and "episode_starts" not in keys:
        if starts := _episode_ends_as_starts(arrays, keys["episode_ends"], steps):
            columns["episode_starts"] = starts
        elif not columns.keys() - {"timeouts"}:
            raise UserError(
                f"'{keys['episode_ends']}' should hold the row after each episode's last, rising to {steps}. "
                "Save that, or save flags as dones."
            )
    may_have_masks = "masks" in keys and "dones" in keys and "terminals" not in keys
    if may_have_masks and (terminals := _masks_as_terminals(arrays, keys["masks"], columns["dones"])):
        columns["terminals"] = terminals
    return columns


def _episode_ends_as_starts(arrays: Arrays, key: str, steps: int) -> Column | None:
    """Diffusion Policy's Zarr layout has the row after each episode's last. None if they do not fit."""
    ends = _numbers(arrays, key)
    if ends is None or ends[-1] != steps or (ends % 1).any() or (np.diff(ends, prepend=0) < 1).any():
        return None
    starts = np.zeros(steps, bool)
    starts[ends[:-1].astype(np.int64)] = True
    return array_column(key, starts)


def _masks_as_terminals(arrays: Arrays, key: str, dones: Column) -> Column | None:
    """jaxrl's masks are 0 at a terminal and otherwise 1. None if they do not fit."""
    masks = _numbers(arrays, key)
    if masks is None or len(masks) != len(dones):
        return None
    terminals = (masks == 0) & dones.flags()
    return array_column(key, terminals) if (terminals | (masks == 1)).all() else None


def _numbers(arrays: Arrays, key: str) -> np.ndarray | None:
    header = arrays.headers.get(key)
    if header is None or header.dtype.kind not in "biuf" or header.shape[1:] not in [(), (1,)]:
        return None
    return arrays.column(key).scalars(np.float64) if header.shape and header.shape[0] else None


def _is_a_copy(next_observation: np.ndarray, observation: np.ndarray) -> bool:
    """An observation that never changes, as a bandit's, is rightly its own next one."""
    varies = False
    for start, stop in blocks(len(observation), observation[0].nbytes):
        if not np.array_equal(next_observation[start:stop], observation[start:stop]):
            return False
        varies |= bool((observation[start:stop] != observation[0]).any())
    return varies


def used_keys(arrays: Arrays, other_keys: list[str], needs_rewards: bool) -> list[str]:
    """The arrays that will be read, after the checks that need no env. Messages list `other_keys` too."""
    keys = _choose_keys(arrays, arrays.top_keys() + other_keys, needs_rewards)
    columns = []
    for field, key in keys.items():
        for name in [] if field in INDIRECT_FIELDS else arrays.under(key):
            is_text_entry = name != key and arrays.headers[name].dtype.kind in "SU"
            if not is_text_entry:
                columns.append(arrays.column(name))
    check_lengths(columns)
    columns += _end_columns(arrays, keys, len(columns[0])).values()
    return [name for name in arrays.headers if name in {column.key for column in columns}]


def _choose_keys(arrays: Arrays, listed: list[str], needs_rewards: bool) -> dict[str, str]:
    """For each field that the file has, the key to read."""
    found = keys_by_field(arrays.top_keys())
    required = ["observations", "actions", "rewards"] if needs_rewards else ["observations", "actions"]
    if needs_rewards and not any(field in found for field in (*OTHER_END_FIELDS, "episode_ends")):
        required.append("terminals")
    for field in required:
        if field not in found:
            raise UserError(
                f"'{field}' is missing. The file has: {', '.join(listed[:30]) or 'nothing'}. It needs "
                "observations, actions, rewards and one of terminals, dones, episode_starts, episode and "
                "episode_ends. It may have timeouts and next_observations."
            )
    for matches in found.values():
        _check_agreement(arrays, matches)
    keys = {field: matches[0] for field, matches in found.items()}
    if "terminals" in keys:
        # These names are also used for other things, such as a list of each episode's first row.
        for field in OTHER_END_FIELDS:
            if field in keys and not _is_shaped_like(arrays, keys[field], keys["terminals"]):
                del keys[field]
    return keys


def _is_shaped_like(arrays: Arrays, key: str, flags_key: str) -> bool:
    """Whether `key` has one number for each of the flags."""
    steps = len(_column(arrays, flags_key))
    header = arrays.headers.get(key)
    return header is not None and header.shape in [(steps,), (steps, 1)] and header.dtype.kind in "biuf"


def _check_agreement(arrays: Arrays, matches: list[str]) -> None:
    """Of keys that mean the same, D4RL's is read. Without that one, they must hold the same values."""
    chosen = matches[0]
    if chosen in D4RL_KEYS:
        return
    for other in matches[1:]:
        # Beside an observation, a state is usually the simulator's own.
        if "state" in other.lower() and "state" not in chosen.lower():
            continue
        both_arrays = chosen in arrays.headers and other in arrays.headers
        if not both_arrays or not arrays.column(chosen).equals(arrays.column(other)):
            raise UserError(
                f"'{chosen}' and '{other}' mean the same, but their values differ. Remove or rename one."
            )


def _observation_columns(arrays: Arrays, key: str, spec: ObservationSpec) -> list[Column]:
    return [_column(arrays, nested_key(key, part.path)) for part in spec.parts]


def _action_columns(arrays: Arrays, key: str, spec: ActionSpec | None) -> ActionColumns:
    if spec is None:
        paths = arrays.numeric_paths(key)
    elif spec.parts and key not in arrays.headers:
        paths = [part.path for part in spec.parts]
    else:
        paths = [()]
    return {path: _column(arrays, nested_key(key, path)) for path in paths}


def _column(arrays: Arrays, key: str) -> Column:
    if key in arrays.headers:
        return arrays.column(key)
    if arrays.under(key):
        raise UserError(f"'{key}' is a group. Save one array, or name an env whose Dict space it fits.")
    group = key.partition("/")[0]
    raise UserError(
        f"'{key}' is missing, and the env's space has that entry. The file has: "
        f"{', '.join(arrays.under(group)[:30])}. Save one array for each entry, or check env.name."
    )


def _encode(spec: ObservationSpec, columns: list[Column], notes: list[str] | None = None) -> np.ndarray:
    """The last row is there twice, so that a view that starts one row later is as long as the data."""
    encoded = spec.zeros(len(columns[0]) + 1)
    for start, stop, rows in encoded_blocks(spec, columns, notes):
        encoded[start:stop] = rows
    encoded[-1] = encoded[-2]
    return encoded
