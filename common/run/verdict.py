"""Says whether a run learnt. It comes after the last checkpoint, so it cannot change the training."""

import math
from collections.abc import Callable
from typing import Any, Self

from tqdm import tqdm

from sotarl.common.controllers import RANDOM
from sotarl.common.datasets.dataset import Dataset
from sotarl.common.envs.randomness import PrivateRandomness
from sotarl.common.errors import counted, number
from sotarl.common.run.assembly import Assembly
from sotarl.common.run.contest import BASELINE, IDLE, LEAST_EPISODES, POLICY, Contest, CutShort
from sotarl.common.run.diagnostics import observation_scale
from sotarl.common.run.evaluation import summarize
from sotarl.common.run.evaluator import Evaluator
from sotarl.common.run.findings import Evidence, findings
from sotarl.common.run.folder import error_to_store
from sotarl.common.run.progress import Progress
from sotarl.common.run.request import Row

# The share of the run's work that optional episodes may add. It is counted in frames, so that a run repeats.
SPARE_SHARE = 0.02
FRAMES_IN_AN_UPDATE = 5
# A short run may spend this many, which take far less time than its start did.
LEAST_SPARE_FRAMES = 500
# Continuous actions that vary by less than this, in half-ranges, may be doing nothing.
STEADY_ACTIONS = 0.25
UNTRAINED = "it did not learn, as no update changed its weights."
RIVALS = {RANDOM: "random play", IDLE: "doing nothing", BASELINE: "the baseline"}


class Verdict(dict[str, Any]):
    """The `verdict` of summary.json, whose entries are also attributes. docs/does-not-learn.md lists them."""

    @classmethod
    def unknown(cls, reason: str) -> Self:
        return cls(learnt=None, text=f"Verdict: not known. {reason}", findings=[])

    @classmethod
    def stored(cls, summary: dict[str, Any]) -> Self:
        if summary.get("verdict"):
            return cls(summary["verdict"])
        return cls.unknown("The run made none. `sotarl eval FOLDER --baseline random` compares its policy.")

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __str__(self) -> str:
        return "\n".join([self["text"], *(f"- {finding}" for finding in self["findings"])])


def judge(
    run: Assembly,
    evaluator: Evaluator | None,
    progress: Progress,
    rows: list[Row],
    stopped_by: str | None,
    stop: Callable[[], object],
) -> Verdict | None:
    """None if `stop` returned true on the way."""
    cfg, spec = run.cfg, run.loop.agent.spec
    scores = observation_scale(spec, run.dataset.observation[:10_000]) if run.dataset else {}
    if evaluator is None:
        verdict = _without_evaluation(run)
    else:
        spare = _spare_frames(run, rows)
        try:
            with PrivateRandomness().active(cfg.seed):
                # An evaluation that ended the run was picked for its score.
                contest = Contest(evaluator, stopped_by not in (None, "stop.minutes"), spare, stop)
                verdict = _decide(contest, progress, rows, run.dataset)
                _add_baseline(verdict, contest)
            scores |= _scores(contest, progress)
            verdict |= _figures(contest)
        except CutShort:
            return None
        except Exception as error:  # The training is saved, and the user's env must not lose it its result.
            verdict = Verdict.unknown(f"Its episodes failed: {_reported(error)}")
    if getattr(cfg, "validation_share", 0) > 0 and run.dataset:
        _add_validation(verdict, run.dataset, cfg, rows)
    has_failed = verdict.get("interval") is not None and verdict["learnt"] is False
    has_failed = has_failed or (verdict.get("baseline_interval") or [0, 0])[1] < 0
    verdict["findings"] = findings(Evidence(cfg, spec, rows, scores, has_failed, stopped_by))
    return verdict


def _spare_frames(run: Assembly, rows: list[Row]) -> float:
    evaluated = sum(row.get("eval/episode_length", 0) for row in rows) * run.cfg.logger.num_test_episodes
    work = run.loop.frames + evaluated + FRAMES_IN_AN_UPDATE * run.loop.updates
    return max(SPARE_SHARE * work, min(LEAST_SPARE_FRAMES, run.loop.step / 4))


