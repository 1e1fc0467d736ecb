"""Checkpoints and atomic writes: one checksum for each byte, and the calls that other systems lack."""

import errno
import mmap
import os
import stat
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import train

from sotarl.common.errors import UserError
from sotarl.common.replay import ReplayBuffer
from sotarl.common.storage.checkpoints import Checkpoints
from sotarl.common.storage.files import load_tensors, save_tensors


def save_with_own_file(run):
    def make_state(folder):
        (folder / "replay").mkdir()
        (folder / "replay/own.bin").write_bytes(b"a sampler's own file")
        return {"weights": torch.arange(1000)}

    Checkpoints(run).save(make_state)
    return Checkpoints(run).latest()


def test_a_resume_reads_the_buffer_once_and_a_save_does_not_read_it(tmp_path, monkeypatch):
    reads = []
    open_path = Path.open

    def counting(path, mode="r", *args, **kwargs):
        if path.name == "tensors.bin" and "r" in mode:
            reads.append(path.relative_to(tmp_path).as_posix())
        return open_path(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", counting)
    train("dqn", tmp_path, "compile.compile=false", "collector.total_frames=16")
    train("dqn", tmp_path, "compile.compile=false", "collector.total_frames=32")
    assert reads == ["checkpoint/1/replay/tensors.bin"]


@pytest.mark.parametrize("name", ["state.pt", "replay/own.bin"])
def test_a_changed_byte_is_refused_by_name(tmp_path, name):
    folder = save_with_own_file(tmp_path)
    whole = (folder / name).read_bytes()
    for place in (0, len(whole) // 2, len(whole) - 1):
        changed = bytearray(whole)
        changed[place] ^= 1
        (folder / name).write_bytes(changed)
        with pytest.raises(UserError, match=f"The checkpoint is damaged: .*{name}.*a new run folder"):
            Checkpoints(tmp_path).load(folder)


@pytest.mark.parametrize("text", ["{}", "[]", "null", ""])
def test_a_list_of_checksums_that_says_nothing_is_refused(tmp_path, text):
    folder = save_with_own_file(tmp_path)
    (folder / "checksums.json").write_text(text)
    with pytest.raises(UserError, match=r"checksums\.json"):
        Checkpoints(tmp_path).load(folder)


def test_a_file_outside_a_checkpoint_is_checked_by_its_own_checksums(tmp_path):
    path = tmp_path / "policy.pt"
    save_tensors(path, {"weights": torch.zeros(10_000)})
    changed = bytearray(path.read_bytes())
    changed[len(changed) // 2] ^= 1
    path.write_bytes(changed)
    with pytest.raises(UserError, match="is damaged"):
        load_tensors(path, "")


def fail_to_sync_folders(monkeypatch, number):
    fsync = os.fsync

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", files_only)


@pytest.mark.parametrize("number", [errno.EACCES, errno.EINVAL])
def test_checkpoints_work_where_folders_cannot_be_synced(tmp_path, monkeypatch, number):
    fail_to_sync_folders(monkeypatch, number)
    folder = save_with_own_file(tmp_path)
    assert torch.equal(Checkpoints(tmp_path).load(folder)["weights"], torch.arange(1000))


def test_a_failing_disk_is_still_reported(tmp_path, monkeypatch):
    fail_to_sync_folders(monkeypatch, errno.EIO)
    with pytest.raises(UserError, match="Could not write"):
        save_with_own_file(tmp_path)


def test_scratch_files_work_without_the_calls_that_only_linux_has(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "posix_fallocate", raising=False)
    monkeypatch.delattr(mmap, "MADV_RANDOM", raising=False)
    buffer = ReplayBuffer(10_000, 10_000, scratch_dir=tmp_path, replacement=False)
    buffer.extend({"number": np.arange(10_000)[None]})
    assert torch.equal(buffer.sample()["number"].sort().values, torch.arange(10_000))
