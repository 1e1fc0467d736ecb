"""The search as a Hydra sweeper: it turns the race's jobs into overrides, for any launcher."""

import re
from typing import Any, ClassVar

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from sotarl.common.config import Config
from sotarl.common.config.keys import dotted
from sotarl.common.config.validation import validate
from sotarl.common.envs.arguments import digest_of
from sotarl.common.errors import UserError
from sotarl.common.storage.files import write_json
from sotarl.jobs import with_dataset_found
from sotarl.settings.files import unresolved
from sotarl.settings.overrides import quoted
from sotarl.suites import reference_scores
from sotarl.sweeps.identity import JobIdentity
from sotarl.sweeps.search import verdict
from sotarl.sweeps.search.confirmation import FINALISTS, confirm
from sotarl.sweeps.search.journal import read_batches
from sotarl.sweeps.search.options import Options, seeds_from
from sotarl.sweeps.search.proposals import propose
from sotarl.sweeps.search.race import Job, Race, Settings
from sotarl.sweeps.search.runs import Result
from sotarl.sweeps.search.space import Layout, ends_of

MAX_RUNS = 20_000
# The metrics that a task's reference scores are for.
RETURNS = ("eval/reward", "train/reward")
JOB_NUMBER = re.compile(r"\$\{hydra[.:]job\.num\}")


