import minari
import pytest


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    """An empty Minari root, cache and launch folder, and no way to download."""

    def download(name):
        pytest.fail(f"tried to download {name}")

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("SOTARL_DATASET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(minari, "download_dataset", download)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "minari"
