"""`sotarl estimate`: scores saved policies on logged data, with no env."""

import re
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from tqdm import tqdm

from sotarl.common.acting import has_memory
from sotarl.common.agent import Agent
from sotarl.common.compile.machine import choose_device, torch_settings
from sotarl.common.config.validation import validate
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.load import load_dataset
from sotarl.common.datasets.names import locate
from sotarl.common.envs.randomness import PrivateRandomness, seed_everything
from sotarl.common.errors import UserError
from sotarl.common.run.memory import explaining_lack_of_memory
from sotarl.common.storage.files import write_json
from sotarl.deploy.coverage import Coverage
from sotarl.deploy.fitted_q import EstimateConfig, Estimator, discounted_returns, in_blocks
from sotarl.deploy.scoring import overridden, shared_defaults
from sotarl.policy.saved import SavedPolicy

KEYS = re.compile(
    r"seed|repeats|device|threads|env\.max_episode_steps|replay_buffer\.(dataset|device|columns\.\w+)"
    r"|(optim|compile)\.\w+|network\.(hidden_sizes|activation|layer_norm|conv_channels)"
)
# The share of states above which a policy counts as far from the data.
FAR_SHARE = 0.1
FEWEST_EPISODES = 10


class Candidate(NamedTuple):
    path: str
    policy: SavedPolicy
    agent: Agent
    cfg: EstimateConfig


def estimate_policies(
    paths: list[str], overrides: list[str], script: str | None = None, trust: bool = False
) -> Iterator[dict[str, Any]]:
    """The result of each policy, in order. All are opened first, so that a faulty one is refused at once."""
    scorer = None
    for candidate in open_candidates(paths, overrides, script, trust):
        cfg = candidate.cfg
        with (
            torch_settings(cfg.threads, choose_device(cfg.device)),
            PrivateRandomness().active(cfg.seed),
            explaining_lack_of_memory(cfg),
        ):
            if scorer is None or scorer.shared != (cfg, candidate.agent.spec.model_dump()):
                scorer = None  # Frees its data first.
                scorer = Scorer(candidate)
            result = scorer.score(candidate)
        _store(candidate, result)
        yield result


def open_candidates(
    paths: list[str], overrides: list[str], script: str | None = None, trust: bool = False
) -> list[Candidate]:
    for override in overrides:
        if not KEYS.fullmatch(override.partition("=")[0]):
            raise UserError(f"An estimate cannot use '{override}'. `sotarl estimate --help` lists its keys.")
    return [_open(path, overrides, script, trust) for path in paths]


class Scorer:
    """What the policies with the same data and spaces share."""

    def __init__(self, first: Candidate) -> None:
        self.shared = first.cfg, first.agent.spec.model_dump()
        self.dataset = _load(first)
        self.estimator = Estimator(first.cfg, self.dataset)
        self.coverage = Coverage(self.dataset)
        # Actions are in each policy's own terms, so they would give one file many checksums.
        self.checksum = replace(self.dataset, action=np.zeros(1)).fingerprint

    def score(self, candidate: Candidate) -> dict[str, Any]:
        cfg = candidate.cfg
        dataset = self.dataset
        seed_everything(cfg.seed)  # So a policy's result does not depend on which others are scored.
        first_actions = self._actions(candidate, dataset.observation[dataset.whole.starts])
        next_actions = self._actions(candidate, dataset.next_observation)
        far_share = self.coverage.far_share(self._actions(candidate, self.coverage.observations))
        estimates = [self.estimator.fit(first_actions, next_actions) for _ in range(cfg.repeats)]
        if not np.isfinite(estimates).all():
            raise UserError(f"The estimate of {candidate.path} is not finite. Lower optim.lr.")
        horizon = self.estimator.agent.horizon
        return {
            "run": candidate.path,
            "estimated_return": statistics.fmean(estimates),
            "spread": statistics.stdev(estimates) if cfg.repeats > 1 else None,
            "data_return": float(discounted_returns(dataset.whole, cfg.optim.gamma).mean()),
            "far_share": far_share,
            "warning": " ".join(_warnings(cfg, dataset, far_share, horizon)) or None,
            "repeats": estimates,
            "gamma": cfg.optim.gamma,
            "horizon": horizon,
            "dataset": cfg.dataset_name,
            "dataset_checksum": self.checksum,
        }

    @torch.no_grad()
    def _actions(self, candidate: Candidate, observations: np.ndarray) -> np.ndarray:
        """The policy's deterministic actions, in the dataset's terms."""
        agent = candidate.agent
        blocks = []
        for (block,) in in_blocks(observations):
            blocks.append(agent.step(block, torch.zeros(len(block), 1), agent.first_carry(len(block)))[0])
        actions = torch.cat(blocks).numpy()
        if not np.isfinite(actions).all():
            raise UserError(f"{candidate.path} gives actions that are not finite. Leave it out.")
        own = agent.spec.action
        return own.in_terms_of(self.dataset.spec.action, actions) if own.bounded else actions


