"""What a few seconds of random play tell about an env."""

import contextlib
import dataclasses
import time
import timeit
from typing import Any

import numpy as np
import torch

from sotarl.common.agent import Agent
from sotarl.common.compile.machine import torch_settings
from sotarl.common.config import Config
from sotarl.common.controllers import make_controller
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.pitfalls import LARGEST_CODE
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Episode
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec

# It plays the usual number of steps, and more until an episode has ended, if there is time.
FEWEST_STEPS, USUAL_STEPS, MOST_STEPS = 6, 3_000, 20_000
# Of a wider observation, this many values are followed.
COLUMNS = 64
# How many envs of a batch it builds: as many as an evaluation does.
BATCH = 10
# What a step costs sotarl itself, for one env or for several.
SHARED_SECONDS = 5e-5


@dataclasses.dataclass(frozen=True)
class Facts:
    spec: Spec
    # The number of envs, if the env decides it, and whether they step as one batch.
    count: int | None
    is_batched: bool
    # Whether it takes env.wrappers, env.frame_skip and env.frame_stack.
    takes_wrappers: bool
    # How many times slower this machine is now than an idle core of today's. The seconds below are of that.
    slowness: float
    build_seconds: float
    # Of one step of the envs that were built.
    step_seconds: float
    # Of one action of the teacher or the baseline.
    rival_seconds: float
    # The step at which episodes are cut, if they were seen or known to be.
    step_limit: int | None
    # Of random play.
    steps: int
    episodes: list[Episode]
    # Whether nearly all steps pay the same.
    pays_rarely: bool
    # The mean size of the rewards that are not 0.
    reward_size: float
    # If every step costs and every episode ends in a penalty: how many steps cost as much as that.
    penalty_steps: float | None
    # The steps in which a typical value of the observation moves by its own spread.
    time_scale: float
    # Whether the last change of the observation says much about the next, which the observation does not.
    hides_motion: bool
    # Whether its "image" holds small codes.
    has_codes: bool


