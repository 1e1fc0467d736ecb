"""Joins the processes that torchrun or Slurm started into one run."""

import contextlib
import datetime
import functools
import itertools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from tqdm import tqdm

from sotarl.common.config import Config
from sotarl.common.config.keys import flatten
from sotarl.common.errors import UserError
from sotarl.common.ranks import LostRankError, Ranks, has_group, use_group

TIME_TO_JOIN = datetime.timedelta(minutes=5)
# A rank may wait long for another, as while the first one evaluates. The heartbeat notices a dead one.
TIME_TO_EXCHANGE = datetime.timedelta(days=1)
FIRST_PORT = 20_000
PORT_COUNT = 10_000
# The variables with a rank's index, the count, and its index on its machine. Slurm sets them only under srun.
TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK")
SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
_runs_joined = itertools.count()


def _by_torchrun() -> bool:
    return "RANK" in os.environ and "MASTER_ADDR" in os.environ


@contextlib.contextmanager
def joined_ranks(cfg: Config, label: str) -> Iterator[Ranks]:
    """This process's place in the run. `label` names the algorithm."""
    index, count, local_index = (int(os.environ.get(x, 0)) for x in (TORCHRUN if _by_torchrun() else SLURM))
    if count <= 1 or has_group():  # A run that another run's callback starts is its own.
        yield Ranks()
        return
    from sotarl.common.run.heartbeat import Heartbeat, lost_rank_message
    from sotarl.common.run.shared_sums import open_shared_sums

    with contextlib.ExitStack() as cleanup:
        ranks = Ranks(index, count, local_index)
        group = _open_group(ranks, cleanup)
        try:
            heartbeat = cleanup.enter_context(Heartbeat(ranks, _first_host()))
            use_group(group, open_shared_sums(ranks, heartbeat))
            if difference := _first_difference(ranks.gather(_settings(cfg, label))):
                cleanup.close()
                tqdm.write(
                    f"The {ranks.count} processes differ in {difference}, so each trains a run of its own."
                )
                ranks = Ranks()
            if not ranks.is_first:
                cleanup.enter_context(
                    contextlib.redirect_stdout(cleanup.enter_context(Path(os.devnull).open("w")))
                )
            yield ranks
            ranks.wait_for_all()
        except LostRankError as error:
            raise UserError(lost_rank_message(error)) from None


def _open_group(ranks: Ranks, cleanup: contextlib.ExitStack) -> Any:
    if not distributed.is_initialized():
        # The store outlives a run, and torchrun's also outlives a restart. So each run needs keys of its own.
        prefix = f"sotarl/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_runs_joined)}"
        try:
            store = distributed.PrefixStore(prefix, _store(ranks.index, ranks.count))
            distributed.init_process_group(
                "gloo", store=store, rank=ranks.index, world_size=ranks.count, timeout=TIME_TO_JOIN
            )
        except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
            raise UserError(
                f"Rank {ranks.index} of {ranks.count} could not join the others: {error}\nCheck "
                "MASTER_ADDR, MASTER_PORT and GLOO_SOCKET_IFNAME. To train alone, start only one process."
            ) from None
        cleanup.callback(distributed.destroy_process_group)
    backend = (
        "cpu:gloo,cuda:nccl" if distributed.is_nccl_available() and torch.cuda.is_available() else "gloo"
    )
    group = distributed.new_group(backend=backend, timeout=TIME_TO_EXCHANGE)
    cleanup.callback(distributed.destroy_process_group, group)
    use_group(group)
    cleanup.callback(use_group, None)
    return group


@functools.cache
def _store(index: int, count: int) -> Any:
    if _by_torchrun():
        store, _, _ = next(distributed.rendezvous("env://", timeout=TIME_TO_JOIN))
        return store
    variables = os.environ
    host = _first_host()
    # Two jobs, or two steps of one, may share a machine.
    number = 100 * int(variables["SLURM_JOB_ID"]) + int(variables.get("SLURM_STEP_ID", 0))
    port = int(variables.get("MASTER_PORT", FIRST_PORT + number % (PORT_COUNT - 1)))
    return distributed.TCPStore(host, port, count, is_master=index == 0, timeout=TIME_TO_JOIN)


def _first_host() -> str:
    """The address of the first rank's machine."""
    if "MASTER_ADDR" in os.environ:
        return os.environ["MASTER_ADDR"]
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]


def _settings(cfg: Config, label: str) -> dict[str, Any]:
    settings = flatten(cfg.model_dump(mode="json", exclude={"device"}))
    # Each machine may have its own copy of the data.
    settings["replay_buffer.dataset"] = Path(cfg.dataset_name or "").name
    return {"their algorithm": label} | settings


def _first_difference(settings: list[dict[str, Any]]) -> str | None:
    return next(
        (key for key in settings[0] if any(own.get(key) != settings[0][key] for own in settings)), None
    )
