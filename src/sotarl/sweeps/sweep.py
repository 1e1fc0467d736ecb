"""A sweep as its launching process sees it, from the composed config to the last word."""

import contextlib
import dataclasses
import itertools
import math
import os
import shlex
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, RangeSweep
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from sotarl.common.compile.machine import usable_gpu_count
from sotarl.common.errors import UserError, exit_on_user_error, require_extra
from sotarl.common.storage.files import write_json
from sotarl.scripts import Script
from sotarl.settings.compose import Composer
from sotarl.settings.files import unresolved

if TYPE_CHECKING:
    from sotarl.suites import Task
    from sotarl.sweeps.index import Index
    from sotarl.sweeps.search.options import Options

CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
MAX_JOBS = 10_000
SEARCH_TARGET = "hydra_plugins.sotarl.SearchSweeper"
# Hydra's sweepers write these into the sweep's folder.
HYDRAS_FILES = ("multirun.yaml", "optimization_results.yaml")


@dataclasses.dataclass(frozen=True)
class Sweep:
    """What the jobs need to know of their launch. It is pickled to them."""

    composer: Composer
    id: str
    folder: Path
    # The start of the command that runs one job alone.
    program: list[str]
    swept: list[str]
    # Whether hydra.sweep.subdir is Hydra's own, so that we may choose each job's number.
    numbered: bool
    parallel: bool
    # How many GPUs the parallel jobs are spread over.
    shared_gpus: int
    on_cluster: bool
    compile_cache: str | None
    # None for a grid.
    search: "Options | None"

    @classmethod
    def of(cls, composer: Composer, program: list[str], config: DictConfig) -> Self:
        from sotarl.settings.torchrl import our_names

        hydra = config.hydra
        folder = Path(hydra.sweep.dir).absolute()
        typed = unresolved(hydra.overrides)
        hydra_keys = {override.lstrip("+").partition("=")[0] for override in typed["hydra"]}
        if "hydra.run.dir" in hydra_keys and "hydra.sweep.dir" not in hydra_keys:
            raise UserError("hydra.run.dir is for one run. Name a sweep's folder with hydra.sweep.dir.")
        if not (folder / "sweep.json").exists():
            _check_nothing_is_overwritten(folder)
        swept = our_names(_swept_keys(hydra.sweeper, typed["task"]), composer.script.config_type)
        parallel = hydra.launcher.get("n_jobs", 1) > 1
        on_cluster = hydra.launcher._target_.endswith("SlurmLauncher")
        search = None
        if hydra.sweeper._target_ == SEARCH_TARGET:
            require_extra("optuna", "optuna", "A search")  # A YAML file may have chosen it.
            from sotarl.sweeps.search.options import read_options

            search = read_options(hydra.sweeper)
        return cls(
            composer=composer,
            id=uuid.uuid4().hex[:12],
            folder=folder.resolve(),
            program=program,
            swept=sorted(swept),
            numbered=unresolved(hydra.sweep)["subdir"] == "${hydra.job.num}",
            parallel=parallel,
            shared_gpus=usable_gpu_count() if parallel else 0,
            on_cluster=on_cluster,
            compile_cache=str(folder / ".compile-cache") if on_cluster and _cache_is_local() else None,
            search=search,
        )

    @property
    def index(self) -> "Index":
        from sotarl.sweeps.index import Index  # A single run needs none.

        return Index(self.folder)

    @property
    def script(self) -> Script:
        return self.composer.script

    def command_for(self, overrides: list[str]) -> str:
        """The command that runs one job alone."""
        own = [override.removeprefix("++") for override in overrides if not override.startswith("+search=")]
        return shlex.join([*self.program, *own])


class SweepStart(Callback):
    """base.yaml names this class. It is how Hydra shows a sweep's config before the first job."""

    listeners: ClassVar[list[Any]] = []

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with exit_on_user_error():  # Hydra would turn an exception into a warning.
            for listener in self.listeners:
                listener(config)


