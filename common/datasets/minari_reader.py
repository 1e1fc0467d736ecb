"""Minari's layout: for each episode, T actions and T + 1 observations."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from minari.serialization import deserialize_space

from sotarl.common.config.limits import check_spaces
from sotarl.common.datasets.actions import read_actions
from sotarl.common.datasets.columns import Column, check_memory
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.files import reading
from sotarl.common.datasets.joined import JoinedEpisodes
from sotarl.common.datasets.keys import nested_key
from sotarl.common.datasets.minari_columns import image_column, open_episodes
from sotarl.common.datasets.observations import encoded_blocks
from sotarl.common.datasets.request import Request
from sotarl.common.envs.spaces import read_spaces
from sotarl.common.errors import UserError
from sotarl.common.spec import ActionSpec, ObservationSpec, Part, Spec
from sotarl.common.spec.paths import path_name


@contextlib.contextmanager
def malformed() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise UserError(f"its metadata.json is not as Minari writes it ({error!r}). Copy it again.") from None


def read_metadata(folder: Path) -> dict[str, Any]:
    with reading(), malformed():
        return dict(json.loads((folder / "metadata.json").read_bytes()))


def read_minari(folder: Path, request: Request) -> Dataset:
    metadata = read_metadata(folder)
    with malformed():
        data_format = metadata["data_format"]
        count = int(metadata["total_episodes"])
        if data_format not in ("hdf5", "arrow", "parquet"):
            raise ValueError(f"data_format is {data_format}")
        logged = _logged_spec(metadata)
        references = _reference_returns(metadata)
    if request.has_env and request.spec and logged:
        _check_same_spaces(logged, request.spec)
    spec = request.spec or logged
    # Without the spaces, Minari's Arrow reader would build the env that the dataset names.
    if spec is None or (logged is None and data_format != "hdf5"):
        raise UserError("it does not record its spaces. Set env.name, with the data in Minari's hdf5 format.")
    if request.spec is None and request.discrete == (spec.action.kind == "continuous"):
        raise UserError(f"its actions are {spec.action.kind}. Use a script for that kind of action.")
    check_spaces(spec)

    with open_episodes(folder, data_format, count) as (episodes, keys):
        check_memory(len(episodes.rewards), spec.observation, 2, spec.action.size)
        reward = episodes.rewards.scalars()
        terminated = episodes.column("terminations").flags()
        # With no env, unbounded actions get the data's range as their bounds.
        wanted_action = spec.action if request.spec or spec.action.bounded else None
        paths = [part.path for part in spec.action.parts] or [()]
        actions = {path: episodes.column(nested_key("actions", path)) for path in paths}
        action, action_spec = read_actions(actions, wanted_action, request)
        observations = [_observation_column(episodes, part) for part in spec.observation.parts]
        observation, next_observation = _split_observations(
            observations, episodes.lengths, spec.observation, request.notes
        )
    # An episode's length says where it was cut short, so `truncations` holds nothing more.
    read_keys = {"rewards", "terminations", "truncations"}
    read_keys.update(column.key for column in [*observations, *actions.values()])
    request.note_unread([key for key in sorted(keys) if key not in read_keys])
    done = terminated.copy()
    done[episodes.last_rows] = True
    return Dataset(
        spec=Spec(observation=spec.observation, action=action_spec),
        observation=observation,
        action=action,
        next_observation=next_observation,
        reward=reward,
        terminated=terminated,
        done=done,
        has_next=np.ones_like(done),
        reference_returns=references,
    )


def _logged_spec(metadata: dict[str, Any]) -> Spec | None:
    if "observation_space" not in metadata or "action_space" not in metadata:
        return None
    observation_space = deserialize_space(metadata["observation_space"])
    action_space = deserialize_space(metadata["action_space"])
    return read_spaces(observation_space, action_space)


def _reference_returns(metadata: dict[str, Any]) -> tuple[float, float] | None:
    low = metadata.get("ref_min_score")
    high = metadata.get("ref_max_score")
    if low is None or high is None or not 0 < abs(float(high) - float(low)) < np.inf:
        return None
    return float(low), float(high)


def _check_same_spaces(logged: Spec, env: Spec) -> None:
    _check_same("observations", _observation_text(logged.observation), _observation_text(env.observation))
    _check_same("actions", _action_text(logged.action), _action_text(env.action))


def _check_same(key: str, logged: str, env: str) -> None:
    if logged != env:
        raise UserError(
            f"its '{key}' are {logged}, but the env's are {env}. Set the env keys to the env that the "
            "data was logged in."
        )


def _observation_text(spec: ObservationSpec) -> str:
    texts = []
    for part in spec.parts:
        text = f"{path_name('', part.path)} of shape {part.shape}".lstrip()
        if part.counts:
            text += f" with {part.counts} choices"
        texts.append(text)
    return ", ".join(texts)


def _action_text(spec: ActionSpec) -> str:
    """Bounds have six digits, so that float32 and float64 ones compare as equal."""
    low = ", ".join(f"{bound:g}" for bound in spec.low)
    high = ", ".join(f"{bound:g}" for bound in spec.high)
    text = f"{spec.kind} from [{low}] to [{high}]"
    if spec.parts:
        text += " in " + ", ".join(f"{part.name} {part.shape}" for part in spec.parts)
    return text


def _observation_column(episodes: JoinedEpisodes, part: Part) -> Column:
    key = nested_key("observations", part.path)
    return image_column(episodes, key) if part.is_image else episodes.column(key, extra_rows=1)


def _split_observations(
    columns: list[Column], lengths: np.ndarray, spec: ObservationSpec, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Every row but an episode's last is an observation. Every row but its first is a next observation."""
    is_observation = np.ones(len(columns[0]), bool)
    is_observation[np.cumsum(lengths + 1) - 1] = False
    is_next_observation = np.roll(is_observation, 1)
    observation = spec.zeros(int(lengths.sum()))
    next_observation = spec.zeros(int(lengths.sum()))
    observations_filled = 0
    next_observations_filled = 0
    for start, stop, rows in encoded_blocks(spec, columns, notes):
        kept = rows[is_observation[start:stop]]
        observation[observations_filled : observations_filled + len(kept)] = kept
        observations_filled += len(kept)
        kept = rows[is_next_observation[start:stop]]
        next_observation[next_observations_filled : next_observations_filled + len(kept)] = kept
        next_observations_filled += len(kept)
    return observation, next_observation
