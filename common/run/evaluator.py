"""A run's evaluations: on envs of their own, or on the training envs between episodes."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from sotarl.common.acting import AgentController, Controller
from sotarl.common.agent import Agent
from sotarl.common.config import Config
from sotarl.common.controllers import make_controller
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.envs.steps import Episode
from sotarl.common.errors import UserError
from sotarl.common.loops.base import info_key_clash
from sotarl.common.run.assembly import Assembly
from sotarl.common.run.baselines import for_baseline
from sotarl.common.run.diagnostics import Diagnostics
from sotarl.common.run.evaluation import EvaluationPlan, check_spaces, make_evaluation_envs, play, summarize
from sotarl.common.run.request import Row, RunRequest


class Evaluator:
    def __init__(
        self, run: Assembly, request: RunRequest, folder: Path, cleanup: contextlib.ExitStack
    ) -> None:
        cfg: Any = run.cfg
        is_alone = run.loop.agent.ranks.count == 1 and cfg.collects and cfg.collector.mode == "inline"
        if is_alone and run.envs and run.envs.exists_once and not cfg.logger.test_env:
            cfg = cfg.model_copy(update={"logger": cfg.logger.model_copy(update={"num_test_envs": 0})})
        self.cfg = cfg
        self.loop = run.loop
        self.plan = EvaluationPlan.of(cfg)
        self.reference_returns = run.dataset and run.dataset.reference_returns
        self.borrows_envs = cfg.evaluates_on_training_envs
        self.notices = request.notices
        # The step since which an evaluation has been due, and how long it waits before it says so.
        self.due_since: int | None = None
        # The frames that had been collected when an evaluation last restarted the training episodes.
        self.restarted_at = 0
        self.quiet_wait = min(cfg.logger.eval_iter, cfg.logger.max_test_steps)
        options = self.options = request.evaluation_options(cfg, run.loop.agent.spec)
        if self.borrows_envs and run.envs is not None:
            self.envs = run.envs
        else:
            self.envs = cleanup.enter_context(contextlib.closing(make_evaluation_envs(cfg, options)))
            check_spaces(run.loop.agent, cfg, self.envs.spec)
        self.graph_player = None
        backend = getattr(self.envs, "backend", None)
        if backend and backend.traceable and run.cfg.compile.compile and not self.borrows_envs:
            from sotarl.common.run.graph_play import graph_player

            self.graph_player = graph_player(run.loop.compiler, self.envs, self.plan)
        self.extra = run.loop.agent.extra_evaluation()
        self.videos = request.make_videos and request.make_videos(cfg, folder, options)
        # The latest evaluation of this process, which the verdict need not play again.
        self.last: tuple[list[Episode], Diagnostics] | None = None
        self.can_open_envs = not self.borrows_envs and not (options.given and options.given.exists_once)
        self.baseline_label = f"The baseline {cfg.baseline_name}"
        self.baseline = None
        if cfg.baseline_name:
            with PrivateRandomness().active(cfg.seed):  # Building or calling it may draw random numbers.
                self.baseline = request.open_baseline(cfg)
                self._try_baseline(run)

    @property
    def baseline_has_own_envs(self) -> bool:
        """Whether it acts at another pace than the policy, or sees other observations."""
        return self.can_open_envs and for_baseline(self.cfg, self.baseline).env != self.cfg.evaluation_env

    def _try_baseline(self, run: Assembly) -> None:
        """So that one that does not fit is refused before training. It steps no env."""
        env = self.cfg.evaluation_env
        differs = self.baseline_has_own_envs and (isinstance(self.baseline, Agent) or env.from_pixels)
        if differs or not self.cfg.logger.baseline:  # A teacher has been tried already.
            return
        controller = make_controller(self.baseline, self.envs, self.baseline_label, env.stacked_frames)
        seen = run.dataset.observation if run.dataset else getattr(run.loop.collector, "observation", None)
        if isinstance(seen, np.ndarray):
            controller.act(seen[:1].repeat(self.envs.count, 0))

    def must_wait(self) -> bool:
        """For the one env's training episode to end, or for a whole episode in each row of a simulator."""
        collector = self.loop.collector
        if self.borrows_envs and self.envs.exists_once and collector:
            length = self.envs.step_limit or (max(x.length for x in self.last[0]) if self.last else 0)
            # A row's first episode may start at a random clock, so only its second is sure to be whole.
            frames = 2 * min(length, self.cfg.logger.max_test_steps) * self.envs.count
            if 0 < collector.frames - self.restarted_at < frames:
                self.notices.show(
                    "An evaluation restarts the simulator's episodes, so each waits until training has had "
                    "time for two in every env. To evaluate as often as logger.eval_iter, give a test_env."
                )
                return True
        may_wait = self.borrows_envs and self.envs.count == 1 and not self.envs.may_skip
        if not may_wait or (collector and (collector.between_episodes or collector.totals)):
            self.due_since = None
            return False
        if self.due_since is None:
            self.due_since = self.loop.step
        if self.loop.step - self.due_since >= self.quiet_wait:
            self.notices.show(
                f"An evaluation has waited {self.quiet_wait:,} steps for the training episode to end, as "
                "both use one env. If its episodes never end, set env.max_episode_steps, or give a test_env."
            )
        return True

    def player(self) -> Controller:
        """The agent in the evaluation's envs, for one call of `play`."""
        if self.graph_player and not self.graph_player.is_usable():
            self.graph_player = None
        return self.graph_player or AgentController(self.loop.agent, self.envs, self.plan.sample)

    def evaluate(self, stop: Callable[[], object]) -> Row | None:
        """None if `stop` returned true on the way."""
        loop = self.loop
        diagnostics = Diagnostics(self.envs.spec)
        episodes = play(self.player(), self.plan, f" at step {loop.step}", stop, diagnostics=diagnostics)
        scores = None
        if episodes is not None:
            scores = diagnostics.metrics(loop.agent) | summarize(episodes)
            self.last = episodes, diagnostics
        if scores is not None and self.extra:
            more = self.extra.play(self.envs, self.plan, stop)
            scores = None if more is None else scores | more
        if self.borrows_envs:
            loop.restart_episodes()
            self.restarted_at = loop.frames
        if scores is not None and self.reference_returns:
            if "eval/normalized_score" in scores:
                raise info_key_clash("normalized_score")
            low, high = self.reference_returns
            scores["eval/normalized_score"] = 100 * (scores["eval/reward"] - low) / (high - low)
        return scores

    def state_dict(self) -> dict[str, Any]:
        """What its own envs keep between episodes, such as a curriculum's level, and `extra`'s state."""
        state = {} if self.borrows_envs else self.envs.state_between_episodes()
        return state | {"extra": self.extra.state} if self.extra else state

    def restore(self, state: dict[str, Any]) -> None:
        if self.extra:
            self.extra.state = state.get("extra", self.extra.state)
        if state and not self.borrows_envs:
            self.envs.restore(state)

    def record_videos(self, stop: Callable[[], object]) -> dict[str, Path]:
        return self.videos.record(self.loop.agent, self.loop.step, stop) if self.videos else {}


def check_nothing_needs_evaluation(cfg: Config, validates: bool) -> None:
    """For a run that does not evaluate. `validates` says whether it has held-out episodes."""
    if cfg.stop.reward is not None:
        raise UserError("stop.reward needs evaluations, but there is no env. Set env.name.")
    if cfg.stop.patience is not None and not validates:
        raise UserError(
            "stop.patience needs evaluations or, in bc and flow_bc, held-out episodes, and this run has "
            "neither. Set env.name and logger.num_test_episodes, or leave it out."
        )
    if cfg.logger.baseline:
        raise UserError(
            "logger.baseline needs evaluations. Set env.name, and logger.num_test_episodes above 0."
        )
    if cfg.logger.video:
        tqdm.write("logger.video records evaluations, and this run has none.")
