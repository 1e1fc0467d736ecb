"""The likely causes of a poor result. Each is a function of the evidence that gives a text, or None.

docs/does-not-learn.md lists them. A sign that healthy runs also show counts only in a run that is `stuck`.
"""

import itertools
import math
import statistics
from dataclasses import dataclass
from typing import Any

from sotarl.common.errors import counted, number
from sotarl.common.run.request import Row
from sotarl.common.spec import Spec


@dataclass(frozen=True)
class Evidence:
    cfg: Any
    spec: Spec
    # The rows of metrics.jsonl.
    rows: list[Row]
    # What the verdict measured: the `eval/`, `random/` and `idle/` metrics, and the scales of the numbers.
    scores: Row
    # Whether it is known to have learnt nothing, or to be worse than its baseline.
    has_failed: bool = False
    stopped_by: str | None = None

    @property
    def stuck(self) -> bool:
        return self.has_failed or hardly_better_than_idle(self) is not None

    @property
    def learns_from_rewards(self) -> bool:
        """Whether it sums rewards with a discount. Imitation and decision transformers do not."""
        losses = ("train/q_loss", "train/actor_loss")
        return self.cfg.needs_rewards and any(key in row for row in self.rows[-1:] for key in losses)

    def series(self, key: str, start: float = 0.0, end: float = 1.0) -> list[float]:
        """The values that were logged between these shares of the run."""
        last = self.rows[-1]["step"] if self.rows else 0
        return [row[key] for row in self.rows if key in row and start * last < row["step"] <= end * last]

    def error(self, row: Row, name: str = "eval") -> float:
        """The standard error of an evaluation's mean return."""
        return row[f"{name}/reward_std"] / math.sqrt(max(self.cfg.logger.num_test_episodes - 1, 1))


def still_rising(run: Evidence) -> str | None:
    """The last quarter added a fifth of all that was gained. A straight line adds a third."""
    if run.stopped_by in ("stop.reward", "stop.patience") or run.spec.turn_based:
        return None
    key = "train/reward" if run.cfg.collects else "eval/reward"
    first, third, last = (run.series(key, start, start + 0.25) for start in (0, 0.5, 0.75))
    if not first or min(len(third), len(last)) < 2:
        return None
    start, before, now = map(statistics.fmean, (first, third, last))
    # From one row to the next, as the spread of all rows would count the rise as noise.
    steps = [after - earlier for earlier, after in itertools.pairwise(third + last)]
    noise = statistics.stdev(steps) * math.sqrt((1 / len(third) + 1 / len(last)) / 2)
    if now <= start or now - before <= max(0.2 * (now - start), 4 * noise):
        return None
    # Training returns also rise as exploration fades, while the policy itself gets no better.
    earlier, latest = run.series("eval/reward", 0, 0.75), run.series("eval/reward", 0.75)
    if earlier and latest and max(latest) - max(earlier) <= 0.1 * (now - start):
        return None
    budget = "stop.minutes" if run.stopped_by == "stop.minutes" else run.cfg.budget_key
    return (
        f"The return was still rising: {key} went from {number(before)} in the third quarter of the run "
        f"to {number(now)} in the last. Raise {budget}, and resume."
    )


def last_far_below_best(run: Evidence) -> str | None:
    """It lost a fifth of its lead over random play."""
    scores = run.scores
    best = [
        row for row in run.rows if "best_reward" in scores and row.get("eval/reward") == scores["best_reward"]
    ]
    if not best or "random/reward" not in scores or run.spec.turn_based:
        return None
    row = best[-1]
    lead = row["eval/reward"] - scores["random/reward"]
    loss = row["eval/reward"] - scores["eval/reward"]
    # The best of many evaluations is also the luckiest, so its lead must be far beyond the noise.
    if lead <= 5 * math.hypot(run.error(row), run.error(scores, "random")):
        return None
    if loss <= max(0.2 * lead, 2 * math.hypot(run.error(row), run.error(scores))):
        return None
    return (
        f"The last policy is far below the best: {number(scores['eval/reward'])}, against "
        f"{number(row['eval/reward'])} at step {row['step']:,}. Use best_policy.pt. For a steadier run, set "
        "optim.anneal_lr=true or lower optim.lr."
    )


