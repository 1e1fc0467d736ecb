"""Opens a saved policy or another controller, with the env to play in, and scores it there."""

import csv
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import sotarl.configs
from sotarl.common.agent import Agent
from sotarl.common.compile.machine import torch_settings
from sotarl.common.config import Config
from sotarl.common.config.validation import validate
from sotarl.common.config.yaml_files import read_yaml
from sotarl.common.envs.given import GivenEnv
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.steps import Episode
from sotarl.common.errors import UserError
from sotarl.common.run.baselines import compare, in_order_of_starts, play_baseline, play_in_new_envs
from sotarl.common.run.evaluation import summarize
from sotarl.common.storage.files import write_atomically
from sotarl.common.trust import require_trust
from sotarl.deploy.outputs import check_output
from sotarl.policy.controllers import controller_name, is_saved_policy, open_controller
from sotarl.policy.saved import SavedPolicy

LOGGER_KEYS = (
    "num_test_episodes",
    "num_test_envs",
    "max_test_steps",
    "test_epsilon",
    "test_sample",
    "info_keys",
)
PLAYING_KEY = re.compile(rf"seed|env\.(?!normalize_)[\w.]+|logger\.({'|'.join(LOGGER_KEYS)})")
# For a run that was trained with evaluation off.
DEFAULT_EPISODES = 10
NO_ENV = "???"
# Of --episodes-csv. A file that lacks them is not ours to replace.
FIRST_COLUMNS = ("episode", "reward", "episode_length")


class OpenPolicy(NamedTuple):
    # An agent or, from `open_player`, anything else that `make_controller` takes.
    agent: Any
    # Its `env` section is the env to play in.
    cfg: Config
    options: EnvOptions


class PlayingConfig(Config):
    """For a controller that has no run. Only `seed`, `env` and `logger` are used."""

    loop = "none"

    @property
    def total_steps(self) -> int:
        return 0

    @property
    def planned_updates(self) -> float:
        return 0


def score_policy(
    path: str,
    overrides: list[str],
    script: str | None,
    trust: bool,
    baseline: str | None = None,
    episodes_csv: Path | None = None,
    opponent: str | None = None,
) -> dict[str, Any]:
    opened = open_player(path, overrides, script, trust)
    other = None if baseline is None else open_controller(baseline, "--baseline", script, trust)
    rival = None if opponent is None else open_controller(opponent, "--opponent", script, trust)
    scores = score(*opened, baseline=other, episodes_csv=episodes_csv, opponent=rival)
    return {"env": opened.cfg.env.name, "episodes": opened.cfg.logger.num_test_episodes} | scores


def score(
    source: Any,
    cfg: Config,
    options: EnvOptions,
    step_limit: int | None = None,
    baseline: Any = None,
    episodes_csv: Path | None = None,
    opponent: Any = None,
) -> dict[str, float]:
    """`step_limit` applies only if the env has no time limit of its own."""
    if not cfg.logger.num_test_episodes:
        raise UserError("0 episodes give no score. Ask for 1 or more.")
    if episodes_csv:
        check_output(episodes_csv, (".csv",), "a table of episodes", ",".join(FIRST_COLUMNS))
    with torch_settings(1, torch.device("cpu")):
        episodes = play_in_new_envs(source, label_of(source, "policy"), cfg, options, step_limit, opponent)
        scores = summarize(episodes)
        others = []
        if baseline is not None:
            label = label_of(baseline, "baseline")
            others = play_baseline(baseline, label, cfg, options, step_limit, opponent=opponent)
            scores |= summarize(others, "baseline") | compare(episodes, others)
    if episodes_csv:
        _write_episodes(episodes_csv, episodes, others)
    return scores


def label_of(source: Any, role: str) -> str:
    """What messages call a controller."""
    return f"The {role}" if isinstance(source, Agent) else f"The {role} {controller_name(source)}"


def _write_episodes(path: Path, episodes: list[Episode], baseline: list[Episode]) -> None:
    rows = [{"episode": index} | _columns(x) for index, x in enumerate(in_order_of_starts(episodes))]
    for row, other in zip(rows, in_order_of_starts(baseline), strict=False):
        row |= {f"baseline_{name}": value for name, value in _columns(other).items()}
        row["difference"] = row["reward"] - other.reward
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(path, text.getvalue().encode())


