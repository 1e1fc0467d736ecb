"""Scores a policy or any other controller on whole episodes, with a random stream of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.acting import AgentController, Controller
from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.envs.make import make_envs
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.steps import Envs, Episode
from sotarl.common.errors import UserError
from sotarl.common.loops.base import with_episode_means
from sotarl.common.run.diagnostics import Diagnostics
from sotarl.common.spec import Spec


@dataclass(frozen=True)
class EvaluationPlan:
    seeding: EnvSeeding
    episodes: int
    # The chance of a random action.
    epsilon: float
    sample: bool
    # env.max_episode_steps. An episode that ends there is whole.
    own_step_limit: int | None

    @classmethod
    def of(cls, cfg: Config) -> Self:
        return cls(
            seeding=EnvSeeding(cfg.seed, evaluation=True, step_limit=cfg.logger.max_test_steps),
            episodes=cfg.logger.num_test_episodes,
            epsilon=cfg.logger.test_epsilon,
            sample=cfg.logger.test_sample,
            own_step_limit=cfg.evaluation_env.max_episode_steps,
        )


def make_evaluation_envs(cfg: Config, options: EnvOptions) -> Envs:
    count = max(1, min(cfg.logger.num_test_episodes, cfg.logger.num_test_envs))
    if options.given is not None:
        count = options.given.count or count
    return make_envs(cfg.evaluation_env, count, EvaluationPlan.of(cfg).seeding, options)


def check_spaces(agent: Agent, cfg: Config, spec: Spec, label: str = "The policy") -> None:
    """Refuses an evaluation env that the agent cannot act in."""
    needed = agent.spec.as_needed_in(spec)
    # An agent that had no env took its action bounds from its data.
    if differences := needed.differences(spec, action_bounds=not agent.trained_without_env):
        raise UserError(
            f"The spaces of {cfg.evaluation_env.name} differ from those {label.lower()} is trained on. "
            f"{' '.join(differences)} Choose an env with the same observations and action bounds."
        )


def evaluate(
    agent: Agent, envs: Envs, plan: EvaluationPlan, where: str = "", stop: Callable[[], object] = bool
) -> dict[str, float] | None:
    """The `eval/` metrics, from the same starts each time. None if `stop` returned true on the way."""
    episodes = play(AgentController(agent, envs, plan.sample), plan, where, stop)
    return None if episodes is None else summarize(episodes)


def summarize(episodes: list[Episode], prefix: str = "eval") -> dict[str, float]:
    rewards = np.array([episode.reward for episode in episodes])
    scores = with_episode_means({"reward_std": float(rewards.std())}, episodes)
    scores["reward"] = float(rewards.mean())
    return {f"{prefix}/{name}": value for name, value in scores.items()}


@torch.no_grad()
def play(
    controller: Controller,
    plan: EvaluationPlan,
    where: str = "",
    stop: Callable[[], object] = bool,
    opponent: Controller | None = None,
    diagnostics: Diagnostics | None = None,
) -> list[Episode] | None:
    """The plan's episodes in the controller's envs. None if `stop` returned true on the way.

    In a turn-based game, the `opponent` plays at random unless it is given.
    """
    envs = controller.envs
    match = None
    if envs.spec.turn_based:
        from sotarl.common.run.match import Match

        controller = match = Match(controller, opponent)
    elif opponent is not None:
        raise UserError("An opponent needs a turn-based game. To compare in this env, give it as a baseline.")
    gpus = [controller.device] if controller.device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        seed = plan.seeding.episode_seed(envs.count, 0)
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        episodes = _play_episodes(controller, plan, where, stop, diagnostics)
    if episodes is None:
        return None
    limit = plan.seeding.step_limit
    reached_limit = max(episode.length for episode in episodes) == limit
    if reached_limit and (plan.own_step_limit or envs.step_limit) != limit:
        tqdm.write(f"Evaluation episodes were cut at logger.max_test_steps={limit}.")
    return match.for_player(episodes) if match else episodes


def _play_episodes(
    controller: Controller,
    plan: EvaluationPlan,
    where: str,
    stop: Callable[[], object],
    diagnostics: Diagnostics | None,
) -> list[Episode] | None:
    envs = controller.envs
    # Each env plays a fixed share. Taking the first episodes to end would favour short ones.
    rows = np.arange(plan.episodes)
    if envs.exists_once and plan.episodes < envs.count:  # A simulator may sort its rows, as by terrain.
        rows = rows * envs.count // plan.episodes
    owed = np.bincount(rows % envs.count, minlength=envs.count)
    episodes: list[Episode] = []
    observation = envs.reset(0, plan.seeding)
    frames = 0
    while len(episodes) < plan.episodes:
        if stop():
            return None
        actions = controller.act(observation)
        if plan.epsilon:
            at_random = (torch.rand(envs.count, 1) < plan.epsilon).numpy()
            random_actions = envs.spec.random_actions(torch.from_numpy(observation))
            actions = np.where(at_random, random_actions.numpy(), actions)
        step = envs.checked_step(observation, actions, frames, f"after {{}} frames in the evaluation{where}")
        controller.observe(step.reward, step.done)
        if diagnostics:
            diagnostics.add(observation, actions, step, owed)
        frames += envs.count
        observation = step.observation
        for episode in step.episodes:
            if owed[episode.env]:
                owed[episode.env] -= 1
                episodes.append(episode)
    return episodes
