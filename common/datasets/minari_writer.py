"""Writes a Minari dataset beside its final place, and moves it there once it is whole."""

import contextlib
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.storage.datasets_root_dir import get_dataset_path
from tqdm import tqdm

from sotarl.common.config import EnvConfig
from sotarl.common.datasets.minari_env import FORMAT_VERSION, METADATA_KEY
from sotarl.common.datasets.names import is_minari_id, locate
from sotarl.common.envs.make import make_single_env
from sotarl.common.envs.spaces import ARRAY_SPACES
from sotarl.common.errors import UserError
from sotarl.common.spec.paths import SpacePath, path_name

STEPS_PER_WRITE = 1000  # Minari opens its files anew for each write.


def stack(space: Any, values: list[Any]) -> Any:
    """Values of `space`, in Minari's form: that structure, with a row for each value in every array."""
    if isinstance(space, spaces.Text):
        return [str(value) for value in values]
    if isinstance(space, spaces.Dict):
        return {key: stack(part, [value[key] for value in values]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(stack(part, [value[i] for value in values]) for i, part in enumerate(space))
    return np.array(values, space.dtype)


def _recordable(space: Any, path: SpacePath = ()) -> Any:
    """`space` without the Dict entries that Minari cannot store. For such a space itself, None."""
    if isinstance(space, spaces.Dict):
        entries = {key: _recordable(entry, (*path, key)) for key, entry in space.items()}
        kept = [(key, entry) for key, entry in entries.items() if entry is not None]
        return spaces.Dict(kept) if kept else None
    if isinstance(space, spaces.Tuple):
        items = [_recordable(item, (*path, index)) for index, item in enumerate(space)]
        if any(item is None for item in items):
            raise UserError(
                f"Minari cannot store every item of the Tuple {path_name('observation', path)}. "
                "Use env.wrappers to make it a Dict, or to remove those items."
            )
        return spaces.Tuple(items)
    if isinstance(space, (*ARRAY_SPACES, spaces.Text)):
        return space
    tqdm.write(f"{path_name('observation', path)} is not recorded: Minari has no {type(space).__name__}.")
    return None


def destination(name: str) -> Path:
    # Minari cannot write to a relative path, which its root may be.
    folder = get_dataset_path(name).absolute() if is_minari_id(name) else Path(locate(name))
    if folder.suffix in (".hdf5", ".h5", ".npz"):
        raise UserError(f"A Minari dataset is a folder, not a {folder.suffix} file. Drop that from --output.")
    with _writing(folder):
        taken = folder.exists() and (folder.is_file() or any(folder.iterdir()) or folder == Path.cwd())
    if taken:
        raise UserError(f"{folder} exists, and is never overwritten. Choose another --output, or delete it.")
    return folder


@contextlib.contextmanager
def new_dataset(
    name: str, folder: Path, env: gymnasium.Env, cfg: EnvConfig, recipe: dict[str, Any]
) -> Iterator[Callable[[EpisodeBuffer], None]]:
    """Gives a function that adds an episode, whose observations and actions are lists of the env's own."""
    waiting: list[EpisodeBuffer] = []
    observation_space = _recordable(env.observation_space)

    def add(episode: EpisodeBuffer) -> None:
        observations = stack(observation_space, episode.observations)
        actions = stack(env.action_space, episode.actions)
        # Minari cannot print an episode whose infos are None.
        waiting.append(replace(episode, observations=observations, actions=actions, infos={}))
        if sum(len(buffer.rewards) for buffer in waiting) >= STEPS_PER_WRITE:
            with _writing(folder):
                storage.update_episodes(waiting)
            waiting.clear()

    with contextlib.ExitStack() as cleanup:
        with _writing(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder.parent)
            data = Path(cleanup.enter_context(scratch), "dataset/data")
            data.parent.mkdir()
            spec = _env_spec(env, cfg)
            # A policy trained on JPEGs would be tested on other pixels.
            storage = MinariStorage.new(data, observation_space, env.action_space, spec, jpeg_encoding=False)
        yield add
        with _writing(folder):
            storage.update_episodes(waiting)
            dataset_id = name if is_minari_id(name) else _as_id(folder.name)
            storage.update_metadata(_metadata(dataset_id, cfg, recipe))
            data.parent.rename(folder)  # It fails, rather than replace a dataset that appeared meanwhile.


def make_env(**cfg: Any) -> gymnasium.Env:
    """Datasets name this for Minari's `recover_environment`, so it must stay here."""
    return make_single_env(EnvConfig(**cfg))


def _env_spec(env: gymnasium.Env, cfg: EnvConfig) -> EnvSpec:
    """Gymnasium's own where that is enough, so that the env can be recovered without sotarl."""
    spec = env.spec
    if spec and isinstance(spec.entry_point, str) and not spec.additional_wrappers:
        with contextlib.suppress(TypeError):  # Its registered arguments may not be JSON.
            spec.to_json()
            return spec
    return EnvSpec("sotarl/Recorded-v0", f"{__name__}:make_env", kwargs=cfg.model_dump(mode="json"))


def _metadata(dataset_id: str, cfg: EnvConfig, recipe: dict[str, Any]) -> dict[str, Any]:
    return {
        "dataset_id": dataset_id,
        "minari_version": minari.__version__,
        "algorithm_name": "sotarl collect",
        "description": f"Recorded in {cfg.name} with {json.dumps(recipe)}",
        METADATA_KEY: {"format_version": FORMAT_VERSION, "env": cfg.model_dump(mode="json")},
    }


def _as_id(folder_name: str) -> str:
    name = re.sub(r"[^-\w]", "_", folder_name)
    return name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # HDF5 reports a full disk as either.
        raise UserError(
            f"Could not write {folder}: {error}. Free some space, or choose another --output."
        ) from None
