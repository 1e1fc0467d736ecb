"""Works out where the episodes end, and which of those ends are terminals."""

from typing import NamedTuple

import numpy as np

from sotarl.common.datasets.columns import Column, Columns, array_column, blocks, take
from sotarl.common.datasets.request import Request
from sotarl.common.datasets.row_order import check_flags
from sotarl.common.errors import UserError, counted

# The two observation keys may have been rounded differently, as by a normalisation.
ROUNDING = 1e-6
# A file that marks its own ends is believed as far as one key in half precision would explain.
COARSE_ROUNDING = 2e-3


class EpisodeEnds(NamedTuple):
    terminated: np.ndarray
    done: np.ndarray  # Terminated or cut short. The last row is always done.
    stops_unmarked: bool = False
    in_order: bool = True


def known_ends(terminals: Column, lengths: np.ndarray) -> EpisodeEnds:
    terminated = terminals.flags()
    done = terminated.copy()
    done[np.cumsum(lengths) - 1] = True
    return EpisodeEnds(terminated, done)


def terminal_column(key: str, ended: np.ndarray, lengths: np.ndarray, request: Request) -> Column:
    """`ended` has a flag for each episode, which a time limit sets too, unless the user named `key`."""
    if not request.columns.terminated and not key.endswith("terminated"):
        if request.max_episode_steps:
            ended = ended & (lengths != request.max_episode_steps)
        elif request.needs_rewards:
            _check_no_time_limit(lengths[ended], key)
    terminals = np.zeros(lengths.sum(), bool)
    terminals[np.cumsum(lengths) - 1] = ended
    return array_column(key, terminals)


def end_columns(columns: Columns, keys: dict[str, str], steps: int) -> dict[str, Column]:
    """The flags and the episode ids of a file of flat arrays, by field."""
    # Some of these names are also used for other things, such as a list of each episode's first row.
    found = {field: columns[key] for field, key in keys.items() if key in columns}
    counts = {field: len(x) for field, x in found.items() if x.holds_numbers and x.shape and x.width == 1}
    marks: dict[str, Column] = {}
    for field in ("terminals", "timeouts", "dones", "episode_starts", "episode"):
        is_certain = field in ("terminals", "timeouts") or "terminals" not in keys
        if field in keys and (is_certain or counts.get(field) == steps):
            marks[field] = take(columns, keys[field])
    # Diffusion Policy's Zarr layout has the row after each episode's last.
    if (key := keys.get("episode_ends")) and "episode_starts" not in marks:
        ends = columns[key].scalars(np.float64) if counts.get("episode_ends") else np.zeros(1)
        if ends[-1] == steps and not (ends % 1).any() and (np.diff(ends, prepend=0) >= 1).all():
            marks["episode_starts"] = array_column(key, np.isin(np.arange(steps), ends.astype(np.int64)))
        elif not marks.keys() - {"timeouts"}:
            raise UserError(
                f"'{key}' should hold the row after each episode's last, rising to {steps}. "
                "Save that, or save flags as dones."
            )
    # jaxrl's masks are 0 at a terminal and otherwise 1.
    if "terminals" not in keys and counts.get("masks") == counts.get("dones") == steps:
        masks = found["masks"].scalars(np.float64)
        terminals = (masks == 0) & marks["dones"].flags()
        if (terminals | (masks == 1)).all():
            marks["terminals"] = array_column(keys["masks"], terminals)
    return marks


def find_episode_ends(
    columns: dict[str, Column], observation: np.ndarray, next_observation: np.ndarray | None, request: Request
) -> EpisodeEnds:
    """`columns` are those of `end_columns`."""
    steps = len(observation)
    terminals, timeouts, dones, starts = (
        columns[field].flags() if field in columns else np.zeros(steps, bool)
        for field in ("terminals", "timeouts", "dones", "episode_starts")
    )
    if "dones" in columns and columns["dones"].key == "episode_terminals" and request.checks_meaning:
        # d3rlpy 1 ends episodes only there, and some of its files flag a terminal a row early too.
        terminals = terminals & dones if (terminals & dones).any() else terminals
    flagged = terminals | timeouts | dones
    # True at each row after which an episode start or another episode id follows.
    boundaries = np.append(starts[1:], False)
    if "episode" in columns:
        boundaries[:-1] |= _id_changes(columns["episode"], flagged)
    done = flagged | boundaries

    # People also fill `timeouts` with zeros, or save `terminated or truncated` as `terminals`.
    only_terminals = np.array_equal(done, terminals if "terminals" in columns else dones & ~timeouts)
    marks_timeouts = bool(boundaries.any()) or not only_terminals
    jumps = np.zeros(steps, bool)
    if next_observation is not None and not (marks_timeouts and request.is_plain_d4rl):
        rounding = COARSE_ROUNDING if marks_timeouts else ROUNDING
        jumps = _jumps(observation, next_observation, rounding) & ~done
    in_order = request.is_plain_d4rl or bool(2 * jumps.sum() <= (~done[:-1]).sum())
    if jumps.any():
        request.notes.append(_note_of_jumps(int(jumps.sum()), marks_timeouts, in_order))
    if not marks_timeouts:
        done |= jumps
        if next_observation is None and not timeouts.any():
            _end_at_limit(done, request.max_episode_steps, request.notes)
    # Where episodes end with no flag, the last one needs none to be whole.
    stops_unmarked = not done[-1] and not (boundaries & ~flagged).any()
    done[-1] = True

    at_limit = _at_limit(done, request.max_episode_steps)
    done |= jumps
    if "terminals" in columns:
        if only_terminals and (suspects := np.count_nonzero(terminals & at_limit)):
            request.notes.append(
                f"Terminals exactly at the env's time limit: {suspects:,}. If they are timeouts, save them "
                "under that key alone: a terminal teaches that no more reward follows."
            )
        elif timeouts.any() and terminals[timeouts].all():
            request.notes.append(
                f"Every timeout is also a terminal. If '{columns['terminals'].key}' holds `terminated or "
                "truncated`, save it as dones: a terminal teaches that no more reward follows."
            )
    else:
        if timeouts.any():
            terminals = (dones | boundaries) & ~timeouts
            assumption = f"each end that '{columns['timeouts'].key}' does not mark is a terminal"
        elif request.max_episode_steps:
            terminals = (dones | boundaries) & ~at_limit
            assumption = (
                f"an episode of the env's {request.max_episode_steps:,} steps timed out, and that any other "
                "ended in a terminal"
            )
        elif "dones" in columns:
            key = columns["dones"].key
            if request.needs_rewards and request.checks_meaning and "timeouts" not in columns:
                _check_no_time_limit(np.diff(np.flatnonzero(done), prepend=-1)[dones[done]], key)
            terminals = dones
            assumption = f"each of '{key}' is a terminal, as env.max_episode_steps is not set"
        else:
            assumption = "every episode was cut short, as env.max_episode_steps is not set"
        request.notes.append(
            f"The file has no 'terminals'. Assumed that {assumption}. That gives "
            f"{counted(int(terminals.sum()), 'terminal')}. Save terminals and timeouts to be exact."
        )
    if next_observation is None and request.doubts_order:
        check_flags(flagged, boundaries)
    return EpisodeEnds(terminals, done, stops_unmarked, in_order)