def _warnings(cfg: EstimateConfig, dataset: Dataset, far_share: float, horizon: int) -> Iterator[str]:
    if dataset.lost_rewards_warning:
        yield dataset.lost_rewards_warning
    if len(dataset.whole.starts) < FEWEST_EPISODES:
        yield f"The data has under {FEWEST_EPISODES} episodes, and the estimate is only of how those start."
    if far_share > FAR_SHARE:
        yield (
            f"The policy acts far from the data in {far_share:.0%} of its states, so the estimate may be far "
            "off, either way."
        )
    # A reward moves back one step each time that the target catches up.
    steps_reached = cfg.optim.gradient_steps * (1 - cfg.optim.target_update_polyak)
    if steps_reached < min(horizon, 3 / (1 - cfg.optim.gamma)):
        yield f"There were too few updates for {horizon:,} steps of rewards. Raise optim.gradient_steps."


def _load(candidate: Candidate) -> Dataset:
    cfg = candidate.cfg
    dataset = load_dataset(
        str(cfg.dataset_name),
        None,
        None,
        cfg.env.max_episode_steps,
        stored_spec=candidate.agent.spec,
        columns=cfg.replay_buffer.columns,
        widens_actions=candidate.agent.trained_without_env,
    )
    if not dataset.in_order:
        raise UserError(
            f"The rows of {cfg.dataset_name} are not in the order of time, so it does not show where "
            "episodes start. Sort them by episode, and then by time."
        )
    return dataset


def _open(path: str, overrides: list[str], script: str | None, trust: bool) -> Candidate:
    policy = SavedPolicy(path, script, trust)
    agent = policy.build_agent()
    obstacles = {
        "has a memory": has_memory(agent),
        "needs action masks": agent.spec.observation.mask is not None,
        "has several agents": bool(agent.spec.action.agents),
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise UserError(f"{path} {obstacle}, so it cannot be scored on logged steps. Use `sotarl eval`.")
    # The defaults, then what the policy's run knew of its data, then the typed keys.
    trained: Any = agent.cfg
    own: dict[str, Any] = {"seed": 0, "env": {"max_episode_steps": _time_limit(trained.env)}}
    if trained.dataset_name:
        own["replay_buffer"] = trained.replay_buffer.model_dump(include={"dataset", "columns"})
    config = overridden(overrides, shared_defaults("base"), shared_defaults("estimate"), own)
    if not (dataset := config["replay_buffer"]["dataset"]):
        raise UserError(f"{path} learnt from no dataset. Name one, as replay_buffer.dataset=PATH.")
    config["replay_buffer"]["dataset"] = locate(dataset)
    return Candidate(path, policy, agent, validate(EstimateConfig, config))


def _time_limit(env: Any) -> int | None:
    """Without building the env, which may not be at hand."""
    registered = gymnasium.registry.get(env.name)
    if env.max_episode_steps or registered is None or (env.frame_skip or 1) > 1:
        return env.max_episode_steps
    return registered.max_episode_steps


def _store(candidate: Candidate, result: dict[str, Any]) -> None:
    """For `sotarl report`, which shows a run's latest policy."""
    folder = candidate.policy.file.parent
    if candidate.policy.file.name != "policy.pt" or not (folder / "summary.json").is_file():
        return
    try:
        write_json(folder / "estimate.json", {"step": candidate.policy.saved["step"]} | result)
    except UserError as error:
        tqdm.write(f"Reports will not show this estimate. {error}")