class SearchSweeper(Sweeper):
    # The `Sweep`, whose module imports this one.
    launch: ClassVar[Any]

    @classmethod
    def register(cls, target: str, launch: Any) -> None:
        """Hydra takes a plugin only under a name in `hydra_plugins`, and we install no such package."""
        cls.launch = launch
        Plugins.instance().class_name_to_class[target] = cls

    def __init__(self, **_: Any) -> None:
        """Hydra passes the keys of hydra.sweeper, which `launch` has already checked."""
        self.options: Options = self.launch.search
        self.script, self.folder, self.index = self.launch.script, self.launch.folder, self.launch.index
        # Each run's number, by its overrides. A paused run keeps it.
        self.numbers: dict[tuple[str, ...], int] = {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.composed = config
        self.loader = hydra_context.config_loader
        self.jobs = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        options = self.options
        in_yaml = dotted(unresolved(self.composed))
        self.layout = Layout.of(options.params or {}, arguments, self.script.config_type, in_yaml)
        cfg = self._checked_config()
        self.configured_seed = cfg.seed
        seeds = self.layout.seeds or seeds_from(cfg.seed, options.seeds)
        confirm_seeds = seeds_from(max(seeds) + 1, options.confirm_seeds)
        self._check_plan(cfg, seeds, confirm_seeds)
        tasks = {
            name: reference_scores(name, self.folder) if options.metric in RETURNS else None
            for name in self.layout.tasks
        }
        race = Race(self._run_jobs, options, tasks, seeds)
        self.journal = self.folder / f"search-{self._digest(cfg, seeds)}.json"
        self.batches, repeats = read_batches(self.journal, self.index, self.layout.space)
        known_jobs = self.index.read().keys()
        self._run_trials(race, options.n_trials - repeats)

        # An earlier release's finished search stays as it is, unless the user asks for more.
        is_as_found = not self.journal.exists() and self.index.read().keys() == known_jobs
        typed = unresolved(self.composed.hydra.overrides.hydra)
        asks = any("hydra.sweeper.confirm_seeds=" in word for word in typed)
        confirmation = None
        if confirm_seeds and race.ranking() and (asks or not is_as_found):
            write_json(self.journal, {"batches": self.batches})
            print("Running the best trials and the defaults on new seeds.")
            confirmation = confirm(race, confirm_seeds)
        verdict.report(self.folder, race, confirmation, lambda settings: self._command(settings, seeds[0]))

    def _run_trials(self, race: Race, count: int) -> None:
        """The stored batches come first. Their jobs return at once, or go on where they stopped."""
        options = self.options
        stored = list(self.batches)
        while (left := count - len(race.trials)) > 0:
            if stored:
                batch = stored.pop(0)[:left]
            elif batch := propose(self.layout.space, race, min(options.n_jobs, left), options.sampler):
                self.batches.append(batch)
                write_json(self.journal, {"batches": self.batches})
            else:
                print("No new settings are left to try.")
                return
            trials = race.run(batch)
            for trial in trials:
                print(verdict.describe_trial(race, trial))
            if sum(trial.state == "failed" for trial in trials) > options.max_failure_rate * len(trials):
                failures = verdict.failures_of(trials, self.folder)
                raise UserError(f"More trials failed than hydra.sweeper.max_failure_rate allows. {failures}")

    def _run_jobs(self, jobs: list[Job]) -> list[Result]:
        first_number = len(self.numbers)
        subdir = str(unresolved(self.composed.hydra.sweep)["subdir"])
        batch = []
        for job in jobs:
            words = self._overrides(job.settings, self.layout.tasks[job.task], job.seed)
            number = self.numbers.setdefault(tuple(words), len(self.numbers))
            own_subdir = quoted(JOB_NUMBER.sub(str(number), subdir))
            batch.append([*words, f"hydra.sweep.subdir={own_subdir}", f"+hydra.sweeper.bars={job.bars}"])
        results = [each.return_value for each in self.jobs.launch(batch, initial_job_idx=first_number)]
        if None in results:
            raise UserError("A job was stopped. The same command, with this hydra.sweep.dir, continues it.")
        return results

    def _overrides(self, settings: Settings, task: list[str], seed: int) -> list[str]:
        is_configured = seed == self.configured_seed and not self.layout.seeds
        return self.layout.overrides(settings, task, None if is_configured else seed)

    def _command(self, settings: Settings, seed: int) -> str:
        lists = self.layout.task_lists
        return self.launch.command_for(["-m"] * bool(lists) + self._overrides(settings, lists, seed))

    def _checked_config(self) -> Config:
        """Of the defaults or, as a searched key may have none that fits, of a corner of the space."""
        errors = []
        for settings in ({}, self.layout.corner(0), self.layout.corner(-1)):
            try:
                return self._config(self.layout.overrides(settings, min(self.layout.tasks.values()), None))
            except UserError as error:
                errors.append(error)
        raise errors[0]

    def _config(self, overrides: list[str]) -> Config:
        as_a_job = ["hydra.job.num=0", "hydra.job.id=0", "hydra.runtime.output_dir=."]
        composed = self.loader.load_sweep_config(self.composed, [*overrides, *as_a_job])
        return validate(self.script.config_type, self.launch.composer.settings_outside_a_job(composed))

    def _check_plan(self, cfg: Config, seeds: list[int], confirm_seeds: list[int]) -> None:
        options = self.options
        if shared := sorted(set(seeds) & set(confirm_seeds)):
            raise UserError(f"hydra.sweeper.confirm_seeds must be new, but the trials use {shared}.")
        runs = len(self.layout.tasks) * (options.n_trials * len(seeds) + (FINALISTS + 2) * len(confirm_seeds))
        if runs > MAX_RUNS:
            raise UserError(
                f"A search may have {MAX_RUNS:,} runs at most, and this one has {runs:,}. Lower "
                "hydra.sweeper.n_trials, or give fewer seeds or tasks."
            )
        if (
            options.metric.startswith("eval/")
            and not with_dataset_found(self.script, cfg, self.folder).evaluates
        ):
            raise UserError(
                f"No trial would have {options.metric}, as nothing is evaluated. Name an env with env.name, "
                "or another metric with hydra.sweeper.metric and hydra.sweeper.direction."
            )

    def _digest(self, cfg: Config, seeds: list[int]) -> str:
        """Of what makes this another search. Its budget and its count of trials may change."""
        job = JobIdentity(self.script, cfg, [], {})
        space = {
            key: [ends_of(each), getattr(each, "log", None), getattr(each, "step", None)]
            for key, each in self.layout.space.items()
        }
        options = self.options
        goal = [options.metric, options.direction, options.sampler.name, options.sampler.seed]
        return digest_of([job.digest, job.code, space, sorted(self.layout.tasks), sorted(seeds), goal])
