"""A PettingZoo env as one Gymnasium env: a parallel one as a team, and a turn-based one move by move."""

import contextlib
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import create_zero_array

from sotarl.common.config import EnvConfig
from sotarl.common.envs.backends.gymnasium import GymnasiumBackend
from sotarl.common.envs.contract import read_reward
from sotarl.common.envs.info import COST_KEY, as_number, cost_in
from sotarl.common.envs.spaces import AgentActions, read_spaces
from sotarl.common.errors import UserError, counted, did_you_mean, require_extra
from sotarl.common.spec.masks import MASK_KEY, mask_in
from sotarl.common.spec.paths import nest, value_at

CHECKING_WRAPPERS = [
    f"pettingzoo.utils.wrappers.{name}"
    for name in ("order_enforcing", "assert_out_of_bounds", "terminate_illegal")
]


class PettingZooBackend(GymnasiumBackend):
    # The others would change the mean reward, or the joint observation, and not each agent's own.
    env_keys: ClassVar[tuple[str, ...]] = ("frame_stack",)
    key_advice = "name a function that wraps the env, as SuperSuit does"

    @classmethod
    def accepts(cls, env: Any) -> bool:
        if isinstance(env, gymnasium.Env | type) or not hasattr(env, "possible_agents"):
            return False
        if hasattr(env, "agent_iter") != cls.turn_based:
            return False
        if not all(callable(getattr(env, method, None)) for method in ("observation_space", "action_space")):
            raise UserError(
                f"{type(env).__name__} looks like a PettingZoo env, but it lacks observation_space(agent) "
                "and action_space(agent). Inherit from pettingzoo.ParallelEnv or AECEnv, and define them."
            )
        return True

    @classmethod
    def build(cls, cfg: EnvConfig, count: int, seed: int) -> Any:
        if ":" in cfg.name or "/" not in cfg.name or cfg.name in gymnasium.registry:
            return super().build(cfg, count, seed)
        return _registered_game(cfg)

    @classmethod
    def layers_of(cls, env: Any) -> list[Any]:
        inner = getattr(env, "unwrapped", env)
        return [env] if inner is env else [env, inner]

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        return TeamEnv(env, self.cfg.name)


class GameBackend(PettingZooBackend):
    turn_based = True
    # A stack of frames would show each player what the other sees.
    env_keys = ()

    def as_gymnasium(self, env: Any) -> gymnasium.Env:
        # They take a third of a move's time, to check for what a run that obeys the mask never does.
        while type(env).__module__ in CHECKING_WRAPPERS and self.cfg.action_mask is not False:
            env = env.env
        return GameEnv(env, self.cfg.name)

    def step(self, actions: Any, rows: np.ndarray | None = None) -> tuple[Any, Any, Any, Any, Any]:
        observations, *rest = super().step(actions, rows)
        # One batch is far quicker to encode. If the rows make none, encoding each names the misfit.
        with contextlib.suppress(LookupError, TypeError, ValueError):
            paths = [part.path for part in self.spec.observation.parts]
            observations = nest({path: np.array([value_at(x, path) for x in observations]) for path in paths})
        return observations, *rest


def _registered_game(cfg: EnvConfig) -> Any:
    require_extra("pettingzoo", "pettingzoo", cfg.name)
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    if cfg.name not in pettingzoo.aec_registry:
        raise UserError(
            f"env.name={cfg.name} is not a registered env.{did_you_mean(cfg.name, pettingzoo.aec_registry)} "
            "For your own, give the function that makes it, as in env.name=my_games:env."
        )
    try:
        return pettingzoo.make("aec", cfg.name, **cfg.kwargs)
    except FailedToImport as error:
        raise UserError(f"{cfg.name} needs a package that is missing. {error}") from None
    except TypeError as error:
        if not cfg.kwargs:
            raise
        raise UserError(f"env.kwargs does not fit {cfg.name}: {error}.") from None


