"""How far a run has come, and whether the `stop` section ends it there."""

import dataclasses

from sotarl.common.config import Config
from sotarl.common.errors import number

# A cost that equals the limit but for float32's rounding is within it.
COST_ROUNDING = 1e-6


@dataclasses.dataclass
class Progress:
    # The steps at which the run last logged, evaluated and saved.
    logged: int = 0
    evaluated: int = 0
    saved: int = 0
    # The mean return of the last evaluation, and of the best. One that breaks a cost limit is never the best.
    reward: float | None = None
    best_reward: float | None = None
    evaluations_since_best: int = 0
    # With a cost limit: the last evaluation's mean cost, whether that keeps to it, and the lowest so far.
    cost: float | None = None
    within_limit: bool | None = None
    least_cost: float | None = None
    # In a run that clones a dataset and does not evaluate, this picks the best policy.
    least_validation_loss: float | None = None
    # Whether any episode so far has reported on its success, and whether any has had a cost.
    has_success: bool = False
    has_cost: bool = False
    # The seconds of compiling and training up to the last row, in all and for each timer.
    elapsed: float = 0.0
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    # This process's CPU time up to the last row, without compiling.
    cpu_seconds: float = 0.0

    def add_evaluation(self, step: int, reward: float, cost: float, cost_limit: float | None) -> None:
        self.evaluated = step
        self.reward = reward
        self.evaluations_since_best += 1
        if cost_limit is not None:
            self._add_cost(cost, cost_limit)
        if self.objective is not None and (self.best_reward is None or reward > self.best_reward):
            self.best_reward = reward
            self.evaluations_since_best = 0

    def _add_cost(self, cost: float, limit: float) -> None:
        self.cost = cost
        self.within_limit = cost <= limit * (1 + COST_ROUNDING)
        if self.least_cost is None or cost < self.least_cost:
            self.least_cost = cost
            if self.best_reward is None:  # Until a policy keeps the limit, coming closer is progress.
                self.evaluations_since_best = 0

    def add_validation(self, loss: float) -> None:
        """With no evaluations, `stop.patience` counts these."""
        self.evaluations_since_best += 1
        if self.least_validation_loss is None or loss < self.least_validation_loss:
            self.least_validation_loss = loss
            self.evaluations_since_best = 0

    @property
    def objective(self) -> float | None:
        """The last evaluation's mean return, unless it broke the cost limit."""
        return None if self.within_limit is False else self.reward

    @property
    def is_at_best(self) -> bool:
        """Of evaluations that tie, the latest is the best. `stop.patience` still counts from the first."""
        return self.objective is not None and self.objective == self.best_reward

    def forget_scores(self) -> None:
        """For a run that is evaluated on another task from now on."""
        self.reward = None
        self.best_reward = None
        self.cost = self.within_limit = self.least_cost = self.least_validation_loss = None
        self.evaluations_since_best = 0

    def with_zeros(self, row: dict[str, float]) -> dict[str, float]:
        """Some envs report a success or a cost only if there is one. Once one has, silence means 0."""
        self.has_success = self.has_success or "train/success" in row or "eval/success" in row
        self.has_cost = self.has_cost or "train/cost" in row or "eval/cost" in row
        names = ["success"] * self.has_success + ["cost"] * self.has_cost
        kinds = [kind for kind in ("train", "eval") if f"{kind}/episode_length" in row]
        keys = [f"{kind}/{name}" for kind in kinds for name in names]
        return row | {key: row.get(key, 0.0) for key in keys}

    def describe_limit(self, limit: float) -> str:
        """For the end of a run."""
        if not self.has_cost:
            return "The env never gave info['cost'], so loss.cost_limit had no effect."
        if self.cost is None or self.least_cost is None:
            return "Nothing was evaluated, so it is not known whether the policy keeps loss.cost_limit."
        side = "within" if self.within_limit else "above"
        text = f"Its mean cost, {number(self.cost)}, is {side} loss.cost_limit={limit:g}."
        if self.within_limit:
            return text
        if self.best_reward is not None:
            return f"{text} Use best_policy.pt, which kept it with a return of {number(self.best_reward)}."
        return (
            f"{text} No policy was within the limit, so there is no best_policy.pt. The lowest cost was "
            f"{number(self.least_cost)}. Train for longer, or raise loss.cost_margin or the limit."
        )

    def reason_to_stop(self, cfg: Config) -> str | None:
        """The key of the `stop` section that is met, if one is."""
        stop = cfg.stop
        if stop.reward is not None and self.objective is not None and self.objective >= stop.reward:
            return "stop.reward"
        if stop.patience is not None and self.evaluations_since_best >= stop.patience:
            return "stop.patience"
        if stop.minutes is not None and self.elapsed >= 60 * stop.minutes:
            return "stop.minutes"
        return None