def _is_untrained(cfg: Any, updates: int) -> bool:
    return not cfg.pretrained and not (updates and cfg.optim.lr)


def _without_evaluation(run: Assembly) -> Verdict:
    if _is_untrained(run.cfg, run.loop.updates):
        return Verdict(learnt=False, text=f"Verdict: {UNTRAINED}")
    checked = "The losses and weights stayed finite, and the metrics were checked for known faults."
    if run.cfg.evaluation_env.name is None:
        cause = "With no env"
        can_estimate = run.dataset and run.dataset.has_rewards and not run.loop.agent.carry_size
        fix = "Set env.name, or see `sotarl estimate`." if can_estimate else "Set env.name for that."
    else:
        cause = "With logger.num_test_episodes=0"
        fix = "`sotarl eval FOLDER --baseline random` does that."
    return Verdict.unknown(f"{checked} {cause}, the policy was not compared with random play. {fix}")


def _add_validation(verdict: Verdict, dataset: Dataset, cfg: Any, rows: list[Row]) -> None:
    from sotarl.common.datasets.held_out import FEWEST_EPISODES

    rows = [row for row in rows if "validation/loss" in row]
    if not rows:
        if not cfg.evaluates:
            verdict["text"] += (
                f"\nNo episode was held out, so overfitting would not show. That takes {FEWEST_EPISODES} "
                "episodes or more, each of several steps in the order of time, from the run's start."
            )
        return
    loss, repeating = rows[-1]["validation/loss"], rows[-1]["validation/repeat_loss"]
    verdict.update(validation_loss=loss, repeat_loss=repeating, beats_repeating=loss < repeating)
    verdict["text"] += (
        f"\n{'Better' if loss < repeating else 'No better'} than repeating the last action: a validation "
        f"loss of {number(loss)} against {number(repeating)}, on "
        f"{counted(len(dataset.held_out), 'held-out episode')}."
    )
    if not cfg.evaluates:
        best = min(reversed(rows), key=lambda row: row["validation/loss"])
        verdict["text"] += (
            f" The lowest was {number(best['validation/loss'])}, at step {best['step']:,} (best_policy.pt). "
            "This shows how well it predicts the recorded actions, not whether it does the task."
        )


def _decide(contest: Contest, progress: Progress, rows: list[Row], dataset: Dataset | None) -> Verdict:
    learnt: bool | None = contest.settle(RANDOM)
    lines = [_comparison(contest, RANDOM)]
    if learnt and _may_be_idle(contest, rows):
        contest.add(IDLE)
        learnt = contest.settle(IDLE)
        lines = [_comparison(contest, name) for name in ((RANDOM,) if learnt else (IDLE, RANDOM))]
    headline = "it learnt." if learnt else "it did not learn, as far as these episodes show."
    if _is_untrained(contest.cfg, contest.evaluator.loop.updates):
        learnt, headline = False, UNTRAINED
    elif progress.within_limit is False:
        learnt, headline = False, "it did not learn to keep loss.cost_limit."
    elif contest.interval(RANDOM) is None:
        headline = f"too few episodes to tell. Set logger.num_test_episodes to {LEAST_EPISODES} or more."
    elif not learnt and (reason := _why_returns_cannot_judge(contest, dataset)):
        learnt, headline = None, f"not known. {reason}, so returns cannot show whether it imitates."
    return Verdict(learnt=learnt, text="\n".join([f"Verdict: {headline}", *lines]))


def _why_returns_cannot_judge(contest: Contest, dataset: Dataset | None) -> str | None:
    """A run that only imitates may have an env with no reward, or demonstrations that do not seek it."""
    if dataset is None or contest.cfg.needs_rewards or contest.cfg.dataset_name is None:
        return None
    if not dataset.has_rewards:
        returns = {episode.reward for episodes in contest.episodes.values() for episode in episodes}
        return "Every episode had the same return" if len(returns) == 1 else None
    low, high = contest.interval(RANDOM) or (0, 0)
    shown = dataset.whole.returns.mean()
    if shown - contest.mean(RANDOM, "reward") > (high - low) / 2:
        return None
    return f"The demonstrations score {number(shown)}, which is not clearly better than random play"


