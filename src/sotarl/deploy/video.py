"""Records the first episode of an evaluation, for `sotarl video` and `logger.video`."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.envs.base import Envs, EnvStep
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.errors import UserError, counted
from sotarl.common.run.evaluation import evaluate
from sotarl.deploy import predictions
from sotarl.deploy.cameras import Camera, open_camera
from sotarl.deploy.movie import SUFFIXES, Movie, check_output
from sotarl.deploy.scoring import check_spaces


class Filmed(Envs):
    """Gives the movie what the first env shows before each action, and keeps that env's first steps."""

    def __init__(self, camera: Camera, movie: Movie | None) -> None:
        self.camera = camera
        self.movie = movie
        self.spec = camera.envs.spec
        self.count = camera.envs.count
        self.observations: list[np.ndarray] = []
        self.actions: list[np.ndarray] = []

    @property
    def step_limit(self) -> int | None:
        return self.camera.envs.step_limit

    def reset(self, first_episode: int = 0) -> np.ndarray:
        self.current = self.camera.envs.reset(first_episode)
        return self.current

    def step(self, actions: np.ndarray) -> EnvStep:
        if self.movie:
            self.movie.add(self.camera.shoot(self.current[0]))
        if len(self.actions) < predictions.STEPS:
            self.observations.append(self.current[0])
            self.actions.append(actions[0])
        step = self.camera.envs.step(actions)
        self.current = step.observation
        return step

    def close(self) -> None:
        """The camera's owner closes its envs."""


class Recording(NamedTuple):
    scores: dict[str, float]
    comparison: np.ndarray | None


def record(
    agent: Agent, cfg: Config, path: Path | None, stop: Callable[[], object] = bool
) -> Recording | None:
    """None, and no file, if `stop` returned true on the way."""
    cfg = cfg.model_copy(update={"logger": cfg.logger.model_copy(update={"num_test_episodes": 1})})
    with PrivateRandomness().active(cfg.seed), contextlib.ExitStack() as cleanup:
        camera = open_camera(cfg, cleanup)
        check_spaces(agent, cfg, camera.envs.spec)
        movie = Movie(path, camera.fps, cleanup) if path else None
        envs = Filmed(camera, movie)
        if (scores := evaluate(cfg, agent, envs, " for the video", stop)) is None:
            return None
        if movie:
            movie.finish()
        steps = np.array(envs.observations), np.array(envs.actions)
        return Recording(scores, predictions.compare(agent, *steps))


def record_policy(agent: Agent, cfg: Config, video: Path | None, strip: Path | None) -> str:
    """Writes whichever is named, and says what it wrote."""
    if strip:
        blank = agent.spec.observation.zeros(2), agent.spec.action.zeros(2)
        if predictions.compare(agent, *blank) is None:
            raise UserError("--predictions needs a world model of images, such as dreamer's from pixels.")
        if video and video.resolve() == strip.resolve():
            raise UserError(f"--output and --predictions are both {video}. Give each its own file.")
        check_output(strip, (".png", *SUFFIXES))
    if video:
        check_output(video, SUFFIXES)
    recording = record(agent, cfg, video)
    assert recording
    if strip and recording.comparison is not None:
        predictions.save_comparison(strip, recording.comparison)
    length = recording.scores["eval/episode_length"]
    reward = recording.scores["eval/reward"]
    files = " and ".join(str(path) for path in (video, strip) if path)
    return f"Wrote {files}, from an episode of {counted(length, 'step')} with a return of {reward:,.1f}."


class TrainingVideos:
    """Fills a run's `videos/`. Its first failure is its last try."""

    def __init__(self, cfg: Config, folder: Path, options: Any = None) -> None:
        self.cfg = cfg
        self.options = options
        self.folder = folder / "videos"
        self.enabled = cfg.logger.video

    def record(self, agent: Agent, step: int, stop: Callable[[], object]) -> dict[str, Path]:
        """The videos that it wrote, by their names in a logger."""
        videos: dict[str, Path] = {}
        if not self.enabled or stop():
            return videos
        try:
            self.folder.mkdir(exist_ok=True)
            episode, imagined = (self.folder / f"{kind}_{step:09}.mp4" for kind in ("episode", "predictions"))
            if recording := record(agent, self.cfg, episode, stop):
                videos["eval/video"] = episode
            if recording and recording.comparison is not None:
                for path in (imagined, imagined.with_suffix(".png")):
                    predictions.save_comparison(path, recording.comparison)
                videos["eval/predictions"] = imagined
        except Exception as error:
            self.enabled = False
            reason = error if isinstance(error, UserError) else repr(error)
            tqdm.write(f"logger.video failed at step {step}, and training goes on without videos: {reason}")
        return videos
