"""`sotarl estimate`: scores saved policies on logged data, with no env."""

import json
import re
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from tqdm import tqdm

import sotarl.configs
from sotarl.common.acting import has_memory
from sotarl.common.agent import Agent
from sotarl.common.compile.machine import choose_device, resolve_auto, torch_settings
from sotarl.common.config.validation import validate
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.datasets.load import load_dataset
from sotarl.common.datasets.names import locate
from sotarl.common.envs.randomness import PrivateRandomness, seed_everything
from sotarl.common.errors import UserError
from sotarl.common.run.memory import explaining_lack_of_memory
from sotarl.common.storage.files import write_atomically
from sotarl.common.storage.migrations import FORMAT_VERSION
from sotarl.deploy.coverage import Coverage
from sotarl.deploy.fitted_q import EstimateConfig, Estimator, discounted_returns, in_blocks
from sotarl.policy.saved import SavedPolicy

SHARED_CONFIGS = Path(sotarl.configs.__file__).with_name("shared")
KEYS = re.compile(
    r"seed|repeats|device|threads|env\.max_episode_steps|replay_buffer\.(dataset|device|columns\.\w+)"
    r"|(optim|compile)\.\w+|network\.(hidden_sizes|activation|layer_norm|conv_channels)"
)
# The share of states above which a policy counts as far from the data.
FAR_SHARE = 0.1
FEWEST_EPISODES = 10


class Candidate(NamedTuple):
    path: str
    file: Path
    step: int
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
            if scorer is None or not scorer.serves(candidate):
                scorer = None  # Frees its data first.
                scorer = Scorer(candidate)
            result = scorer.score(candidate)
        _store(candidate, result)
        yield result


def open_candidates(
    paths: list[str], overrides: list[str], script: str | None = None, trust: bool = False
) -> list[Candidate]:
    typed = _typed_keys(overrides)
    return [_open(path, typed, script, trust) for path in paths]


class Scorer:
    """What the policies with the same data and spaces share."""

    def __init__(self, first: Candidate) -> None:
        self.first = first
        self.dataset = _load(first)
        resolved: Any = resolve_auto(first.cfg, None)
        self.estimator = Estimator(first.cfg, resolved, self.dataset)
        self.coverage = Coverage(self.dataset)
        # Actions are in each policy's own terms, so they would give one file many checksums.
        self.checksum = replace(self.dataset, action=np.zeros(1)).fingerprint

    def serves(self, other: Candidate) -> bool:
        return (
            other.cfg == self.first.cfg
            and other.agent.spec.model_dump() == self.first.agent.spec.model_dump()
        )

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
        actions = torch.cat(
            [
                agent.step(block, torch.zeros(len(block), 1), agent.first_carry(len(block)))[0]
                for block in in_blocks(observations)
            ]
        ).numpy()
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


def _typed_keys(overrides: list[str]) -> Any:
    typed = OmegaConf.create()
    for override in overrides:
        key, _, value = override.partition("=")
        if not KEYS.fullmatch(key):
            raise UserError(f"An estimate cannot use '{override}'. `sotarl estimate --help` lists its keys.")
        is_list = key != "replay_buffer.dataset" and value.startswith("[")
        try:
            if key.startswith("replay_buffer.") and value not in ("", "null"):
                # A path or a name stays as it was typed, even "off".
                OmegaConf.update(typed, key, yaml.load(value, yaml.BaseLoader) if is_list else value)
            else:
                typed.merge_with_dotlist([override])
        except (OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(f"Could not read {override}: {error}") from None
    return typed


def _open(path: str, typed: Any, script: str | None, trust: bool) -> Candidate:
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
    config = _settings(agent.cfg, typed)
    if not config["replay_buffer"]["dataset"]:
        raise UserError(
            f"{path} learnt from no dataset. Name one to score it on: replay_buffer.dataset=PATH."
        )
    config["replay_buffer"]["dataset"] = locate(config["replay_buffer"]["dataset"])
    return Candidate(path, policy.file, policy.saved["step"], agent, validate(EstimateConfig, config))


def _settings(trained: Any, typed: Any) -> Any:
    """The defaults, then what the policy's run knew of its data, then the typed keys."""
    own: dict[str, Any] = {"seed": 0, "env": {"max_episode_steps": _time_limit(trained.env)}}
    if trained.dataset_name:
        own["replay_buffer"] = trained.replay_buffer.model_dump(include={"dataset", "columns"})
    files = [OmegaConf.load(SHARED_CONFIGS / name) for name in ("base.yaml", "estimate.yaml")]
    try:
        merged: Any = OmegaConf.to_container(OmegaConf.merge(*files, own, typed))
    except OmegaConfBaseException as error:
        raise UserError(f"Could not use the typed keys: {error}") from None
    return {key: value for key, value in merged.items() if key not in ("defaults", "hydra")}


def _time_limit(env: Any) -> int | None:
    """Without building the env, which may not be at hand."""
    registered = gymnasium.registry.get(env.name)
    if env.max_episode_steps or registered is None or (env.frame_skip or 1) > 1:
        return env.max_episode_steps
    return registered.max_episode_steps


def _store(candidate: Candidate, result: dict[str, Any]) -> None:
    """For `sotarl report`, which shows a run's latest policy."""
    folder = candidate.file.parent
    if candidate.file.name != "policy.pt" or not (folder / "summary.json").is_file():
        return
    content = {"format_version": FORMAT_VERSION, "step": candidate.step} | result
    try:
        write_atomically(folder / "estimate.json", json.dumps(content, indent=2).encode() + b"\n")
    except UserError as error:
        tqdm.write(f"Reports will not show this estimate. {error}")