def _may_be_idle(contest: Contest, rows: list[Row]) -> bool:
    """Where acting has a price, even an untrained policy beats random play."""
    spec = contest.envs.spec
    if not spec.action.continuous_size or spec.observation.mask is not None or spec.turn_based:
        return False
    if contest.diagnostics[POLICY].scales()["action_spread"] < STEADY_ACTIONS:
        return True
    # Doing nothing scores about as the first evaluation did, or 0. A policy far beyond both is not that.
    guess = max(0, next((row["eval/reward"] for row in rows if "eval/reward" in row), math.inf))
    if contest.mean(POLICY, "reward") - guess > abs(guess - contest.mean(RANDOM, "reward")):
        return False
    # With no time limit, an idle episode may never end.
    length = contest.envs.step_limit or contest.cfg.logger.max_test_steps
    return 0.5 * length * len(contest.episodes[POLICY]) <= contest.spare_frames


def _add_baseline(verdict: Verdict, contest: Contest) -> None:
    evaluator = contest.evaluator
    if evaluator.baseline is None:
        return
    verdict[BASELINE] = contest.cfg.baseline_name
    try:
        contest.add(BASELINE)
    except Exception as error:
        verdict["text"] += f"\nThe baseline could not be scored: {_reported(error)}"
        return
    verdict["beats_baseline"] = contest.beats(BASELINE)
    verdict["text"] += f"\n{_comparison(contest, BASELINE)}"
    skip = contest.cfg.evaluation_env.frame_skip or 1
    if skip > 1 and not evaluator.can_open_envs:
        verdict["text"] += f" The env exists once, so the baseline also held each action for {skip} steps."


def _reported(error: Exception) -> str:
    """Prints what must not be stored, and returns the rest."""
    stored = error_to_store(error)
    if str(error) not in stored:
        tqdm.write(f"{type(error).__name__}: {error}")
    return stored


def _comparison(contest: Contest, name: str) -> str:
    interval = contest.interval(name)
    relation = "Not clearly better than"
    if contest.beats(name):
        relation = "Better than"
    elif interval and interval[1] < 0 and not contest.breaks_limit(name):
        relation = "Worse than"
    ours, theirs = (number(contest.mean(each, "reward")) for each in (POLICY, name))
    episodes = counted(len(contest.episodes[name]), "episode")
    text = f"{relation} {RIVALS[name]}: {ours} against {theirs} over {episodes}"
    if interval:
        text += f" (99% interval of the difference: {number(interval[0])} to {number(interval[1])})"
        if interval[0] <= 0 and contest.wins_all(name):
            text += ", and ahead in every one"
    if contest.cfg.cost_limit is not None:
        ours, theirs = (number(contest.mean(each, "cost")) for each in (POLICY, name))
        text += f", at a cost of {ours} against {theirs}"
    return f"{text}."


def _figures(contest: Contest) -> dict[str, Any]:
    figures: dict[str, Any] = {"episodes": len(contest.episodes[POLICY])}
    for name, episodes in contest.episodes.items():
        prefix = "" if name == POLICY else f"{name}_"
        figures[f"{prefix}reward"] = contest.mean(name, "reward")
        if "cost" in episodes[-1].info and math.isfinite(cost := contest.mean(name, "cost")):
            figures[f"{prefix}cost"] = cost
        if name != POLICY:
            interval = contest.interval(name)
            figures["interval" if name == RANDOM else f"{prefix}interval"] = interval and list(interval)
    return figures


def _scores(contest: Contest, progress: Progress) -> Row:
    scores = {"distinct_episodes": float(len(contest.diagnostics[POLICY].distinct_episodes))}
    for name, episodes in contest.episodes.items():
        scores |= summarize(episodes, name)
    ours, theirs = (contest.diagnostics[name].scales() for name in (POLICY, RANDOM))
    scores |= {key: max(ours[key], theirs[key]) for key in ours if key.startswith("largest")}
    if progress.best_reward is not None:
        scores["best_reward"] = progress.best_reward
    if contest.envs.step_limit:
        scores["step_limit"] = contest.envs.step_limit
    return scores
