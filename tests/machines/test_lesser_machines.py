"""Whatever a machine lacks, the quickstart solves Pendulum, and one line says what it fell back to."""

import contextlib

import pytest
import torch
from helpers import compose, main
from tensordict import TensorDict
from torch.utils._python_dispatch import TorchDispatchMode

from sotarl.common.compile.private import tuned
from sotarl.common.envs.definitions import Definitions
from sotarl.common.envs.make import EnvRecipe
from sotarl.common.envs.notices import Notices
from sotarl.common.envs.options import EnvOptions
from sotarl.common.envs.seeding import EnvSeeding
from sotarl.common.loops.async_worker import ChunkCollector, acting_state
from sotarl.scripts import Script


def break_the_compiler(monkeypatch, folder):
    compiler = folder / "g++"
    compiler.write_text('#!/bin/sh\necho "unrecognized command line option" >&2\nexit 1\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))


def remove_private_names(monkeypatch, folder):
    monkeypatch.setattr(tuned, "TESTED_VERSIONS", (torch.__version__.partition("+")[0],))
    # As if torch had renamed one. Deleting a real one would break plain Inductor too.
    monkeypatch.setattr(tuned, "taking_shortcuts", lambda: torch._C._since_renamed)
    monkeypatch.setattr(tuned.recall, "FOLDER", folder / "no-modules")


def add_an_unusable_gpu(monkeypatch, folder):
    real_ones = torch.ones

    def ones(*size, **options):
        if str(options.get("device")).startswith("cuda"):
            raise RuntimeError("The NVIDIA driver on your system is too old.")
        return real_ones(*size, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "line"),
    [
        (break_the_compiler, "cannot compile C++"),
        (remove_private_names, "Fell back to plain Inductor"),
        (add_an_unusable_gpu, "The GPU cannot be used"),
    ],
)
def test_pendulum_is_solved(spoil, line, monkeypatch, tmp_path, capsys):
    spoil(monkeypatch, tmp_path)
    device = "null" if spoil is add_an_unusable_gpu else "cpu"
    # At a constant rate the last policy can dip, and a CPU's rounding decides when.
    keys = ["preset=sac/pendulum", "optim.anneal_lr=true", f"device={device}"]
    assert main("sac", *keys, f"hydra.run.dir={tmp_path / 'run'}") > -250  # Random play scores about -1,200.
    assert capsys.readouterr().out.count(line) == 1


class ProductDtypes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.__name__.partition(".")[0] in ("addmm", "mm", "linear"):
            self.seen.add(result.dtype)
        return result


def test_the_async_worker_acts_in_fp32_under_bf16(tmp_path):
    keys = [
        "env.name=Pendulum-v1",
        "precision=bf16",
        "collector.mode=async",
        "collector.init_random_frames=0",
    ]
    cfg = compose("sac", *keys)
    notices = Notices()
    recipe = EnvRecipe(cfg.env, EnvSeeding(0), EnvOptions(), "async")
    agent_type = Script("sac").load()
    worker = ChunkCollector(agent_type, cfg.model_dump(), recipe, Definitions(None, []), notices)
    with contextlib.closing(worker):
        TensorDict(acting_state(agent_type(cfg, worker.envs.spec))).memmap(tmp_path)
        worker.make_agent(str(tmp_path))
        with ProductDtypes() as products:
            worker.start(0, {})
            worker.fill(2)
    assert products.seen == {torch.float32}
