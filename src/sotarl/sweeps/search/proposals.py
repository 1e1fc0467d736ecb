"""Asks Optuna what to try next."""

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from sotarl.sweeps.search.options import Sampler
from sotarl.sweeps.search.race import Race, Settings
from sotarl.sweeps.search.space import Space

# If this many draws give only settings that have been tried, the space counts as used up.
MAX_REPEATS = 200


def propose(space: Space, race: Race, count: int, sampler: Sampler) -> list[Settings]:
    """Up to `count` new settings. They depend only on the arguments, so no study needs to be stored."""
    seed = None
    if sampler.seed is not None:
        seed = int(np.random.SeedSequence([sampler.seed, len(race.trials)]).generate_state(1)[0])
    at_random = optuna.samplers.RandomSampler(seed)
    tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=sampler.n_startup_trials)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It announces each study.
    study = optuna.create_study(
        direction=race.goal.direction, sampler=tpe if sampler.name == "tpe" else at_random
    )
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(_history(space, race))

    tried = [trial.settings for trial in race.trials]
    batch: list[Settings] = []
    for _ in range(count + MAX_REPEATS):
        settings = study.ask(space).params
        if settings in tried or settings in batch:
            study.sampler = at_random  # TPE would go on proposing its favourite.
        else:
            batch.append(settings)
        if len(batch) == count:
            break
    return batch


def _history(space: Space, race: Race) -> list[FrozenTrial]:
    """Optuna ignores a failed trial. As one that was stopped at once, it counts as the worst."""
    scores = [race.scores(stage) for stage in range(race.end + 1)]
    history = []
    for trial in race.trials:
        stop = trial.stopped_at
        history.append(
            optuna.create_trial(
                state=TrialState.COMPLETE if trial.state == "finished" else TrialState.PRUNED,
                value=scores[race.end].get(trial),
                intermediate_values={} if stop is None else {stop: scores[stop][trial]},
                params=trial.settings,
                distributions=space,
            )
        )
    return history