@contextlib.contextmanager
def watching_for_sweep(
    composer: Composer, flags: list[str], tasks: dict[str, "Task"]
) -> Iterator[list[Sweep]]:
    """A list that gets the sweep, if Hydra starts one. At the end, this reports how it went.

    `flags` are the arguments that the command for one job must repeat. `tasks` are those of `suite=`.
    """
    program = [*program_of(composer.script), *flags]
    sweeps: list[Sweep] = []

    def start(config: DictConfig) -> None:
        launcher = config.hydra.launcher
        try:
            if launcher._target_.endswith("JoblibLauncher"):
                from sotarl.sweeps import parallel

                threads = config.threads if isinstance(config.threads, int) else 1
                launcher.n_jobs = parallel.jobs_at_once(launcher.n_jobs, max(threads, 1))
                # Skipped jobs are quick, and joblib would then bundle the long ones.
                launcher.batch_size = "1"
            sweep = Sweep.of(composer, program, config)
            sweep.index.read()  # A damaged one is refused before any job.
        except (ValueError, OSError) as error:
            raise UserError(f"Could not start the sweep: {error}") from None
        print(f"Sweep folder: {sweep.folder}")
        sweeps.append(sweep)
        if tasks:
            from sotarl.suites import SAVED_FILE, to_save

            write_json(sweep.folder / SAVED_FILE, to_save(tasks, sweep.folder))
        if sweep.search:
            from sotarl.sweeps.search.sweeper import SearchSweeper

            SearchSweeper.register(SEARCH_TARGET, sweep)
        ending.enter_context(_reporting(sweep))
        if sweep.parallel:
            ending.enter_context(parallel.waiting_for_workers(sweep.id))

    with contextlib.ExitStack() as ending:
        SweepStart.listeners.append(start)
        ending.callback(SweepStart.listeners.remove, start)
        yield sweeps


@contextlib.contextmanager
def _reporting(sweep: Sweep) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if sweep.on_cluster:
            print("The submitted jobs go on. scancel stops them, and they save first.")
        raise
    except RuntimeError as error:
        if not sweep.on_cluster:
            raise
        raise UserError(
            f"Slurm did not run a job to its end: {error}\nOther jobs may still be running. Once they end, "
            f"launch again with hydra.sweep.dir={shlex.quote(str(sweep.folder))} to continue."
        ) from None
    if not sweep.search:  # A search has had its last word.
        sweep.index.report(sweep.id)


def _swept_keys(sweeper: DictConfig, overrides: list[str]) -> list[str]:
    ranges = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
    parsed = OverridesParser.create().parse_overrides([*ranges, *overrides])
    if sweeper._target_.endswith("BasicSweeper"):
        _check_grid(parsed)
    return [override.key_or_group for override in parsed if override.is_sweep_override()]


def _check_grid(overrides: list[Override]) -> None:
    if any(override.is_interval_sweep() for override in overrides):
        raise UserError("interval() needs a search. Add hydra/sweeper=optuna, or list the values.")
    counts = {override.key_or_group: _value_count(override.value()) for override in overrides}
    if math.prod(counts.values()) > MAX_JOBS:
        swept = ", ".join(key for key, count in counts.items() if count > 1)
        raise UserError(f"A grid may have {MAX_JOBS:,} jobs at most. Give fewer values of {swept}.")


def _value_count(value: Any) -> int:
    """Counting stops once it is past the limit."""
    if isinstance(value, RangeSweep):
        return sum(1 for _ in itertools.islice(value.range(), MAX_JOBS + 1))
    return len(value.list) if isinstance(value, ChoiceSweep) else 1


def _check_nothing_is_overwritten(folder: Path) -> None:
    for name in HYDRAS_FILES:
        # A sweep that was killed before its first job has only Hydra's file, which names our configs.
        if (folder / name).exists() and b"sotarl.configs" not in (folder / name).read_bytes():
            raise UserError(
                f"{folder} is not a sweep's folder, but it has a {name}, which a sweep may overwrite. Choose "
                "a new or empty folder, with hydra.sweep.dir."
            )


def program_of(script: Script) -> list[str]:
    started = sys.argv[0]
    return [sys.orig_argv[0], started] if started.endswith(".py") else [started, "train", script.name]


def _cache_is_local() -> bool:
    """Inductor's default, which torch writes into the variable, is in the temporary folder."""
    cache = os.environ.get(CACHE_VARIABLE)
    return not cache or Path(cache).parent == Path(tempfile.gettempdir())
