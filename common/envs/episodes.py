"""The one layer around every backend: seeds, time limits, scores, info, masks and checks."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sotarl.common.config import EnvConfig
from sotarl.common.config.limits import check_spaces
from sotarl.common.envs import info as infos
from sotarl.common.envs import pitfalls
from sotarl.common.envs.base import Backend
from sotarl.common.envs.encoding import Encoder
from sotarl.common.envs.goal_rewards import GoalFunction
from sotarl.common.envs.info import COST_KEY
from sotarl.common.envs.masks import no_mask
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.randomness import EnvRandomness, PrivateRandomness
from sotarl.common.envs.resume import ActionLog, Snapshots
from sotarl.common.envs.saved_state import SavedState
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.envs.spaces import own_order, read_spaces
from sotarl.common.envs.steps import Envs, EnvStep, Episode, all_finite
from sotarl.common.errors import UserError
from sotarl.common.spec import Spec
from sotarl.common.spec.masks import MASK_KEY
from sotarl.common.spec.paths import value_at

# How often `check_resets` must see the fault. Two rows of a small, noisy env may agree by chance.
RESET_TRIALS = 16
# How long it waits for an env to end an episode, and how long if the algorithm depends on what it then sees.
TRIAL_STEPS = 256
STRICT_TRIAL_STEPS = 10_000
NEVER = 2**62  # A time limit that no episode reaches.


class Episodes(Envs):
    """`indices` number the envs among all of the run's, for their seeds. `closing` frees the backend."""

    def __init__(
        self, backend: Backend, cfg: EnvConfig, indices: range, seeding: EnvSeeding, options: EnvOptions
    ) -> None:
        self.backend = backend
        self.indices = indices
        self.seeding = seeding
        self.options = options
        self.closing = contextlib.ExitStack()
        self.count = backend.count
        self.rows = range(self.count)
        self.step_limit = backend.step_limit
        self.may_skip = backend.may_idle
        self.exists_once = backend.exists_once
        self.randomness = EnvRandomness() if backend.draws_globally else None
        has_one_state = not (backend.copies or backend.traceable)
        self.saved_state = SavedState(backend.layers if has_one_state else [], options.notices)
        self.history: Any = ActionLog(self) if backend.replays else Snapshots(self)
        # Each row's running episode: its number, and its return, length and cost so far.
        self.first_episode = 0
        self.numbers = [0] * self.count
        self.returns: Any = np.zeros(self.count)
        self.lengths: Any = np.zeros(self.count, int)
        self.costs: Any = np.zeros(self.count)
        # Whether any step has given a cost, and whether one was not a number.
        self.has_cost = self.has_bad_cost = False
        # The arguments and the result of a reset that was made to look for a mask.
        self.early_reset: tuple[tuple, tuple] | None = None
        self.overlooked_mask = False
        self.limit = NEVER
        # A stored run goes on as it began.
        pitfalls.inspect_statistics(backend, options.notices, may_refuse=options.spec is None)
        backend.info_keys = (*infos.SUCCESS_KEYS, COST_KEY, MASK_KEY, *options.info_keys, *options.extras)
        self.spec = self._read_spaces(cfg)
        self.extras = options.extras | self.spec.extras
        # The shape in which the agent wants each step's cost, if it does.
        wants_cost = COST_KEY in self.extras and math.prod(self.extras[COST_KEY]) == 1
        self.cost_shape = self.extras.pop(COST_KEY) if wants_cost else None
        self.encode: Any = Encoder(self.spec, backend)
        self.decode: Any = self.spec.action.decode
        self.dark_images = pitfalls.DarkImages(cfg, self.spec, options.notices)
        # Whether it is one env, of whose steps the agent sees only the observation, the reward and the flags.
        sees_more = options.extras or self.extras or type(backend).for_learning is not Backend.for_learning
        self.is_plain = len(backend.copies) == 1 and not sees_more and not self.dark_images.watching
        self.no_rows = np.zeros((1, 1), bool)

    def _read_spaces(self, cfg: EnvConfig) -> Spec:
        backend = self.backend
        spec = read_spaces(backend.observation_space, backend.action_space)
        check_spaces(spec)
        masked = cfg.action_mask
        if masked is None and spec.action.kind != "continuous":
            stored = self.options.spec
            masked = stored.observation.mask is not None if stored else self._offers_mask(spec)
            if masked and not stored:
                pitfalls.check_mask_is_for_these_actions(backend)
        if masked and (cfg.frame_skip or 1) > 1:
            raise UserError(
                "env.frame_skip could repeat an action that the env's action mask no longer allows. Remove "
                "it, or set env.action_mask=false."
            )
        if masked:
            spec = spec.masked(own_order(backend.action_space))
            if backend.device is not None and not spec.observation.mask.parts:  # type: ignore[union-attr]
                raise no_mask(spec)
        if backend.frame_stack:
            spec = spec.stacked(backend.frame_stack)
        return spec.read_as(self.options.spec).model_copy(update={"turn_based": backend.turn_based})

    def _offers_mask(self, spec: Spec) -> bool:
        if any(part.path[:1] == (MASK_KEY,) for part in spec.observation.parts):
            return True
        if self.backend.device is not None:
            return False
        if self.backend.offers("action_masks"):
            return True
        # Only a reset shows the info. The run's first reset then uses this one's result.
        self.early_reset = (0, self.seeding), self._start(self._all_rows(), seeded=True)
        found = MASK_KEY in infos.row_info(self.early_reset[1][1], 0, [MASK_KEY])
        self.overlooked_mask = not found
        return found

    def reset(self, first_episode: int = 0, seeding: EnvSeeding | None = None) -> np.ndarray:
        observations, info = self._reset_all(first_episode, seeding)
        self.observation = self.encode(observations, info, self.rows)
        pitfalls.inspect_seeding(self.backend, self.options.notices)
        self.dark_images.inspect(self.observation)
        return self.observation

    def _reset_all(self, first_episode: int, seeding: EnvSeeding | None) -> tuple[Any, Any]:
        self.seeding = seeding or self.seeding
        self.limit = min(self.backend.max_episode_steps or NEVER, self.seeding.step_limit or NEVER)
        self.backend.is_training = not self.seeding.evaluation
        self.first_episode = first_episode
        self.numbers = [first_episode] * self.count
        self.returns[...] = 0
        self.lengths[...] = 0
        self.costs[...] = 0
        self.history.clear()
        early, self.early_reset = self.early_reset, None
        if early is not None and early[0] == (first_episode, self.seeding):
            return early[1]
        return self._start(self._all_rows(), seeded=True)

    def _all_rows(self) -> Any:
        return np.ones(self.count, bool)

    def _start(self, rows: Any, seeded: bool) -> tuple[Any, Any]:
        """Has the backend start the episodes in `numbers`."""
        seeds = None
        if seeded:
            chosen = self.rows if self.backend.device is not None else rows.nonzero()[0].tolist()
            seeds = [self.seeding.episode_seed(self.indices[row], self.numbers[row]) for row in chosen]
            if self.backend.replays:
                self.history.note_start(chosen)
        result = self.call(self.backend.reset, rows, seeds, seed=seeds and seeds[0])
        self.idle = self.backend.idle
        if not self.seeding.evaluation or seeded:
            for text in self.backend.notices:
                self.options.notices.show(text)
        return result

    def call(self, method: Callable, *arguments: Any, seed: Any = None, swap_all: bool = False) -> Any:
        """Calls the backend, with its own states of the global generators if it may use those.

        A `seed`, or `swap_all`, swaps them all, and not only those that it is known to use.
        """
        try:
            if self.randomness is None:
                return method(*arguments)
            if seed is None and not swap_all:
                return self.randomness.step(lambda _: method(*arguments), [0])[0]
            return self.randomness.run(lambda _: method(*arguments), {0: seed}, swap_all=True)[0]
        except SystemExit as stop:
            if stop.code:
                raise
            raise UserError(  # It would end the run as if that had finished.
                "The env called sys.exit(). To end an episode, return terminated or truncated from step()."
            ) from stop

    def count_step(self, reward: Any, terminated: Any, truncated: Any) -> tuple[Any, Any, Any]:
        """The returns and lengths after a step, and the rows that it ends. For arrays or tensors."""
        lengths = self.lengths + 1
        ended = terminated | truncated
        if self.limit != NEVER:
            ended = ended | (lengths >= self.limit)
        return self.returns + reward, lengths, ended

    def step(self, actions: np.ndarray) -> EnvStep:
        backend = self.backend
        self.history.record(actions)
        self.skipped = skipped = self.idle
        observations, reward, terminated, truncated, info = self.call(backend.step, self.decode(actions))
        is_plain = self.is_plain and type(info) is tuple and self.limit == NEVER
        if is_plain and not (terminated[0] or truncated[0] or (info[0] and COST_KEY in info[0])):
            # Most steps of one env. NumPy's calls would take as long as a quick env's own step.
            self.returns[0] += reward[0]
            self.lengths[0] += 1
            self.observation = encoded = self.encode(observations, info, self.rows)
            reward = np.array([reward], np.float32)
            return EnvStep(encoded, reward, self.no_rows, self.no_rows, encoded, [], {})
        reward, terminated, truncated = infos.read_values((reward, terminated, truncated), self.count)
        self.idle = backend.idle
        if skipped is not None:
            reward[skipped] = terminated[skipped] = truncated[skipped] = 0
            self.lengths[skipped] = -1
        self.returns, self.lengths, ended = self.count_step(reward, terminated, truncated)
        done = ended if skipped is None else ended | skipped
        next_observation = self.encode(observations, info, self.rows, (terminated, done))
        extras = self._read_extras(info) if self.extras else {}
        cost = self.count_costs(info)
        if self.cost_shape is not None:
            cost = np.zeros(self.count) if cost is None else cost
            extras[COST_KEY] = cost.astype(np.float32).reshape(self.count, *self.cost_shape)
        observation = next_observation
        episodes = []
        if True in ended.tolist():  # It is quicker than `any`.
            if backend.lost is not None:
                next_observation[backend.lost] = self.observation[backend.lost]
            episodes = [self._finish(row, info) for row in ended.nonzero()[0].tolist()]
            observation = self._restart(next_observation, ended, done)
        self.dark_images.inspect(next_observation)
        self.observation = observation
        seen_reward, seen_end = backend.for_learning(reward, terminated)
        if seen_end is not terminated:
            done = done | seen_end
        seen_reward = seen_reward.astype(np.float32)[:, None]
        return EnvStep(
            next_observation, seen_reward, seen_end[:, None], done[:, None], observation, episodes, extras
        )

    def count_costs(self, info: Any, rows: Any = ...) -> np.ndarray | None:
        """Adds a step's costs, if it has any, to the episodes of `rows`, and returns them."""
        if not infos.gives_cost(info):
            return None
        costs = infos.read_costs(info, len(self.costs[rows]))
        if self.skipped is not None:
            costs[self.skipped] = 0
        if not all_finite(costs):
            is_batch = type(info) not in (list, tuple)
            self.name_bad_cost((info if is_batch else info[int(np.isnan(costs).argmax())])[COST_KEY])
        self.has_cost = True
        self.costs[rows] += costs
        return costs

    def name_bad_cost(self, value: Any) -> None:
        """It ends only a run that needs the cost."""
        problem = f"The env's info['cost'] is {value!r:.60}, which is not one finite number for each env"
        if self.cost_shape is not None or COST_KEY in self.options.info_keys:
            raise UserError(f"{problem}. Make step() give a float there, or leave it out where it is 0.")
        if not self.has_bad_cost:
            self.options.notices.show(f"{problem}. The cost of such episodes is not logged.")
        self.has_bad_cost = True

    def _read_extras(self, info: Any) -> dict[str, np.ndarray]:
        extras = {name: np.zeros((self.count, *shape), np.float32) for name, shape in self.extras.items()}
        for row in self.rows if self.skipped is None else np.flatnonzero(~self.skipped).tolist():
            own = info[row] if type(info) in (list, tuple) else infos.row_info(info, row, extras)
            for name, shape in self.extras.items():
                extras[name][row] = infos.read_extra(own, name, shape)
        return extras

    def _finish(self, row: int, info: Any) -> Episode:
        last_info = infos.row_info(info, row, self.backend.info_keys) if info else {}
        if self.overlooked_mask and MASK_KEY in last_info:
            raise UserError(
                f"The env gives info['{MASK_KEY}'] from step(), but not from reset(). Give it from both, or "
                "set env.action_mask=false."
            )
        if row == 0 and self.numbers[0] == 0:
            pitfalls.inspect_seeding(self.backend, self.options.notices)
        numbers = infos.read_episode_info(last_info, self.options.info_keys) if last_info else {}
        if self.has_cost:
            numbers[COST_KEY] = self.costs.item(row)
        episode = Episode(self.indices[row], self.returns.item(row), self.lengths.item(row), numbers)
        if self.backend.replays:
            self.history.note_end(row)
        self.numbers[row] += 1
        return episode

    def _restart(self, last: np.ndarray, ended: np.ndarray, done: np.ndarray) -> np.ndarray:
        """What to act on next. A row that goes on keeps its own observation, whatever the reset shows."""
        self.returns[ended] = self.lengths[ended] = self.costs[ended] = 0
        observations, info = self._start(ended, seeded=self.backend.replays == "seed")
        # The rows that waited may have been reset too. Those that are idle now have not started yet.
        started = done if self.idle is None else done & ~self.idle
        rows = started.nonzero()[0].tolist()
        if not rows:
            return last
        if len(rows) == self.count:
            return self.encode(observations, info, rows)
        observation = last.copy()
        is_list = type(observations) is list
        given = observations if is_list else value_at(observations, self.spec.observation.parts[0].path)
        if len(given) == self.count:
            observation[started] = self.encode(observations, info, self.rows, (~started, ~started))[started]
        else:
            observation[started] = self.encode(observations, info, rows)
        return observation

    def start_episodes(self, rows: np.ndarray, numbers: np.ndarray, observation: np.ndarray) -> np.ndarray:
        """For a resume: `observation`, with those rows at the start of the episodes of these numbers."""
        self.numbers = np.where(rows, numbers, self.numbers).tolist()
        return self._restart(observation, rows, rows)

    def pop_logged(self) -> dict[str, float]:
        return self.backend.logged.pop_means() if self.backend.logged else {}

    def check_resets(self, strict_algorithm: str | None = None) -> None:
        checks_rows = not self.backend.trusted_resets and self.count > 1
        if not checks_rows and not self.backend.may_lose:
            return
        state = self.saved_state.save_if_ready()
        if checks_rows:
            self._check_rows_reset_alone()
        if self.backend.may_lose:
            self._check_own_resets(strict_algorithm)
        self.saved_state.load(state)
        self.pop_logged()

    def _check_own_resets(self, strict_algorithm: str | None) -> None:
        """Plays until the env ends an episode, and for one more step."""
        observation = self.reset()
        self.limit = NEVER
        for _ in range(STRICT_TRIAL_STEPS if strict_algorithm else TRIAL_STEPS):
            step = self.step(self._any_actions(observation))
            observation = step.observation
            if step.done.any():
                break
        lost = self.backend.lost
        if strict_algorithm and (not step.done.any() or (lost is not None and lost.any())):
            raise UserError(
                f"{strict_algorithm} learns from the observation that each episode ends on, but this env "
                "resets inside step() and did not give it. Use an on-policy algorithm, such as ppo, or put "
                "it in the info's 'final_obs', as Isaac Lab does with compute_final_obs=True."
            )
        timed_out = step.done & ~step.terminated
        after = self.step(self._any_actions(observation))
        if timed_out.any() and self.skipped is None and (after.done & ~after.terminated)[timed_out].all():
            raise UserError(
                "The batched env truncated an episode on its first step, as one does that has not reset "
                "itself. Make step() reset the rows that end, or set metadata['autoreset_mode']."
            )

    def _check_rows_reset_alone(self) -> None:
        """A row that has been reset forgets its past. So the others must not, when only the first is cut."""
        remembered = 0
        for trial in range(RESET_TRIALS):
            if self._past_shows(trial, cut=True):
                break
            remembered += self._past_shows(trial, cut=False)
        else:
            if remembered >= RESET_TRIALS // 2:
                raise UserError(
                    "When one of its envs is reset, this batched env starts the others again too, so their "
                    "episodes would jump. Make it reset only the rows that it is given: TorchRL's '_reset', "
                    "Gymnasium's options['reset_mask'], or `ended` in reset_where."
                )

    def _past_shows(self, trial: int, cut: bool) -> bool:
        """Whether the other rows' next observations tell a past of one step from a past of two."""
        results = []
        for past in (1, 2):
            observation = self.reset(trial)
            self.limit = NEVER - 1
            for steps in range(past + 1):
                if steps == past - 1:
                    self.lengths[:1] += NEVER * cut
                self.call(lambda: None, seed=trial)  # Both plays then draw the same noise.
                step = self.step(self._any_actions(observation))
                observation = step.observation
            results.append(step.next_observation[1:])
        return not np.array_equal(results[0], results[1])

    def _any_actions(self, observation: np.ndarray) -> np.ndarray:
        action = self.spec.action
        legal = self.spec.observation.legal_actions(observation)
        actions = action.zeros(self.count) + (0.5 if action.continuous_size else 0)
        actions[:, action.discrete_columns] = 0
        if legal is not None:
            flags = np.split(legal, np.cumsum(action.counts)[:-1], 1)
            actions[:, action.discrete_columns] = np.stack([each.argmax(1) for each in flags], 1)
        return actions

    def judge_goals(self, method: str, achieved: np.ndarray, desired: np.ndarray, info: dict) -> Any:
        function = self._goal_functions.get(method)
        return function and function(achieved, desired, info)

    @functools.cached_property
    def _goal_functions(self) -> dict[str, GoalFunction]:
        """The outermost ones count, so a wrapper that changes rewards can bring its own."""
        if not self.backend.copies:
            raise UserError(
                "replay_buffer.her=true needs a single Gymnasium env with compute_reward, not a batch of "
                "envs. Give one such env, and set collector.env_per_collector."
            )
        return {
            name: GoalFunction(getattr(layer, name))
            for layer in reversed(self.backend.layers)
            for name in ("compute_reward", "compute_terminated")
            if inspect.getattr_static(layer, name, None)
        }

    def state_dict(self) -> dict[str, Any]:
        self.saved_state.has_saved = True  # The env has been reset, so a failure is a fault.
        return self.state_between_episodes() | self.history.state_dict()

    def state_between_episodes(self) -> dict[str, Any]:
        own = self.saved_state.save_if_ready()
        each = self.history.state_between_episodes() if self.backend.replays else {}
        return each | {"own_state": own} if own else each

    def restore(self, state: dict[str, Any]) -> np.ndarray | None:
        self.saved_state.load(state.get("own_state"))
        observation = self.history.replay(state)
        self.saved_state.load(state.get("own_state"))
        if observation is not None:
            self.observation = observation
        return observation

    def close(self) -> None:
        with PrivateRandomness().active(seed=0):
            self.closing.close()
