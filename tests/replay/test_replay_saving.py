"""Saving and loading."""

import errno
import json
import subprocess
import sys
import zlib

import numpy as np
import psutil
import pytest
import torch
from replay_model import Model, assert_same, drawn, numbered

from sotarl.common.errors import UserError
from sotarl.common.replay import DamagedSaveError, ReplayBuffer


def wrapped(seed=0):
    buffer = ReplayBuffer(5000, 64, seed=seed, prioritized=True)
    buffer.extend(numbered(seed, 7000))
    buffer.update_priority(torch.arange(5000), torch.arange(5000.0) % 97)
    buffer.beta.fill_(0.75)
    buffer.sample()
    return buffer


def test_a_wrapped_prioritised_buffer_gives_the_same_next_batch_in_a_new_process(tmp_path):
    buffer = wrapped()
    buffer.save(tmp_path)
    script = """
import sys, torch
from sotarl.common.replay import ReplayBuffer
buffer = ReplayBuffer(5000, 64, prioritized=True)
buffer.load(sys.argv[1])
torch.save(buffer.sample().to_dict(), sys.argv[1] + "/batch.pt")
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    batch = torch.load(tmp_path / "batch.pt", weights_only=True)
    torch.testing.assert_close(batch, buffer.sample().to_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("sampling", [{}, {"prioritized": True}, {"replacement": False}, {"slice_length": 2}])
def test_loading_over_a_fuller_buffer_continues_as_the_saved_one_would(tmp_path, sampling):
    options = {"num_envs": 2, "frame_stack": 2, **sampling}
    model = Model(40, 2, 2)
    (buffer, other) = (ReplayBuffer(40, 4, seed=seed, **options) for seed in (0, 1))
    buffer.extend(model.play(8))
    buffer.sample()
    other.extend(Model(40, 2, 2, seed=1).play(50))
    buffer.save(tmp_path)
    other.load(tmp_path)
    for _ in range(6):
        assert_same(other.sample(), buffer.sample())
        rows = model.play(5)
        buffer.extend(rows)
        other.extend(rows)


@pytest.mark.parametrize("allocated", [False, True])
def test_an_empty_save_empties_the_buffer(tmp_path, allocated):
    empty = ReplayBuffer(5000, prioritized=True)
    buffer = wrapped()
    if allocated:
        empty.allocate(numbered(0, 1))
    empty.save(tmp_path)
    buffer.load(tmp_path)
    with pytest.raises(UserError, match="empty"):
        buffer.sample()
    buffer.extend(numbered(3, 1))
    assert drawn(buffer) == {3}


def test_only_filled_rows_are_saved(tmp_path):
    buffer = ReplayBuffer(1_000_000, prioritized=True, frame_stack=2)
    buffer.extend(Model(10, 1, 2).play(10))
    buffer.save(tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 5000


def test_saving_and_loading_make_no_second_copy(tmp_path, monkeypatch):
    buffer = ReplayBuffer(100)
    process = psutil.Process()
    crc32 = zlib.crc32
    resident = []
    for _ in range(100):
        buffer.extend({"observation": np.ones((1, 1, 2_000_000), np.uint8)})

    def watching(function):
        def watched(*args):
            resident.append(process.memory_info().rss)
            return function(*args)

        return watched

    monkeypatch.setattr(zlib, "crc32", watching(crc32))
    monkeypatch.setattr(torch.Tensor, "copy_", watching(torch.Tensor.copy_))
    before = process.memory_info().rss
    buffer.save(tmp_path)
    buffer.load(tmp_path)
    (tmp_path / "tensors.bin").unlink()
    assert max(resident) - before < 50e6


@pytest.mark.parametrize("name", ["buffer.json", "tensors.bin"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"5000", b"4000") if data[:2] == b'{"' else data[:-1] + b"\xff",
        lambda data: b"",
        None,
    ],
    ids=["cut", "altered", "emptied", "missing"],
)
@pytest.mark.parametrize("empty", [False, True])
def test_a_damaged_save_is_refused_and_changes_nothing(tmp_path, name, damage, empty):
    wrapped(seed=1).save(tmp_path)
    if damage:
        (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    else:
        (tmp_path / name).unlink()
    buffer, twin = (
        ReplayBuffer(5000, 64, seed=0, prioritized=True) if empty else wrapped() for _ in range(2)
    )
    with pytest.raises(DamagedSaveError, match=name):
        buffer.load(tmp_path)
    assert len(buffer) == len(twin)
    if empty:
        # It has not taken the save's keys either.
        buffer.extend(numbered(0, 100).select("number"))
        twin.extend(numbered(0, 100).select("number"))
    assert buffer.beta == twin.beta
    assert_same(buffer.sample(), twin.sample())


@pytest.mark.parametrize("sampling", [{"n_step": 3}, {"replacement": False}, {"slice_length": 2}])
def test_an_allocated_empty_buffer_is_as_new_after_a_damaged_save(tmp_path, sampling):
    saved, buffer, twin = (
        ReplayBuffer(40, 4, seed=0, num_envs=2, frame_stack=2, **sampling) for _ in range(3)
    )
    saved.extend(Model(40, 2, 2, seed=1).play(50))
    saved.sample()
    saved.save(tmp_path)
    with (tmp_path / "tensors.bin").open("ab") as file:
        file.write(b"more")
    rows = Model(40, 2, 2).play(8)
    buffer.allocate(rows)
    with pytest.raises(DamagedSaveError):
        buffer.load(tmp_path)
    buffer.extend(rows)
    twin.extend(rows)
    for _ in range(5):
        assert_same(buffer.sample(), twin.sample())


def test_a_save_with_other_options_keys_or_version_is_refused_by_name(tmp_path):
    wrapped().save(tmp_path)
    with pytest.raises(UserError, match=r"size=5000.*size=6000"):
        ReplayBuffer(6000, prioritized=True).load(tmp_path)
    with pytest.raises(UserError, match="prioritized"):
        ReplayBuffer(5000).load(tmp_path)
    narrower = ReplayBuffer(5000, prioritized=True)
    narrower.extend(numbered(0, 1).select("number"))
    with pytest.raises(UserError, match="observation"):
        narrower.load(tmp_path)
    assert drawn(narrower) == {0}

    header = json.loads((tmp_path / "buffer.json").read_text())
    (tmp_path / "buffer.json").write_text(json.dumps({**header, "format_version": 2}))
    with pytest.raises(UserError, match="format_version 2"):
        wrapped().load(tmp_path)


def test_a_full_disk_raises_and_keeps_the_earlier_save(tmp_path):
    wrapped().save(tmp_path)
    (tmp_path / "tensors.bin.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=rf"Errno {errno.ENOSPC}"):
        wrapped(seed=1).save(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["buffer.json", "tensors.bin"]
    buffer = wrapped(seed=2)
    buffer.load(tmp_path)
    assert_same(buffer.sample(), wrapped().sample())