def greedy_far_below_sampled(run: Evidence) -> str | None:
    """Greedy play has less than half of the lead that training has over random play."""
    logger, scores = run.cfg.logger, run.scores
    sampled = run.series("train/reward", 0.8)
    if logger.test_sample or logger.test_env or run.spec.turn_based or "random/reward" not in scores:
        return None
    if len(sampled) < 2 or scores["eval/episode_length"] >= logger.max_test_steps:
        return None
    mean, error = statistics.fmean(sampled), statistics.stdev(sampled) / math.sqrt(len(sampled))
    lead = mean - scores["random/reward"]
    # The better of two, as one poor evaluation is a policy that got worse.
    greedy = max(scores["eval/reward"], *run.series("eval/reward", 0.8)[-2:], -math.inf)
    if lead <= 3 * math.hypot(error, run.error(scores, "random")):
        return None
    if mean - greedy <= max(0.5 * lead, 3 * math.hypot(error, run.error(scores))):
        return None
    return (
        f"Greedy play is far below sampled play: it scores {number(scores['eval/reward'])}, and training "
        f"scores {number(mean)}. It may walk in a circle. Set logger.test_sample=true, and act with "
        "sample=True."
    )


def hardly_better_than_idle(run: Evidence) -> str | None:
    scores = run.scores
    if "idle/reward" not in scores:
        return None
    idle = scores["idle/reward"]
    if abs(scores["eval/reward"] - idle) >= 0.1 * (idle - scores["random/reward"]):
        return None
    return (
        f"The policy is hardly better than doing nothing: it scores {number(scores['eval/reward'])}, and the "
        f"middle action scores {number(idle)}. Noise may cost more than it finds. Hold each action for "
        "longer with env.frame_skip, or start from a teacher=."
    )


def ending_pays(run: Evidence) -> str | None:
    scores = run.scores
    if "eval/reward" not in scores or scores.get("eval/success") or run.spec.turn_based:
        return None
    if not run.cfg.needs_rewards:
        return None
    length = scores["eval/episode_length"]
    longest = max(scores.get("random/episode_length", 0), *run.series("train/episode_length"), 0)
    is_at_once = length <= max(3, 0.02 * scores.get("step_limit", 0)) and longest >= 1.5 * length
    if not is_at_once or scores["eval/reward"] >= 0 or scores.get("random/reward", 0) >= 0:
        return None
    return (
        f"The episodes end at once, because ending pays: they last {length:.1f} steps and return "
        f"{number(scores['eval/reward'])}, and longer ones lose more. If that end is a failure, give it a "
        "larger penalty or reward each step. Or lower optim.gamma, and set env.max_episode_steps."
    )


def one_episode_repeated(run: Evidence) -> str | None:
    episodes = run.cfg.logger.num_test_episodes
    # Two may be the same by chance, where there are few starts.
    if episodes < 3 or run.scores.get("distinct_episodes") != 1:
        return None
    return (
        f"All {episodes} evaluation episodes are the same one, so the score says nothing of other starts. "
        "Draw each start from self.np_random in reset(), or test on other data with logger.test_env."
    )


def no_reward_seen(run: Evidence) -> str | None:
    returns = (trained := run.series("train/reward")) + run.series("eval/reward")
    if not returns or not run.cfg.collects or not run.learns_from_rewards or run.spec.turn_based:
        return None
    # Until a training episode has ended, there may be only one return.
    if not math.isclose(min(returns), max(returns)) or (returns[0] and not (run.stuck and trained)):
        return None
    return (
        f"No reward was ever seen: the return was always {number(returns[0])}, so no action looked better "
        "than another. Explore with the script rnd or env.frame_skip, start from a teacher=, or reward "
        "progress. For a goal, set replay_buffer.her=true."
    )


def observations_badly_scaled(run: Evidence) -> str | None:
    largest = run.scores.get("largest_observation")
    if not largest or run.cfg.env.normalize_observation:
        return None
    if largest < 1000 and (not run.stuck or 0.01 < largest < 50):
        return None
    return (
        f"The observations are badly scaled: the largest is {number(largest)}, and networks learn best "
        "near 1. Set env.normalize_observation=true."
    )


def rewards_badly_scaled(run: Evidence) -> str | None:
    largest = run.scores.get("largest_reward")
    if not largest or run.cfg.env.normalize_reward or not run.learns_from_rewards:
        return None
    if largest < 10_000 and (not run.stuck or 0.01 < largest < 200):
        return None
    return (
        f"The rewards are badly scaled: the largest in one step is {number(largest)}, and networks learn "
        "best near 1. Set env.normalize_reward=true."
    )


