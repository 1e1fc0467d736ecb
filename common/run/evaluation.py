"""Scores a policy on whole episodes, with envs and a random stream of their own."""

from collections.abc import Callable

import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.envs.base import Envs, EnvSeeding, Episode, check_finite
from sotarl.common.envs.make import make_envs


def make_evaluation_envs(cfg: Config) -> Envs:
    seeding = EnvSeeding(cfg.seed, evaluation=True, step_limit=cfg.logger.max_test_steps)
    return make_envs(cfg.env, min(cfg.logger.num_test_episodes, cfg.logger.num_test_envs), seeding)


@torch.no_grad()
def evaluate(
    cfg: Config, agent: Agent, envs: Envs, where: str = "", stop: Callable[[], object] = bool
) -> dict[str, float] | None:
    """The `eval/` metrics, from the same starts each time. None if `stop` returned true on the way."""
    # Each env plays a fixed share. Taking the first episodes to end would favour short ones.
    owed = np.bincount(np.arange(cfg.logger.num_test_episodes) % envs.count, minlength=envs.count)
    episodes: list[Episode] = []
    device = agent.device
    # A policy that was trained without an env has its dataset's bounds.
    other_bounds = agent.spec.action.model_dump() != envs.spec.action.model_dump()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(EnvSeeding(cfg.seed, evaluation=True).episode_seed(envs.count, 0))
        observation = envs.reset()
        carry = agent.first_carry(envs.count)
        reward = torch.zeros(envs.count, 1, device=device)
        while owed.any():
            if stop():
                return None
            actions, carry = agent.step(torch.from_numpy(observation).to(device), reward, carry)
            actions = actions.cpu()
            if other_bounds:
                actions = torch.from_numpy(agent.spec.action.in_terms_of(envs.spec.action, actions.numpy()))
            if cfg.logger.test_epsilon:
                at_random = torch.rand(envs.count, 1) < cfg.logger.test_epsilon
                actions = torch.where(at_random, envs.spec.action.random(envs.count), actions)
            step = envs.step(actions.numpy())
            observation = step.observation
            check_finite(envs.spec, observation, step.reward, f"in the evaluation{where}")
            if agent.carry_size:
                goes_on = torch.from_numpy(~step.done).to(device)
                carry = carry * goes_on
                reward = torch.from_numpy(step.reward).to(device) * goes_on
            for episode in step.episodes:
                if owed[episode.env]:
                    owed[episode.env] -= 1
                    episodes.append(episode)
    _, rewards, lengths = np.array(episodes).T
    limit = cfg.logger.max_test_steps
    own_limit = cfg.env.max_episode_steps or envs.step_limit
    if lengths.max() >= limit and own_limit != limit:
        tqdm.write(f"Evaluation episodes were cut at logger.max_test_steps={limit}.")
    return {
        "eval/reward": float(rewards.mean()),
        "eval/reward_std": float(rewards.std()),
        "eval/episode_length": float(lengths.mean()),
    }
