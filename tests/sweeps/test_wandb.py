"""The real W&B client, offline."""

import json
import struct
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import wandb
from helpers import compose, summary, train
from wandb.proto.wandb_internal_pb2 import Record

from sotarl.common.run.metrics import MetricsLog

WANDB = ["logger.backend=wandb", "logger.mode=offline"]
BLOCK = 32768
HEADER = 7
FULL = 1
LAST = 4


def records(path):
    """A .wandb file is a LevelDB log of protobuf records."""
    data = path.read_bytes()
    position = HEADER
    pending = b""
    while position + HEADER <= len(data):
        if (left := -position % BLOCK) < HEADER:
            position += left
        _, size, kind = struct.unpack_from("<IHB", data, position)
        position += HEADER + size
        pending += data[position - size : position]
        if kind in (FULL, LAST):
            yield Record.FromString(pending)
            pending = b""


def sent(folder, kind):
    files = Path(folder).glob("wandb/offline-run-*/*.wandb")
    return [getattr(record, kind) for path in files for record in records(path) if record.HasField(kind)]


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_run_continues_with_its_config_and_videos_and_no_repeated_step(tmp_path):
    cfg = compose("dqn", *WANDB, "logger.group_name=mine")
    imageio.mimsave("clip.mp4", [np.zeros((16, 16, 3), np.uint8)] * 2)
    # Each attempt starts at the first checkpoint. The second is killed sooner than the first was.
    for steps in ([10, 20, 30], [10], [10, 20, 30, 40]):
        log = MetricsLog(tmp_path, cfg, "dqn", "abc123", 0)
        for step in steps:
            log.add_video(step, "eval/video", tmp_path / "clip.mp4")
            log.write(step, {"eval/reward": step / 10})
        log.close(succeeded=True)
        for path in tmp_path.glob("wandb/offline-run-*"):  # Their names count whole seconds.
            path.rename(path.with_name(f"{path.name}-{len(steps)}"))

    rows = sorted((values(row.item) for row in sent(tmp_path, "history")), key=lambda row: row["_step"])
    assert [(row["_step"], row["eval/reward"]) for row in rows] == [(10, 1), (20, 2), (30, 3), (40, 4)]
    assert all(any(key.startswith("eval/video") for key in row) for row in rows)
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/videos/**/*.mp4"))) == 4
    runs = sent(tmp_path, "run")
    assert {(run.run_id, run.run_group) for run in runs} == {("abc123", "mine")}
    assert values(runs[0].config.update)["optim"]["lr"] == cfg.optim.lr


def test_without_a_login_it_says_so_and_logs_offline(tmp_path, monkeypatch, capsys):
    def init(mode=None, **options):
        if mode != "offline":
            raise wandb.errors.UsageError("No API key configured.")
        return real(mode=mode, **options)

    real = wandb.init
    monkeypatch.setattr(wandb, "init", init)
    train("dqn", tmp_path, "logger.backend=wandb")
    assert "`wandb login`" in capsys.readouterr().out
    assert values(sent(tmp_path, "history")[-1].item)["_step"] == summary(tmp_path)["step"]


@pytest.mark.parametrize("broken", ["init", "log", "finish"])
def test_a_failure_never_ends_training(broken, tmp_path, monkeypatch, capsys):
    def method(name):
        return lambda *args, **options: 1 / 0 if name == broken else run

    run = type("Run", (), {name: method(name) for name in ("log", "finish")})()
    monkeypatch.setattr(wandb, "init", method("init"))
    train("dqn", tmp_path, *WANDB)
    assert summary(tmp_path)["status"] == "finished"
    assert capsys.readouterr().out.count("training goes on") == 1
