"""Minari's layout: for each episode, T actions and T + 1 observations."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from minari.serialization import deserialize_space

from sotarl.common.datasets.actions import read_actions
from sotarl.common.datasets.columns import check_memory
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.files import reading
from sotarl.common.datasets.minari_columns import Episodes, open_episodes
from sotarl.common.datasets.observations import encoded_blocks, part_key
from sotarl.common.envs.spaces import read_action_space, read_observation_space
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec, ObservationSpec, Spec


@contextlib.contextmanager
def malformed() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"its metadata.json is not as Minari writes it ({error!r}). Copy it again.") from None


def read_metadata(folder: Path) -> dict[str, Any]:
    with reading(), malformed():
        return dict(json.loads((folder / "metadata.json").read_bytes()))


def read_minari(folder: Path, spec: Spec | None, discrete: bool, notes: list[str]) -> Dataset:
    metadata = read_metadata(folder)
    with malformed():
        data_format = metadata["data_format"]
        count = int(metadata["total_episodes"])
        if data_format not in ("hdf5", "arrow", "parquet"):
            raise ValueError(f"data_format is {data_format}")
        logged = _logged_spec(metadata)
        references = _reference_returns(metadata)
    if spec and logged:
        _check_spaces(logged, spec)
    known = spec or logged
    # Without the spaces, Minari's Arrow reader would build the env that the dataset names.
    if known is None or (logged is None and data_format != "hdf5"):
        raise UserError("it does not record its spaces. Set env.name, with the data in Minari's hdf5 format.")
    if spec is None and discrete == (known.action.kind == "continuous"):
        raise UserError(f"its actions are {known.action.kind}. Use a script for that kind of action.")

    with open_episodes(folder, data_format, count) as episodes:
        check_memory(len(episodes.rewards), known.observation, 2, known.action.size)
        reward = episodes.rewards.scalars()
        terminated = episodes.column("terminations").flags()
        bounds = known.action if spec or known.action.bounded else None
        action, action_spec = read_actions(episodes.column("actions"), bounds, discrete, notes)
        observation, next_observation = _observations(episodes, known.observation)
    done = np.zeros(len(reward), bool)
    done[np.cumsum(episodes.lengths) - 1] = True
    return Dataset(
        spec or Spec(observation=known.observation, action=action_spec),
        *(observation, action, next_observation, reward, terminated, done | terminated, np.ones_like(done)),
        reference_returns=references,
    )


def _logged_spec(metadata: dict[str, Any]) -> Spec | None:
    if "observation_space" not in metadata or "action_space" not in metadata:
        return None
    observation, action = (deserialize_space(metadata[key]) for key in ("observation_space", "action_space"))
    return Spec(observation=read_observation_space(observation), action=read_action_space(action))


def _reference_returns(metadata: dict[str, Any]) -> tuple[float, float] | None:
    low = metadata.get("ref_min_score")
    high = metadata.get("ref_max_score")
    if low is None or high is None or not 0 < abs(float(high) - float(low)) < np.inf:
        return None
    return float(low), float(high)


def _check_spaces(logged: Spec, env: Spec) -> None:
    for key, ours, theirs in (
        ("observations", _observation_text(logged.observation), _observation_text(env.observation)),
        ("actions", _action_text(logged.action), _action_text(env.action)),
    ):
        if ours != theirs:
            raise UserError(
                f"its '{key}' are {ours}, but the env's are {theirs}. Set the env keys to the env that the "
                "data was logged in."
            )


def _observation_text(spec: ObservationSpec) -> str:
    return ", ".join(
        f"{''.join(f'[{step!r}] ' for step in part.path)}of shape {part.shape}"
        + (f" with {part.counts} choices" if part.counts else "")
        for part in spec.parts
    )


def _action_text(spec: ActionSpec) -> str:
    low, high = (", ".join(f"{bound:g}" for bound in side) for side in (spec.low, spec.high))
    return f"{spec.kind} from [{low}] to [{high}]"


def _observations(episodes: Episodes, spec: ObservationSpec) -> tuple[np.ndarray, np.ndarray]:
    columns = [episodes.column(part_key("observations", part), 1, part.is_image) for part in spec.parts]
    steps = len(episodes.rewards)
    # Every row but an episode's last is an observation, and every row but its first is a next observation.
    acted_on = np.ones(len(columns[0]), bool)
    acted_on[np.cumsum(episodes.lengths + 1) - 1] = False
    masks = (acted_on, np.roll(acted_on, 1))
    arrays = (spec.zeros(steps), spec.zeros(steps))
    filled = [0, 0]
    for start, stop, rows in encoded_blocks(spec, columns):
        for side, (mask, array) in enumerate(zip(masks, arrays, strict=True)):
            kept = rows[mask[start:stop]]
            array[filled[side] : filled[side] + len(kept)] = kept
            filled[side] += len(kept)
    return arrays