def look_at(cfg: Config, options: EnvOptions, seconds: float, rival: Any, label: str) -> Facts:
    count = (options.given and options.given.count) or 1
    # The winner's run shows those that still hold.
    options = dataclasses.replace(options, notices=Notices(len))
    seeding = EnvSeeding(cfg.seed + 1, evaluation=True)
    with contextlib.closing(make_envs(cfg.env, count, seeding, options)) as first:  # This also imports.
        own_count = first.count if first.count > 1 or (options.given and options.given.count) else None
        is_batched = not first.backend.separate_envs
    start = time.perf_counter()
    envs = make_envs(cfg.env, own_count or (BATCH if is_batched else 1), seeding, options)
    build_seconds = time.perf_counter() - start
    with (
        contextlib.closing(envs),
        PrivateRandomness().active(cfg.seed),
        torch_settings(1, torch.device("cpu")),
    ):
        spec = envs.spec
        observation = envs.reset()
        deadline = time.perf_counter() + seconds
        rows: list[tuple] = []
        episodes: list[Episode] = []
        brightest = 0
        while len(rows) < FEWEST_STEPS or (
            len(rows) < (USUAL_STEPS if episodes else MOST_STEPS) and time.perf_counter() < deadline
        ):
            actions = spec.random_actions(torch.from_numpy(observation)).numpy()
            start = time.perf_counter()
            step = envs.checked_step(observation, actions, len(rows), "after {} steps of random play")
            took = time.perf_counter() - start
            state = spec.observation.state(observation[:1])[0] if spec.observation.state_size else np.zeros(1)
            followed = state[:: 1 + len(state) // COLUMNS].copy()
            rows.append(
                (took, followed, actions[0], step.reward[0, 0], step.terminated[0, 0], step.done[0, 0])
            )
            if spec.observation.image_shape:
                brightest = max(brightest, spec.observation.images(observation[:1]).max())
            episodes += step.episodes
            observation = step.observation
        rival_seconds = 0.0
        # Code that does not fit is refused now, and not after the race. The others may get other frames.
        with contextlib.suppress(*[UserError] if isinstance(rival, Agent) or cfg.env.from_pixels else []):
            controller = make_controller(rival, envs, label, cfg.env.stacked_frames)
            rival_seconds = min(timeit.repeat(lambda: controller.act(observation), number=1, repeat=3))

    times, states, taken, rewards, terminated, done = map(np.array, zip(*rows, strict=True))
    lengths = [episode.length for episode in episodes]
    step_limit = cfg.env.max_episode_steps or envs.step_limit
    if not step_limit and (done & ~terminated).any():
        step_limit = max(lengths)
    slowness = _slowness()
    # The first steps may compile or load. A trained policy may need far fewer resets than random play.
    times, ends = times[len(times) // 2 :] / slowness, done[len(times) // 2 :]
    resets = times[ends].mean() / (step_limit or 4 * max(lengths)) if ends.any() else 0
    step_seconds = float(times[~ends].sum() / max((~ends).sum(), 1) + resets)
    usual_reward = np.median(rewards)
    survives = usual_reward > 0 and terminated.any()
    return Facts(
        spec=spec,
        count=own_count,
        is_batched=is_batched,
        takes_wrappers="wrappers" in envs.backend.env_keys,
        slowness=slowness,
        build_seconds=build_seconds / slowness,
        step_seconds=max(step_seconds - SHARED_SECONDS, step_seconds / 5),
        rival_seconds=rival_seconds / slowness,
        step_limit=step_limit,
        steps=len(rows),
        episodes=episodes,
        pays_rarely=bool((rewards != usual_reward).mean() < 0.01 and not survives),
        reward_size=float(abs(rewards[rewards != 0]).mean()) if rewards.any() else 1.0,
        penalty_steps=_penalty_steps(rewards, terminated, done),
        time_scale=_time_scale(states, done),
        hides_motion=_hides_motion(states, taken, done),
        has_codes=bool(0 < brightest <= LARGEST_CODE),
    )


def _slowness() -> float:
    values = np.ones((8, 64), np.float32)
    return max(timeit.timeit(lambda: np.tanh(values).sum(), number=50_000) / 0.2, 1)


def _penalty_steps(rewards: np.ndarray, terminated: np.ndarray, done: np.ndarray) -> float | None:
    if done.sum() < 3 or done.all() or (done != terminated).any() or rewards.max() > 0:
        return None
    usual, mildest_end = rewards[~done].mean(), rewards[done].max()
    return float(mildest_end / usual) if mildest_end < 2 * usual < 0 else None


def _time_scale(states: np.ndarray, done: np.ndarray) -> float:
    changes = abs(np.diff(states, axis=0))[~done[:-1]]
    moves = changes.any(0)
    return float(np.median(states.std(0)[moves] / changes.mean(0)[moves])) if moves.any() else 1.0


def _hides_motion(states: np.ndarray, actions: np.ndarray, done: np.ndarray) -> bool:
    """Predicts each change from the observation and the action, and then from the last change too."""
    steps = 1 + np.flatnonzero(~done[:-2] & ~done[1:-1])
    if len(steps) < 500:
        return False
    last, change = (_standardized(states[steps + shift] - states[steps + shift - 1]) for shift in (0, 1))
    seen = _standardized(np.hstack([states[steps], actions[steps]]))
    # Random features stand for the env's own equations, which need not be linear.
    random = np.random.default_rng(0)
    angles = seen @ random.normal(size=(seen.shape[1], 128)) / np.sqrt(seen.shape[1]) + random.random(128) * 7
    features = np.hstack([seen, np.cos(angles), np.ones((len(seen), 1))])

    def unexplained(inputs: np.ndarray) -> float:
        return float(np.square(change - inputs @ np.linalg.lstsq(inputs, change)[0]).sum())

    gain = unexplained(features) - unexplained(np.hstack([features, last]))
    return bool(gain > 0.2 * np.square(change).sum())


def _standardized(values: np.ndarray) -> np.ndarray:
    values = values - values.mean(0, dtype=float)
    return values / np.where(values.std(0) > 0, values.std(0), 1)
