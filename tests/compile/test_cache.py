"""After a compile that did not finish, Inductor's entries are removed, and nothing else is touched."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading

import pytest
import torch
from graph_helpers import Learner, compiler_for
from helpers import TESTS, environment

from sotarl.common.compile.cache import NOTES, compiling_in
from sotarl.common.compile.private import kernels, tuned

KEY = "a" * 51
ENTRIES = [f"aa/c{KEY}.main.so", f"aa/c{KEY}.py", f"fxgraph/aa/f{KEY}/{KEY}", f"aotautograd/a{KEY}/{KEY}"]
OTHERS = ["aa/cat.so", "aa/code.py", "fxgraph/a/b/c", f"mine/aa/c{KEY}.py"]


@pytest.fixture
def cache(tmp_path):
    for name in ENTRIES + OTHERS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def left(cache):
    with compiling_in(cache):
        return [name for name in ENTRIES + OTHERS if (cache / name).exists()]


def compile_and_raise(cache, error):
    with contextlib.suppress(type(error)), compiling_in(cache):
        raise error


def test_only_a_killed_compile_wipes_the_cache_and_only_once(cache):
    with compiling_in(cache):
        assert left(cache) == ENTRIES + OTHERS  # This other compile is still running.
    program = (
        "import os, pathlib, sys; from sotarl.common.compile.cache import compiling_in\n"
        "with compiling_in(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, cache]).returncode == -9
    assert left(cache) == OTHERS
    (cache / ENTRIES[0]).touch()
    assert left(cache) == ENTRIES[:1] + OTHERS
    assert not list((cache / NOTES).glob("*.unfinished"))


def test_an_error_wipes_the_cache_only_if_it_names_a_file_there(cache):
    compile_and_raise(cache, NotImplementedError("no such operator"))
    assert left(cache) == ENTRIES + OTHERS
    compile_and_raise(cache, ImportError(f"{cache / ENTRIES[0]}: file too short"))
    assert left(cache) == OTHERS


def test_the_wipe_waits_for_a_compile_that_is_running(cache):
    seen = []
    later = threading.Thread(target=lambda: seen.extend(left(cache)))
    with compiling_in(cache):
        compile_and_raise(cache, KeyboardInterrupt())
        later.start()
        later.join(0.2)
        assert later.is_alive() and all((cache / name).exists() for name in ENTRIES)
    later.join()
    assert seen == OTHERS


@pytest.mark.slow
def test_a_run_heals_a_cache_whose_files_are_all_cut_in_half(tmp_path):
    def compile_and_compare():
        program = "import graph_helpers as g; g.assert_trains_as_eager(g.Learner())"
        variables = environment(TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
        result = subprocess.run(
            [sys.executable, "-c", program],
            cwd=TESTS / "compile",
            env=variables,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        assert "Traceback" not in result.stderr and "they failed" not in result.stdout

    compile_and_compare()
    compile_and_raise(tmp_path, KeyboardInterrupt())
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    libraries = {path: path.stat().st_size for path in files if path.suffix == ".so"}
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    compile_and_compare()
    assert libraries and {path: path.stat().st_size for path in libraries} == libraries


@pytest.mark.slow
@pytest.mark.skipif(tuned.why_not_tuned() is not None or not shutil.which("openssl"), reason="tuned path")
def test_later_builds_precompile_headers_and_remove_damaged_ones(tmp_path, monkeypatch, capsys, request):
    from torch._inductor import codecache

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(codecache, "_HEADER_DIR", str(tmp_path / "headers"))
    monkeypatch.setattr(kernels, "BUILDS_BEFORE_PRECOMPILING", 1)
    codecache._precompile_header.cache_clear()
    request.addfinalizer(codecache._precompile_header.cache_clear)

    def headers_after_a_build(size):
        compiler_for(Learner())(torch.ones(size).exp)()
        return list(tmp_path.glob("headers/*ch"))

    assert headers_after_a_build(3) == []
    (header,) = headers_after_a_build(4)
    os.truncate(header, header.stat().st_size // 2)
    assert headers_after_a_build(5) == []  # The cache is wiped too, so this counts as its first build.
    assert "Fell back" not in capsys.readouterr().out