class AgentsEnv(gymnasium.Env):
    """A PettingZoo env whose `agents` all have the spaces that `shared_spec` describes."""

    def __init__(self, env: Any, agents: list[Any], name: str) -> None:
        self.env = env
        self.metadata = getattr(env, "metadata", self.metadata)
        self.render_mode = getattr(env, "render_mode", None)
        own, *others = (read_spaces(env.observation_space(x), env.action_space(x)) for x in agents)
        for agent, theirs in zip(agents[1:], others, strict=True):
            if own.differences(theirs):
                raise UserError(
                    f"The agents of {name} share weights, so they need the same spaces, but {agents[0]} has\n"
                    f"{own.describe()}\nand {agent} has\n{theirs.describe()}\nPad them to one size, as "
                    "SuperSuit's pad_observations_v0 and pad_action_space_v0 do."
                )
        self.shared_spec = own

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class GameEnv(AgentsEnv):
    """A step is one move, and the observation is that of the player who moves next.

    A player's seat is its place in `possible_agents`. The reward is that of seat 0, and the info has both.
    """

    def __init__(self, env: Any, name: str) -> None:
        self.players = list(env.possible_agents)
        if len(self.players) != 2:
            raise UserError(
                f"{name} is a turn-based (AEC) env with {counted(len(self.players), 'player')}, but "
                "self_play trains games of two. If the agents can act at the same time, give the module's "
                "parallel_env to mappo. Otherwise write a gymnasium.Env that plays one of them."
            )
        super().__init__(env, self.players, name)
        # Each seat's return in the running game, and in the one before.
        self.returns = self.last_returns = np.zeros(2)
        self.observation_space = env.observation_space(self.players[0])
        self.action_space = env.action_space(self.players[0])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        self.env.reset(seed=seed, options=options)
        self.last_returns, self.returns = self.returns, np.zeros(2)
        mover = self.env.agent_selection
        if self.env.terminations[mover] or self.env.truncations[mover]:
            raise UserError("The game is over after reset(), before any move. Make reset() deal again.")
        info = self._turn_to(mover)
        return self.observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        env = self.env
        seat = self.seat
        rewards = np.zeros(2)
        while True:
            env.step(action)
            paid, terminations, truncations = env.rewards, env.terminations, env.truncations
            rewards += [read_reward(paid.get(player, 0)) for player in self.players]
            listed = env.agents
            playing = [player for player in listed if not (terminations[player] or truncations[player])]
            mover = env.agent_selection
            if not playing or mover in playing:
                break
            if mover not in listed or (action is None and len(listed) == 2):
                raise UserError(
                    f"{mover} has left the game, but keeps the turn. Start step() as PettingZoo's games do: "
                    "for a player that has terminated or is truncated, call self._was_dead_step(action)."
                )
            action = None  # One player has left. This takes it out, and the other plays on.
        self.returns += rewards
        truncated = not playing and mover in listed and not all(terminations[player] for player in listed)
        terminated = not playing and not truncated
        # Nothing reads the observation after a termination, so the game need not give one.
        info = _mean_numbers(env.infos) if terminated else self._turn_to(mover)
        info |= {"seat_rewards": rewards, "seats": np.array([seat, self.seat])}
        return self.observation, rewards.item(0), terminated, truncated, info

    def _turn_to(self, mover: Any) -> dict:
        """Returns the mover's info."""
        self.seat = self.players.index(mover)
        self.observation = self.env.observe(mover)
        return dict(self.env.infos.get(mover) or {})


