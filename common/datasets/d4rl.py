"""D4RL's layout: one flat array for each key, with episodes end to end."""

import re
from pathlib import Path

import numpy as np

from sotarl.common.datasets.actions import read_actions
from sotarl.common.datasets.columns import Column, blocks, check_memory
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.files import Arrays, open_arrays
from sotarl.common.datasets.observations import encoded_blocks, infer_observation, part_key
from sotarl.common.errors import UserError
from sotarl.common.spec import ObservationSpec, Spec

# From Farama-Foundation/D4RL. They hold for its own files only, which are known by their names.
REFERENCE_RETURNS = {
    "hopper": (-20.27, 3234.3),
    "halfcheetah": (-280.18, 12135.0),
    "walker2d": (1.63, 4592.3),
}
D4RL_FILE = re.compile(
    rf"({'|'.join(REFERENCE_RETURNS)})[-_](random|medium|expert|medium[-_](replay|expert)|full[-_]replay)-v[012]"
)


def read_d4rl(
    path: Path, spec: Spec | None, discrete: bool, max_episode_steps: int | None, notes: list[str]
) -> Dataset:
    with open_arrays(path) as arrays:
        seen = spec.observation if spec else infer_observation(_require(arrays, "observations"))
        observations = [_require(arrays, part_key("observations", part)) for part in seen.parts]
        actions, rewards, terminals = (_require(arrays, key) for key in ("actions", "rewards", "terminals"))
        timeouts = arrays.find("timeouts")
        logs_next = "next_observations" in arrays.keys
        following = [_require(arrays, part_key("next_observations", p)) for p in seen.parts if logs_next]
        _check_lengths([rewards, *observations, actions, terminals, *following, *filter(None, [timeouts])])
        check_memory(len(rewards), seen, 1 + logs_next, actions.width)

        reward = rewards.scalars()
        terminated = terminals.flags()
        timed_out = timeouts.flags() if timeouts else np.zeros_like(terminated)
        buffer = _encode(seen, observations)
        observation = buffer[:-1]
        next_observation = _encode(seen, following)[:-1] if logs_next else buffer[1:]
        action, action_spec = read_actions(actions, spec.action if spec else None, discrete, notes)

    done = terminated | timed_out
    # People also fill `timeouts` with zeros, or save `terminated or truncated` as `terminals`.
    only_terminals = np.array_equal(done, terminated)
    if logs_next and only_terminals:
        _end_at_jumps(done, observation, next_observation, notes)
    elif not timed_out.any():
        _end_at_limit(done, max_episode_steps, notes)
    stops_unmarked = not done[-1]
    done[-1] = True
    has_next = terminated | ~done | logs_next
    known = D4RL_FILE.fullmatch(path.stem)
    dataset = Dataset(
        spec or Spec(observation=seen, action=action_spec),
        *(observation, action, next_observation, reward, terminated, done, has_next),
        reference_returns=REFERENCE_RETURNS[known[1]] if known else None,
        stops_unmarked=stops_unmarked,
    )
    at_limit = np.count_nonzero(terminated[done] & (dataset.lengths == max_episode_steps))
    if at_limit and only_terminals:
        notes.append(
            f"Terminals exactly at the env's time limit: {at_limit:,}. If they are timeouts, save them under "
            "that key alone: a terminal teaches that no more reward follows."
        )
    return dataset


def _require(arrays: Arrays, key: str) -> Column:
    column = arrays.find(key)
    if column is None:
        raise UserError(
            f"'{key}' is missing. The file has: {', '.join(arrays.keys[:12]) or 'nothing'}. It needs "
            "observations, actions, rewards and terminals, and may have timeouts and next_observations."
        )
    return column


def _check_lengths(columns: list[Column]) -> None:
    lengths = [len(column) for column in columns]
    usual = max(columns, key=lambda column: lengths.count(len(column)))
    for column in columns:
        if len(column) != len(usual):
            raise UserError(
                f"'{column.key}' has {len(column)} rows, but '{usual.key}' has {len(usual)}. "
                "Save one row for each step under every key."
            )


def _encode(spec: ObservationSpec, columns: list[Column]) -> np.ndarray:
    """With the last row twice, so that a view one row on is as long as the data."""
    buffer = spec.zeros(len(columns[0]) + 1)
    for start, stop, rows in encoded_blocks(spec, columns):
        buffer[start:stop] = rows
    buffer[-1] = buffer[-2]
    return buffer


def _end_at_jumps(done: np.ndarray, observation: np.ndarray, following: np.ndarray, notes: list[str]) -> None:
    before = np.count_nonzero(done)
    for start, stop in blocks(len(done) - 1, observation[0].nbytes):
        left = following[start:stop]
        right = observation[start + 1 : stop + 1]
        # The two keys may have been rounded differently, as by a normalisation.
        differs = left != right if left.dtype == np.uint8 else ~np.isclose(left, right, 1e-6, 1e-7)
        done[start:stop] |= differs.reshape(stop - start, -1).any(1)
    if found := np.count_nonzero(done) - before:
        notes.append(
            f"The file marks no timeouts. Assumed one at each of the {found:,} rows whose next observation "
            "is not the following row's observation."
        )


def _end_at_limit(done: np.ndarray, limit: int | None, notes: list[str]) -> None:
    lacks = "The file marks no timeouts and has no next_observations."
    if limit is None:
        notes.append(
            f"{lacks} Assumed that only terminals end an episode. If a time limit ended some, their last "
            "step leads into the next episode: add timeouts, or set env.max_episode_steps."
        )
        return
    ends = np.append(np.flatnonzero(done[:-1]) + 1, len(done))
    lengths = np.diff(ends, prepend=0)
    for end, length in zip(ends[lengths > limit], lengths[lengths > limit], strict=True):
        done[end - length + limit - 1 : end : limit] = True
    notes.append(
        f"{lacks} Assumed that an episode with no terminal times out after the env's {limit:,} steps."
    )
