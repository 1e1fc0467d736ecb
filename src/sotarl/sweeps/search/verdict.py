"""A search's last word: what it prints, and `optimization_results.yaml`."""

import collections
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from sotarl.common.errors import UserError, counted, number
from sotarl.common.storage.files import write_atomically
from sotarl.sweeps.index import Index
from sotarl.sweeps.search.confirmation import Confirmation, Rerun
from sotarl.sweeps.search.race import Race, Settings, Trial
from sotarl.sweeps.search.space import value_of


def describe_trial(race: Race, trial: Trial) -> str:
    name = _name(race, trial)
    if trial.state == "failed":
        return f"{name} failed."
    score = number(race.scores(trial.stages - 1)[trial])
    if trial.stopped_at is None:
        return f"{name} scored {score}."
    return f"{name} was stopped at {race.goal.rungs[trial.stopped_at]:.0%} of its budget, with {score}."


def failures_of(trials: list[Trial], folder: Path) -> str:
    errors = {result.folder: result.error for trial in trials for result in trial.results.values()}
    return Index(folder).describe_failures(errors)


def report(
    folder: Path, race: Race, confirmation: Confirmation | None, command_for: Callable[[Settings], str]
) -> None:
    playoff = confirmation.playoff if confirmation else []
    reruns = [each for each in (confirmation.winner, confirmation.defaults) if each] if confirmation else []
    failures = failures_of([*race.trials, *(rerun.trial for rerun in playoff + reruns)], folder)
    if not race.ranking():
        raise UserError(f"No trial has a return to compare. {failures}")
    winner = confirmation and confirmation.winner
    best = (winner and winner.original) or race.ranking()[0]
    score = race.scores(race.end)[best]
    verdict = _verdict(race, confirmation)
    command = command_for(best.settings)
    results = {
        "name": "optuna",
        "best_params": _values(best.settings),
        "best_value": winner.mean if winner and winner.scores else score,
        "interval": winner and winner.interval,
        "better_than_defaults": confirmation.is_better if confirmation else None,
        "verdict": verdict,
        "score": _score_name(race),
        "command": command,
        "seeds": race.seeds,
        "confirm_seeds": confirmation.seeds if confirmation else [],
        "confirmation": [_rerun_entry(race, rerun, folder) for rerun in reruns],
        "playoff": [_rerun_entry(race, rerun, folder) for rerun in playoff],
        "trials": _trial_entries(race, folder),
    }
    write_atomically(folder / "optimization_results.yaml", yaml.safe_dump(results, sort_keys=False).encode())
    write_atomically(folder / "best_command.txt", f"{command}\n".encode())

    if failures:
        print(failures)
    states = collections.Counter(trial.state for trial in race.trials)
    print(
        f"Of {counted(len(race.trials), 'trial')}, {states['finished']} finished, {states['stopped']} were "
        f"stopped early and {states['failed']} failed. The score is the {_score_name(race)}."
    )
    if confirmation:
        print(f"On new seeds ({', '.join(map(str, confirmation.seeds))}), with 95% intervals:")
        for rerun in reruns:
            print(f"  {_name(race, rerun.original)}: {_describe_rerun(rerun)}")
    first_run = next(iter(best.results.values())).folder
    print(
        f"The best is {_name(race, best).lower()}, in {first_run}. It scored {number(score)} in the search."
    )
    print(f"{verdict} To run it again:")
    print(command)


def _verdict(race: Race, confirmation: Confirmation | None) -> str:
    if confirmation is None:
        return "That is partly luck, and was not checked on new seeds: set hydra.sweeper.confirm_seeds=3."
    winner, defaults = confirmation.winner, confirmation.defaults
    if winner is None:
        return "Each of the best trials failed on a new seed, so it cannot be relied on."
    if not winner.scores:
        return "It failed on a new seed, so it cannot be relied on."
    if not defaults.scores:
        return "The defaults failed, so it cannot be compared with them."
    scores = f"{number(winner.mean)} against {number(defaults.mean)} on new seeds"
    if confirmation.is_better:
        return f"It is better than the defaults: {scores}."
    if race.goal.merit(winner.mean) <= race.goal.merit(defaults.mean):
        return f"It is no better than the defaults: {scores}."
    return (
        f"It is no better than the defaults, as far as {counted(len(confirmation.seeds), 'seed')} can show: "
        f"{scores} may be noise. To find out, launch again with more hydra.sweeper.confirm_seeds."
    )


def _score_name(race: Race) -> str:
    if len(race.tasks) == 1:
        return f"mean {race.goal.metric}"
    kinds = sorted({"normalised score" if references else "rank" for references in race.tasks.values()})
    return f"mean {' or '.join(kinds)} of {race.goal.metric} over {len(race.tasks)} tasks"


def _name(race: Race, trial: Trial | None) -> str:
    return "Defaults" if trial is None else f"Trial {race.trials.index(trial)}"


def _describe_rerun(rerun: Rerun) -> str:
    if not rerun.scores:
        return "failed"
    ends = rerun.interval
    return number(rerun.mean) + (f" ({number(ends[0])} to {number(ends[1])})" if ends else "")


def _rerun_entry(race: Race, rerun: Rerun, folder: Path) -> dict[str, Any]:
    return {
        "trial": "defaults" if rerun.original is None else race.trials.index(rerun.original),
        "score": rerun.mean if rerun.scores else None,
        "interval": rerun.interval,
        "by_seed": rerun.scores,
        "folders": _folders(rerun.trial, folder),
    }


def _trial_entries(race: Race, folder: Path) -> list[dict[str, Any]]:
    scores = race.scores(race.end)
    return [
        {
            "trial": place,
            "state": trial.state,
            "score": scores.get(trial),
            "params": _values(trial.settings),
            "folders": _folders(trial, folder),
        }
        for place, trial in enumerate(race.trials)
    ]


def _values(settings: Settings) -> dict[str, Any]:
    return {key.lstrip("+"): value_of(chosen) for key, chosen in settings.items()}


def _folders(trial: Trial, folder: Path) -> list[str]:
    return [str(result.folder.relative_to(folder)) for result in trial.results.values()]