class TeamEnv(AgentsEnv):
    """An episode lasts until the last agent has left, and its reward is the mean over all possible agents.

    An agent that is not there has a blank observation, and its action is dropped.
    """

    def __init__(self, env: Any, name: str) -> None:
        # In the order that specs give to a Dict's keys.
        self.agents = dict(sorted((str(agent), agent) for agent in env.possible_agents))
        if not self.agents:
            raise UserError(f"{name} has no agents. List them all in its possible_agents.")
        observation_spaces = {key: env.observation_space(agent) for key, agent in self.agents.items()}
        action_spaces = {key: env.action_space(agent) for key, agent in self.agents.items()}
        super().__init__(env, list(self.agents.values()), name)
        self.observation_space = spaces.Dict(
            active=spaces.MultiBinary(len(self.agents)), agents=spaces.Dict(observation_spaces)
        )
        self.action_space = AgentActions(action_spaces)
        self.blank = create_zero_array(observation_spaces[min(self.agents)])
        self.mask_size = sum(self.shared_spec.action.counts)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        result = self.env.reset(seed=seed, options=options)
        if not isinstance(result, tuple):
            raise UserError(
                "The PettingZoo env's reset() must return (observations, infos), each a dict by agent."
            )
        observations, infos = result
        if not self.env.agents:
            raise UserError(
                "The PettingZoo env has no agents after reset(). List those that act in its agents."
            )
        return self._joint(observations), self._masks(observations, infos)

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        acting = set(self.env.agents)
        actions = {agent: action[key] for key, agent in self.agents.items() if agent in acting}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        staying = set(self.env.agents)
        agents = self.agents.values()
        reward = np.array([read_reward(rewards.get(agent, 0)) for agent in agents])
        acted = np.array([agent in acting for agent in agents])
        done = np.array([bool(terminations.get(x) or truncations.get(x)) or x not in staying for x in agents])
        cut = np.array([bool(truncations.get(agent) and not terminations.get(agent)) for agent in agents])
        observation = self._joint(observations)
        info = {"agent_reward": reward, "agent_terminated": done & ~cut, "agent_done": done}
        over = bool(done.all())
        if not over and (left := [x for x in staying if terminations.get(x) or truncations.get(x)]):
            raise UserError(
                f"The PettingZoo env says that {left[0]} has terminated or is truncated, but it is still in "
                "env.agents, and so would go on acting and being paid. Remove it from agents in that step."
            )
        info = _mean_numbers(infos) | info | self._masks(observations, infos)
        if costly := [own for own in infos.values() if isinstance(own, Mapping) and COST_KEY in own]:
            info[COST_KEY] = sum(map(cost_in, costly)) / len(agents)  # A mean over all, like the reward.
        truncated = over and bool((cut & acted).any())
        return observation, float(reward.mean()), over and not truncated, truncated, info

    def _joint(self, observations: Mapping) -> dict:
        for agent in self.env.agents:
            if agent not in observations:
                raise UserError(
                    f"The PettingZoo env gave no observation for {agent}, which is in its agents."
                )
        active = set(self.env.agents)
        return {
            "active": np.array([agent in active for agent in self.agents.values()], np.int8),
            "agents": {key: observations.get(agent, self.blank) for key, agent in self.agents.items()},
        }

    def _masks(self, observations: Mapping, infos: Mapping) -> dict:
        """The joint mask, if the agents have masks. Anything is legal for an agent that is not there."""
        masks = {agent: mask_in(observations[agent], infos.get(agent)) for agent in self.env.agents}
        # A mask that only some agents have is none, and a run that obeys masks then refuses the step.
        if not self.mask_size or not masks or any(mask is None for mask in masks.values()):
            return {}
        anything = np.ones(self.mask_size, bool)
        return {MASK_KEY: [masks.get(agent, anything) for agent in self.agents.values()]}


def _mean_numbers(infos: Mapping) -> dict[str, float]:
    """For `logger.info_keys`: each number in the agents' infos, as a mean over those that have it."""
    numbers: dict[str, list[float]] = {}
    for info in infos.values():
        for key, value in info.items() if isinstance(info, Mapping) else ():
            if (number := as_number(value)) is not None:
                numbers.setdefault(key, []).append(number)
    return {key: sum(values) / len(values) for key, values in numbers.items() if key != MASK_KEY}