def _check_no_time_limit(lengths: np.ndarray, key: str) -> None:
    """A time limit shows as more episodes of the greatest length than the lengths just below explain."""
    longest = int(lengths.max(initial=0))
    count = np.count_nonzero(lengths == longest)
    if longest < 2 or count < 2:
        return
    from scipy.special import gammainc  # Importing it changes the warning filters, so other runs skip it.

    window = max(1, longest // 4)
    expected = (np.count_nonzero(lengths >= longest - window) - count + 0.5) / window
    if count == len(lengths) or gammainc(count - 1, expected) < 0.01:  # A Poisson count's tail.
        raise UserError(
            f"'{key}' ends {count:,} of {len(lengths):,} episodes after exactly {longest:,} steps, and none "
            f"later, as a time limit would. If those timed out, set env.max_episode_steps={longest}. If they "
            f"ended by themselves, set replay_buffer.columns.terminated={key} or, in a file of flat arrays, "
            "save it as terminals."
        )


def _id_changes(column: Column, flagged: np.ndarray) -> np.ndarray:
    # Not as float32, which cannot tell large ids apart.
    ids = column.scalars(column.dtype.type)
    changes: np.ndarray = ids[1:] != ids[:-1]
    starts = np.append(0, np.flatnonzero(changes) + 1)
    # An id may be used again, as when logs are joined, if a flag ended its earlier episode.
    unflagged_ends = np.flatnonzero(changes & ~flagged[:-1])
    last_start = dict(zip(ids[starts].tolist(), starts.tolist(), strict=True))
    for row in unflagged_ends.tolist():
        if last_start[ids[row].item()] > row:
            raise UserError(
                f"'{column.key}' leaves an episode after {column.place(row)}, and comes back to it in "
                f"{column.place(last_start[ids[row].item()])}. Sort the rows by episode, and then by time."
            )
    return changes


def _at_limit(done: np.ndarray, limit: int | None) -> np.ndarray:
    """True at the last row of each episode that is exactly `limit` steps long."""
    ends = np.flatnonzero(done)
    at_limit = np.zeros_like(done)
    at_limit[ends] = np.diff(ends, prepend=-1) == limit
    return at_limit


def _jumps(observation: np.ndarray, next_observation: np.ndarray, rounding: float) -> np.ndarray:
    """True at each row whose next observation is not the following row's observation."""
    jumps = np.zeros(len(observation), bool)
    for start, stop in blocks(len(jumps) - 1, observation[0].nbytes):
        logged = next_observation[start:stop]
        following = observation[start + 1 : stop + 1]
        differs = logged != following
        if logged.dtype != np.uint8:
            differs[differs] = ~np.isclose(logged[differs], following[differs], rtol=rounding, atol=1e-7)
        jumps[start:stop] = differs.reshape(stop - start, -1).any(1)
    return jumps


def _note_of_jumps(count: int, marks_timeouts: bool, in_order: bool) -> str:
    rows = f"the {count:,} rows whose next observation is not the following row's observation"
    if not in_order:
        return (
            f"The rows are not in the order of time, so returns mean nothing, and scale no rewards. Ended an "
            f"episode at each of {rows}."
        )
    if marks_timeouts:
        return f"No flag marks {rows}. Assumed a timeout at each."
    return f"The file marks no timeouts. Assumed one at each of {rows}."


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
    too_long = lengths > limit
    for end, length in zip(ends[too_long], lengths[too_long], strict=True):
        start = end - length
        done[start + limit - 1 : end : limit] = True
    notes.append(
        f"{lacks} Assumed that an episode with no terminal times out after the env's {limit:,} steps."
    )
