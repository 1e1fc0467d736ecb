"""The final policy and its rivals on the same episodes: random play, doing nothing, and a baseline."""

import dataclasses
import itertools
import statistics
from collections.abc import Callable

import numpy as np

from sotarl.common.acting import Controller
from sotarl.common.controllers import RANDOM, make_controller
from sotarl.common.envs.steps import Episode
from sotarl.common.run.baselines import compare, for_baseline, in_order_of_starts, play_baseline
from sotarl.common.run.diagnostics import Diagnostics
from sotarl.common.run.evaluation import EvaluationPlan, play
from sotarl.common.run.evaluator import Evaluator

POLICY = "eval"
IDLE = "idle"
BASELINE = "baseline"
# With fewer, equal differences come too often by chance, and they give an interval of no width.
LEAST_EPISODES = 5
MOST_EXTRA_EPISODES = 100
# Luck wins all of this many episodes once in 1,024 runs.
LEAST_WINS = 10
# A difference below this share of the returns is rounding.
ROUNDING = 1e-6


class CutShort(BaseException):
    """A signal came. It is no failure of an env or a controller."""


class IdleController(Controller):
    """The middle of each range, and the first of each choice. An untrained policy does about that."""

    def act(self, observation: np.ndarray) -> np.ndarray:
        return self.envs.spec.action.zeros(self.envs.count)


