"""Records the first episode of an evaluation, for `sotarl video` and `logger.video`."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import torch_settings
from sotarl.common.config import Config
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Envs, EnvStep
from sotarl.common.errors import UserError, counted, number
from sotarl.common.run.evaluation import EvaluationPlan, check_spaces, evaluate
from sotarl.deploy import predictions
from sotarl.deploy.cameras import Camera, open_camera
from sotarl.deploy.movie import SUFFIXES, VIDEO_MARK, Movie
from sotarl.deploy.outputs import check_output


class FilmedEnvs(Envs):
    """Gives the movie what the first env shows before each action, and keeps that env's first steps."""

    def __init__(self, camera: Camera, movie: Movie | None) -> None:
        self.camera = camera
        self.movie = movie
        self.spec = camera.envs.spec
        self.count = camera.envs.count
        self.backend = getattr(camera.envs, "backend", None)  # A game's match asks it whose turn it is.
        self.step_limit = camera.envs.step_limit
        self.observations: list[np.ndarray] = []
        self.actions: list[np.ndarray] = []

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        self.observation = self.camera.envs.reset(first_episode, seeding)
        return self.observation

    def step(self, actions: np.ndarray) -> EnvStep:
        if self.movie:
            self.movie.add(self.camera.frame(self.observation[0]))
        if len(self.actions) < predictions.STEPS:
            self.observations.append(self.observation[0])
            self.actions.append(actions[0])
        step = self.camera.envs.step(actions)
        self.observation = step.observation
        self.idle = self.camera.envs.idle
        return step

    def close(self) -> None:
        """Whoever opened the camera closes its envs."""


class Recording(NamedTuple):
    scores: dict[str, float]
    comparison: np.ndarray | None


def record(
    agent: Agent,
    cfg: Config,
    path: Path | None,
    stop: Callable[[], object] = bool,
    options: EnvOptions | None = None,
) -> Recording | None:
    """None, and no file, if `stop` returned true on the way."""
    plan = dataclasses.replace(EvaluationPlan.of(cfg), episodes=1)
    options = dataclasses.replace(options or EnvOptions(), spec=agent.spec)
    with PrivateRandomness().active(cfg.seed), contextlib.ExitStack() as cleanup:
        camera = open_camera(cfg.evaluation_env, plan.seeding, options, cleanup)
        check_spaces(agent, cfg, camera.envs.spec)
        movie = Movie(path, camera.fps, cleanup) if path else None
        envs = FilmedEnvs(camera, movie)
        scores = evaluate(agent, envs, plan, " for the video", stop)
        if scores is None:
            return None
        if movie:
            movie.finish()
        comparison = predictions.compare(agent, np.array(envs.observations), np.array(envs.actions))
        return Recording(scores, comparison)


def record_policy(
    agent: Agent, cfg: Config, options: EnvOptions, video_path: Path | None, predictions_path: Path | None
) -> str:
    """Writes the files that are named, and returns a message that says what it wrote."""
    if predictions_path:
        if predictions.compare(agent, agent.spec.observation.zeros(2), agent.spec.action.zeros(2)) is None:
            raise UserError("--predictions needs a world model of images, such as dreamer's from pixels.")
        if video_path and video_path.resolve() == predictions_path.resolve():
            raise UserError(f"--output and --predictions are both {video_path}. Give each its own file.")
        check_output(predictions_path, (".png", *SUFFIXES), "a recording", VIDEO_MARK)
    if video_path:
        check_output(video_path, SUFFIXES, "a recording", VIDEO_MARK)
    with torch_settings(1, torch.device("cpu")):
        recording = record(agent, cfg, video_path, options=options)
    assert recording
    if predictions_path and recording.comparison is not None:
        predictions.save_comparison(predictions_path, recording.comparison)
    steps = counted(recording.scores["eval/episode_length"], "step")
    episode_return = number(recording.scores["eval/reward"])
    files = " and ".join(str(path) for path in (video_path, predictions_path) if path)
    return f"Wrote {files}, from an episode of {steps} with a return of {episode_return}."


class TrainingVideos:
    """Fills a run's `videos/`. After one failure, no more videos are recorded."""

    def __init__(self, cfg: Config, folder: Path, options: EnvOptions | None = None) -> None:
        self.cfg = cfg
        self.folder = folder / "videos"
        self.options = options or EnvOptions()
        reason = None
        if self.options.given is not None and self.options.given.exists_once:
            reason = "but an env object is never copied. Give a function that makes the env."
        elif cfg.evaluates_on_training_envs:
            reason = "but logger.num_test_envs=0 allows no second env. Run `sotarl video` after training."
        if cfg.logger.video and reason:
            tqdm.write(f"logger.video records nothing in this run. A video needs an env of its own, {reason}")
        self.enabled = cfg.logger.video and not reason

    def record(self, agent: Agent, step: int, stop: Callable[[], object]) -> dict[str, Path]:
        """The videos that it wrote, by their names in a logger."""
        videos: dict[str, Path] = {}
        if not self.enabled or stop():
            return videos
        episode_path = self.folder / f"episode_{step:09}.mp4"
        predictions_path = self.folder / f"predictions_{step:09}.mp4"
        try:
            self.folder.mkdir(exist_ok=True)
            recording = record(agent, self.cfg, episode_path, stop, self.options)
            if recording:
                videos["eval/video"] = episode_path
            if recording and recording.comparison is not None:
                predictions.save_comparison(predictions_path, recording.comparison)
                predictions.save_comparison(predictions_path.with_suffix(".png"), recording.comparison)
                videos["eval/predictions"] = predictions_path
        except Exception as error:
            self.enabled = False
            reason = error if isinstance(error, UserError) else repr(error)
            tqdm.write(f"logger.video failed at step {step}, and training goes on without videos: {reason}")
        return videos
