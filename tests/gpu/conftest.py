import importlib.machinery
import importlib.util
import os
import sys

import pytest
import torch
from helpers import ROOT
from pretend_gpu import pretend_gpu

# Only this package: with the whole root on the path, a bare `import common` would work too.
benchmarks = importlib.machinery.PathFinder.find_spec("benchmarks", [str(ROOT)])
sys.modules.setdefault("benchmarks", importlib.util.module_from_spec(benchmarks))


@pytest.fixture
def gpu():
    if torch.cuda.is_available():
        pytest.skip("`make gpu-check` uses the real GPU")
    with pretend_gpu() as gpu:
        yield gpu


@pytest.fixture
def triton(gpu, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    # Some of these compiles fail, and that may empty the cache.
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    monkeypatch.setenv("TRITON_CACHE_DIR", os.environ.get("TRITON_CACHE_DIR", str(tmp_path / "triton")))
    from interpreted_triton import interpreted_triton

    with interpreted_triton(gpu) as compiler:
        yield compiler
