"""One training run in its folder, new or resumed."""

import contextlib
import shlex
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sotarl.common.config.validation import validate
from sotarl.common.errors import UserError, counted
from sotarl.common.run import folder as files
from sotarl.common.run.assembly import assemble
from sotarl.common.run.data import with_dataset_resolved
from sotarl.common.run.evaluation import make_evaluation_envs
from sotarl.common.run.metrics import MetricsLog
from sotarl.common.run.pretrained import load_pretrained
from sotarl.common.run.trainer import Trainer
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.timing import timeit
from sotarl.scripts import Script


def train(script: Script, config: dict[str, Any], folder: Path, command: str | None = None) -> float | None:
    """Trains to the end of the budget, and returns the last evaluation's mean return, if there is an env."""
    timeit.reset()
    agent_type = script.load()
    cfg = with_dataset_resolved(agent_type, validate(agent_type.config_type, config))
    with files.locked(folder), contextlib.ExitStack() as cleanup:
        earlier = files.read_summary(folder)
        checkpoint = Checkpoints(folder).latest()
        finished = earlier is not None and earlier["status"] == "finished"
        earlier_choice = None
        if checkpoint or finished:
            if earlier:
                files.check_same_script(folder, earlier, script)
            saved = validate(agent_type.config_type, files.read_config(folder))
            files.check_same_config(folder, saved, cfg)
            earlier_choice = bool(saved.compile.compile)
        if earlier and finished:
            if cfg.total_steps <= earlier["step"]:
                tqdm.write(f"{folder} is finished. To train on, raise {cfg.budget_key}.")
                return earlier["objective"]
            if checkpoint is None:
                raise UserError(
                    f"{folder} has lost its checkpoint, so it cannot train on. Use a new hydra.run.dir."
                )
        state = Checkpoints(folder).load(checkpoint) if checkpoint else None

        cfg, loop, dataset = assemble(agent_type, cfg, cleanup, earlier_choice)
        if state is None and (pretrained := getattr(cfg, "pretrained", None)):
            load_pretrained(loop.agent, Path(pretrained))
        test_envs = None
        if cfg.env.name is not None:
            test_envs = cleanup.enter_context(contextlib.closing(make_evaluation_envs(cfg)))
        summary = files.new_summary(script, earlier if state else None, command)
        if earlier and not state:
            files.set_aside(folder)
        log = MetricsLog(folder, cfg, script.name, summary["id"], state["metrics_size"] if state else 0)
        cleanup.callback(lambda: log.close(succeeded=summary["status"] != "failed"))
        trainer = Trainer(script, cfg, folder, loop, dataset, test_envs, log)
        if state and checkpoint:
            trainer.restore(state, checkpoint)
        files.write_config(folder, cfg)
        return _run_and_report(trainer, summary)


def _run_and_report(trainer: Trainer, summary: dict[str, Any]) -> float | None:
    folder = trainer.folder
    progress = trainer.progress

    def report(status: str, **more: Any) -> None:
        summary.update(status=status, step=trainer.loop.step, seconds=progress.seconds, **more)
        files.write_summary(folder, summary)

    report("running")
    tqdm.write(f"Run folder: {folder}")
    try:
        signal = trainer.run()
    except BaseException as error:
        with contextlib.suppress(UserError):  # On a full disk, the first error is the one to show.
            report("failed" if isinstance(error, Exception) else "interrupted", error=str(error))
        raise
    if signal:
        report("interrupted")
        tqdm.write(f"Saved at step {trainer.loop.step:,}. Continue with resume={shlex.quote(str(folder))}")
        raise SystemExit(128 + signal)
    report("finished", objective=progress.reward, best_objective=progress.best_reward)
    times = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in progress.seconds.items())
    episodes = counted(trainer.cfg.logger.num_test_episodes, "episode")
    score = "Saved" if progress.reward is None else f"Mean return {progress.reward:.1f} over {episodes}"
    tqdm.write(f"{score} ({times}).")
    return summary["objective"]
