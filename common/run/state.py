"""A run's state in its checkpoint. A rank other than the first has its own in `rank_<number>/`."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from sotarl.common.errors import counted
from sotarl.common.run.assembly import Assembly
from sotarl.common.run.progress import Progress
from sotarl.common.storage.checkpoints import FIX, STATE, Checkpoints
from sotarl.common.storage.files import load_tensors, save_tensors, sync, writing


def save_checkpoint(run: Assembly, progress: Progress, evaluation: dict[str, Any], run_folder: Path) -> None:
    """`evaluation` is the state of the evaluation envs."""
    ranks = run.loop.agent.ranks

    def whole_state(folder: Path) -> dict[str, Any]:
        ranks.from_first(folder)
        state = _own_state(run, folder)
        ranks.wait_for_all()
        return state | {
            "config": run.cfg.model_dump(mode="json"),
            "evaluation": evaluation,
            "progress": dataclasses.asdict(progress),
            "spec": run.loop.agent.spec.model_dump(),
            "identity": run.identity,
            "ranks": ranks.count,
        }

    if ranks.is_first:
        Checkpoints(run_folder).save(whole_state)
        return
    folder = ranks.from_first(Path()) / f"rank_{ranks.index}"
    with writing(folder):
        folder.mkdir()
        save_tensors(folder / STATE, _own_state(run, folder))
        for path in folder.rglob("*"):
            sync(path)
    ranks.wait_for_all()


def restore_checkpoint(run: Assembly, state: dict[str, Any], folder: Path) -> Progress:
    """`state` is the first rank's, from the checkpoint in `folder`."""
    ranks = run.loop.agent.ranks
    earlier_count = state["ranks"]
    # A rank that the run did not have before starts with a copy of another's buffer.
    source = ranks.index % earlier_count
    own, own_folder = _state_of_rank(source, state, folder)
    run.loop.restore(own["loop"], own_folder)
    if source == ranks.index:
        torch.set_rng_state(own["random"]["cpu"])
        if run.cfg.device != "cpu" and "cuda" in own["random"]:
            torch.cuda.set_rng_state(own["random"]["cuda"])
    if earlier_count != ranks.count:
        run.loop.change_rank_count(earlier_count)
        for gone in range(ranks.index + ranks.count, earlier_count, ranks.count):
            other, other_folder = _state_of_rank(gone, state, folder)
            run.loop.take_over(other["loop"], other_folder)
        tqdm.write(
            f"This resume is not exact: the run had {counted(earlier_count, 'rank')}, and now has "
            f"{ranks.count}. An update's batch has another size, and the running episodes restart."
        )
    tqdm.write(f"Resuming from step {run.loop.step:,}.")
    return Progress(**state["progress"])


def _state_of_rank(index: int, first: dict[str, Any], folder: Path) -> tuple[dict[str, Any], Path]:
    if index == 0:
        return first, folder
    folder /= f"rank_{index}"
    return load_tensors(folder / STATE, FIX, verified=True), folder


def _own_state(run: Assembly, folder: Path) -> dict[str, Any]:
    random = {"cpu": torch.get_rng_state()}
    if run.cfg.device != "cpu":
        random["cuda"] = torch.cuda.get_rng_state()
    return {"loop": run.loop.save(folder), "random": random}