class Contest:
    """With `new_starts`, it does not use the last evaluation. `spare_frames` pays for what is optional."""

    def __init__(
        self, evaluator: Evaluator, new_starts: bool, spare_frames: float, stop: Callable[[], object]
    ) -> None:
        self.evaluator = evaluator
        self.envs = evaluator.envs
        self.cfg = evaluator.cfg
        self.spare_frames = spare_frames
        self.stop = stop
        self.first_env_only = False
        self.has_played_more = False
        self.plans = [self._new_plan(1, evaluator.plan.episodes) if new_starts else evaluator.plan]
        self.diagnostics = {name: Diagnostics(self.envs.spec) for name in (POLICY, RANDOM)}
        if new_starts or evaluator.last is None:
            own = self._play(POLICY, self.plans[0], self.diagnostics[POLICY])
        else:
            own, self.diagnostics[POLICY] = evaluator.last
        self.episodes = {POLICY: in_order_of_starts(own)}
        if self._envs_share_their_luck():
            self.first_env_only = self.has_played_more = True
            self.plans = [self._new_plan(2, LEAST_EPISODES * self.envs.count)]
            self.add(POLICY)
        self.episodes[RANDOM] = self._play(RANDOM, self.plans[0], self.diagnostics[RANDOM])

    def add(self, name: str) -> None:
        self.episodes[name] = [episode for plan in self.plans for episode in self._play(name, plan)]

    def mean(self, name: str, key: str) -> float:
        """`key` is "reward", "length" or "cost"."""
        return statistics.fmean(getattr(x, key, x.info.get(key, 0)) for x in self.episodes[name])

    def interval(self, name: str, by_cost: bool = False) -> tuple[float, float] | None:
        """The 99% interval of the policy's lead in return, or of the cost that it saves."""
        ours, theirs = self.episodes[POLICY], self.episodes[name]
        if len(ours) < LEAST_EPISODES:
            return None
        if by_cost:
            ours, theirs = ([x._replace(reward=-x.info.get("cost", 0)) for x in xs] for xs in (ours, theirs))
        result = compare(ours, theirs, percent=99)
        return result["difference/low"], result["difference/high"]

    def breaks_limit(self, name: str) -> bool:
        return self.cfg.cost_limit is not None and self.mean(name, "cost") > self.cfg.cost_limit

    def beats(self, name: str) -> bool:
        """A rival that breaks the cost limit also loses to a policy that clearly costs less."""
        by_return, by_cost = self.interval(name), self.interval(name, by_cost=True)
        if by_return is None or by_cost is None:
            return False
        is_safer = self.breaks_limit(name) and by_cost[0] > ROUNDING * self.mean(name, "cost")
        return is_safer or by_return[0] > ROUNDING * abs(self.mean(name, "reward")) or self.wins_all(name)

    def wins_all(self, name: str) -> bool:
        """One disaster of the rival's widens the interval, though it is no evidence against the policy."""
        pairs = list(zip(self.episodes[POLICY], self.episodes[name], strict=True))
        wins = [ours.reward - theirs.reward > ROUNDING * abs(theirs.reward) for ours, theirs in pairs]
        return len(wins) >= LEAST_WINS and all(wins)

    def settle(self, name: str) -> bool:
        """`beats`, after more episodes if it is in doubt. Each further look would add to the false wins."""
        is_ahead = self.mean(POLICY, "reward") > self.mean(name, "reward") or self.breaks_limit(name)
        if self.has_played_more or self.beats(name) or (self.interval(name) and not is_ahead):
            return self.beats(name)
        count = self.envs.count
        # Of one episode in each env. A frame that needs no network counts as half.
        frames = count * sum(self.mean(x, "length") / (1 if x == POLICY else 2) for x in self.episodes)
        if rounds := min(int(self.spare_frames / frames), max(MOST_EXTRA_EPISODES // count, 1)):
            self.has_played_more = True
            self.spare_frames -= rounds * frames
            self.plans.append(self._new_plan(3, rounds * count))
            for each, episodes in self.episodes.items():
                episodes += self._play(each, self.plans[-1])
        return self.beats(name)

    def _envs_share_their_luck(self) -> bool:
        """Envs that seed themselves alike play copies of one episode, and a new one after each reset."""
        episodes = self.episodes[POLICY]
        by_env = itertools.groupby(episodes, lambda episode: episode.env)
        first, *others = ([episode.reward for episode in group] for _, group in by_env)
        are_copies = others and all(returns == first[: len(returns)] for returns in others)
        if not are_copies or len(self.diagnostics[POLICY].distinct_episodes) > len(first):
            return False
        again = self._play(POLICY, dataclasses.replace(self.plans[0], episodes=1))
        return again[0].reward != first[0]

    def _new_plan(self, number: int, episodes: int) -> EvaluationPlan:
        plan = self.evaluator.plan
        seeding = dataclasses.replace(plan.seeding, seed=(plan.seeding.seed + number * 1_000_003) % 2**32)
        return dataclasses.replace(plan, seeding=seeding, episodes=episodes)

    def _play(self, name: str, plan: EvaluationPlan, diagnostics: Diagnostics | None = None) -> list[Episode]:
        evaluator = self.evaluator
        episodes: list[Episode] | None
        if name == BASELINE and evaluator.baseline_has_own_envs:
            keys = {"num_test_episodes": plan.episodes, "num_test_envs": self.envs.count}
            changes = {"seed": plan.seeding.seed, "logger": self.cfg.logger.model_copy(update=keys)}
            cfg, label = self.cfg.model_copy(update=changes), evaluator.baseline_label
            episodes = play_baseline(evaluator.baseline, label, cfg, evaluator.options, stop=self.stop)
        else:
            # The evaluations have said if they cut their episodes.
            quiet = dataclasses.replace(plan, own_step_limit=plan.seeding.step_limit)
            controller = self._controller(name)
            episodes = play(controller, quiet, " for the verdict", self.stop, diagnostics=diagnostics)
        if not episodes:
            raise CutShort
        return [x for x in in_order_of_starts(episodes) if x.env == 0 or not self.first_env_only]

    def _controller(self, name: str) -> Controller:
        if name == POLICY:
            return self.evaluator.player()
        if name == IDLE:
            return IdleController(self.envs)
        source = self.evaluator.baseline if name == BASELINE else name
        sample = for_baseline(self.cfg, source).logger.test_sample
        stack = self.cfg.evaluation_env.stacked_frames
        return make_controller(source, self.envs, self.evaluator.baseline_label, stack, sample)
