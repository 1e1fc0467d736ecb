"""Minari's downloads. The download itself is always a stand-in that copies a local folder."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import minari
import pytest
from test_minari_layout import ID, SPEC, create

from sotarl.common.datasets import names
from sotarl.common.datasets.load import load_dataset
from sotarl.common.errors import UserError

REMOTE = "remote/toy-v1"
pytestmark = pytest.mark.filterwarnings("ignore:Misconfigured dataset")  # The copy keeps its id.


@pytest.fixture
def remote(minari_root, monkeypatch):
    """`remote.during` runs when the data file is half written."""
    create()

    def fetch(name):
        fetch.calls += 1
        if (minari_root / name).exists():  # As Minari does.
            return
        shutil.copytree(minari_root / ID, minari_root / name)
        data = minari_root / name / "data/main_data.hdf5"
        content = data.read_bytes()
        data.write_bytes(content[:100])
        fetch.during()
        data.write_bytes(content)

    fetch.calls = 0
    fetch.during = lambda: None
    monkeypatch.setattr(minari, "download_dataset", fetch)
    return fetch


def fail_with(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("fault", "error"), [(OSError("reset"), UserError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_an_interrupted_download_is_tried_again(remote, fault, error):
    remote.during = fail_with(fault)
    with pytest.raises(error):
        load_dataset(REMOTE, SPEC, False)
    remote.during = lambda: None
    assert len(load_dataset(REMOTE, SPEC, False)) == 9
    assert len(load_dataset(REMOTE, SPEC, False)) == 9
    assert remote.calls == 2


def test_a_killed_download_is_tried_again(remote, minari_root, monkeypatch, tmp_path):
    remote.during = lambda: shutil.copytree(minari_root, tmp_path / "killed")
    load_dataset(REMOTE, SPEC, False)
    shutil.rmtree(minari_root)
    (tmp_path / "killed").rename(minari_root)
    remote.during = lambda: None
    assert len(load_dataset(REMOTE, SPEC, False)) == 9
    assert [path.name for path in (minari_root / "remote").iterdir()] == ["toy-v1"]


@pytest.mark.parametrize("lost", ["metadata.json", "main_data.hdf5"])
def test_what_minari_left_incomplete_is_kept_until_it_is_replaced(remote, minari_root, lost):
    shutil.copytree(minari_root / ID, minari_root / REMOTE, ignore=shutil.ignore_patterns(lost))
    before = list((minari_root / REMOTE).rglob("*"))
    remote.during = fail_with(OSError("no network"))
    with pytest.raises(UserError, match=r"is incomplete in .* no network"):
        load_dataset(REMOTE, SPEC, False)
    assert list((minari_root / REMOTE).rglob("*")) == before
    remote.during = lambda: None
    assert len(load_dataset(REMOTE, SPEC, False)) == 9


def test_a_second_run_waits_for_the_first_ones_download(remote, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(names.tqdm, "write", lambda text: text.startswith("Waiting") and waiting.set())
    with ThreadPoolExecutor() as pool:
        second = []

        def start_second_run():
            second.append(pool.submit(load_dataset, REMOTE, SPEC, False))
            assert waiting.wait(30)

        remote.during = start_second_run
        first = load_dataset(REMOTE, SPEC, False)
        assert second[0].result().fingerprint == first.fingerprint
    assert remote.calls == 1