def _columns(episode: Episode) -> dict[str, float]:
    return {"reward": episode.reward, "episode_length": episode.length} | episode.info


def open_player(name: str, overrides: list[str], script: str | None, trust: bool) -> OpenPolicy:
    """Any controller, as the command line names it."""
    if is_saved_policy(name):
        return open_policy(name, overrides, script, trust)
    _typed_keys(overrides, ())
    source = open_controller(name, "The policy")
    cfg = with_overrides(config_without_run(), overrides)
    if cfg.env.name == NO_ENV:
        raise UserError(f"{name} has no env of its own. Name one to play in, as env.name=NAME.")
    return OpenPolicy(source, cfg, EnvOptions(info_keys=tuple(cfg.logger.info_keys)))


def shared_defaults(name: str) -> dict[str, Any]:
    values = read_yaml(Path(sotarl.configs.__file__).with_name("shared") / f"{name}.yaml")
    return {key: value for key, value in values.items() if key not in ("defaults", "hydra")}


def config_without_run() -> Config:
    """The scripts' defaults. Its `env.name` is `NO_ENV`."""
    return PlayingConfig.model_validate(shared_defaults("base") | {"seed": 0})


def _typed_keys(overrides: list[str], acting_keys: tuple[str, ...]) -> list[str]:
    typed = [override.partition("=")[0] for override in overrides]
    for key, override in zip(typed, overrides, strict=True):
        if key == override or not (PLAYING_KEY.fullmatch(key) or key in acting_keys):
            keys = [*(f"logger.{name}" for name in LOGGER_KEYS), *acting_keys]
            raise UserError(
                f"A saved policy cannot use '{override}'. It takes key=value for seed, the env's keys, "
                f"{', '.join(keys)}."
            )
    return typed


def open_policy(path: str, overrides: list[str], script: str | None, trust: bool) -> OpenPolicy:
    file = SavedPolicy(path, script, trust)
    agent = file.build_agent()
    typed = _typed_keys(overrides, agent.acting_keys)
    cfg = with_overrides(for_playing(agent.cfg, other_env="env.name" in typed), overrides)
    if cfg.env.name is None:
        raise UserError("This policy was trained without an env. Name one to play in, as env.name=NAME.")
    require_trust({"env": cfg.env.model_dump()}, "This policy", typed=typed, trusted=trust)
    given = None
    if cfg.env.library == "python" and file.saved["env_function"]:
        given = GivenEnv(file.env_function())
    agent.cfg = cfg
    return OpenPolicy(
        agent, cfg, EnvOptions(given=given, info_keys=tuple(cfg.logger.info_keys), spec=agent.spec)
    )


def for_playing(cfg: Config, other_env: bool) -> Config:
    """`cfg` with its evaluation env as `env`. With `other_env`, the caller will name another."""
    config = cfg.model_dump()
    config["env"] = cfg.evaluation_env.model_dump()
    if other_env and config["env"]["library"] == "python":
        config["env"]["library"] = "gymnasium"
    config["logger"]["test_env"] = {}
    config["logger"]["num_test_episodes"] = cfg.logger.num_test_episodes or DEFAULT_EPISODES
    config["logger"]["num_test_envs"] = cfg.logger.num_test_envs or 1
    return validate(type(cfg), config)


def with_overrides(saved: Any, overrides: list[str]) -> Any:
    return validate(type(saved), overridden(overrides, saved.model_dump(mode="json")))


def overridden(overrides: list[str], *layers: dict[str, Any]) -> Any:
    """The layers, of which a later one wins, and then the typed keys."""
    typed = OmegaConf.create()
    try:
        for override in overrides:
            key, _, value = override.partition("=")
            if key.startswith("replay_buffer.") and value not in ("", "null"):
                # A path or a name stays as it was typed, even "off".
                is_list = key != "replay_buffer.dataset" and value.startswith("[")
                OmegaConf.update(typed, key, yaml.load(value, yaml.BaseLoader) if is_list else value)
            else:
                typed.merge_with_dotlist([f"seed={value}" if key == "env.seed" else override])
        return OmegaConf.to_container(OmegaConf.merge(*layers, typed))
    except (OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(f"Could not read {' '.join(overrides)}: {error}") from None