def horizon_too_short(run: Evidence) -> str | None:
    """Many tasks with long episodes need only a short view, such as walking."""
    gamma = run.cfg.optim.gamma
    lengths = [run.scores.get(f"{name}/episode_length", 0) for name in ("eval", "random")]
    length = max(*lengths, *run.series("train/episode_length", 0.8))
    if length * (1 - gamma) < 10 or not run.learns_from_rewards or not (run.stuck or 0 < gamma < 0.8):
        return None
    fix = "Raise optim.gamma, as to 0.99"
    if gamma >= 0.95:
        skip = round(length * (1 - gamma) / 2) * (run.cfg.env.frame_skip or 1)
        fix = f"If actions pay much later, hold each with env.frame_skip={skip}, or raise optim.gamma"
    return (
        f"The discount's horizon is far shorter than the task's: optim.gamma={gamma:g} looks about "
        f"{counted(1 / (1 - gamma), 'step')} ahead, and an episode lasts {length:,.0f}. {fix}."
    )


def updates_too_large(run: Evidence) -> str | None:
    lr = run.cfg.optim.lr
    # A policy that has collapsed moves no more, so the start counts by itself.
    kl = max(statistics.median(run.series("train/approx_kl", 0, end) or [0]) for end in (0.1, 1))
    if run.stuck:
        kl = max(kl, *run.series("train/approx_kl")[:3], 0)
    if kl > (0.2 if run.stuck else 1):
        return (
            f"The updates are too large: train/approx_kl reached {number(kl)}, and about 0.02 is usual. "
            f"Lower optim.lr from {lr:g}, or optim.epochs."
        )
    if run.stuck and lr >= 0.03:
        return f"The updates are too large: optim.lr is {lr:g}, and about 0.001 is usual. Lower it."
    return None


def policy_collapsed(run: Evidence) -> str | None:
    if not run.stuck:
        return None
    entropy = run.series("train/entropy", 0.5)
    saturated = run.series("eval/saturated_actions", 0.5)
    if entropy and not run.spec.action.continuous_size and max(entropy) < 0.05:
        sign = f"train/entropy is {number(entropy[-1])}, so it no longer explores"
    elif saturated and min(saturated) > 0.95:
        sign = f"{saturated[-1]:.0%} of its actions are at a bound"
    else:
        return None
    keys = ("entropy_coeff", "target_entropy", "target_entropy_weight", "exploration_noise")
    more = [f", or raise loss.{key}" for key in keys if hasattr(getattr(run.cfg, "loss", None), key)]
    return f"The policy collapsed: {sign}. Lower optim.lr{''.join(more[-1:])}."


def overfitting(run: Evidence) -> str | None:
    """Both signs must be large beside the loss of a policy that does not read its observations."""
    losses = run.series("validation/loss")
    if not losses:
        return None
    last, least = losses[-1], min(losses)
    seen, blind = (run.series(f"validation/{name}_loss")[-1] for name in ("train", "shuffled"))
    has_risen = last - least > max(0.2 * least, 0.02 * blind) and last > 1.2 * seen
    if not has_risen and last - seen <= max(seen, 0.1 * blind):
        return None
    rise = f", up from {number(least)}" if has_risen else ""
    return (
        f"The policy overfits: its loss is {number(seen)} on the training episodes, and {number(last)} on "
        f"the held-out ones{rise}. Compare best_policy.pt with policy.pt. Record more episodes, or lower "
        "optim.gradient_steps or network.hidden_sizes."
    )


def observations_do_not_help(run: Evidence) -> str | None:
    losses, blind = run.series("validation/loss"), run.series("validation/shuffled_loss")
    if not losses or not blind[-1] or any(x < 0.9 * y for x, y in zip(losses, blind, strict=True)):
        return None
    return (
        f"The observations do not help it to predict held-out actions: its loss is {number(losses[-1])}, and "
        f"{number(blind[-1])} with the observations shuffled. Check that they show what the demonstrator "
        "saw, in the same rows as the actions. Or raise optim.gradient_steps, and check optim.lr."
    )


# Causes come before their effects.
CHECKS = (
    no_reward_seen,
    observations_badly_scaled,
    rewards_badly_scaled,
    updates_too_large,
    ending_pays,
    hardly_better_than_idle,
    horizon_too_short,
    policy_collapsed,
    greedy_far_below_sampled,
    observations_do_not_help,
    overfitting,
    last_far_below_best,
    still_rising,
    one_episode_repeated,
)


def findings(run: Evidence) -> list[str]:
    return [text for check in CHECKS if (text := check(run))]
