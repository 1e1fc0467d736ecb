"""A damaged entry of Inductor's cache is built again, and nothing else is touched."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import TESTS, environment

from sotarl.common.compile.cache import remove_damaged_entries
from sotarl.common.compile.private.inductor import name_of_source

KEY = "a" * 51
SOURCE = b"def call(args):\n    first()\n    second()\n"
ENTRIES = {
    f"aa/c{KEY}.main.so": Path(np.random.mtrand.__file__).read_bytes(),
    f"aa/{name_of_source(SOURCE)}.py": SOURCE,
    f"fxgraph/aa/f{KEY}/{KEY}": pickle.dumps(list(range(100))),
    f"aotautograd/a{KEY}/{KEY}": pickle.dumps("." * 100),
}


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="checks ELF libraries")
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
@pytest.mark.parametrize("name", ENTRIES, ids=["library", "python", "graph", "autograd"])
def test_only_the_truncated_entry_is_removed(name, share, tmp_path):
    whole = [write(tmp_path / other, contents) for other, contents in ENTRIES.items()]
    not_inductors = [write(tmp_path / other, b"") for other in ("aa/cat.so", "aa/code.py", "fxgraph/a/b/c")]
    remove_damaged_entries(tmp_path, name_of_source)
    assert all(path.exists() for path in whole)

    os.truncate(tmp_path / name, int(share * len(ENTRIES[name])))
    remove_damaged_entries(tmp_path, name_of_source)
    assert [path for path in whole + not_inductors if not path.exists()] == [tmp_path / name]


def test_a_library_that_another_run_is_linking_is_left_alone(tmp_path):
    library = write(tmp_path / f"aa/c{KEY}.main.so", b"")
    with FileLock(tmp_path / "locks" / f"c{KEY}.lock"):
        remove_damaged_entries(tmp_path, name_of_source)
    assert library.exists()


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
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    libraries = {path: path.stat().st_size for path in files if path.suffix == ".so"}
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    compile_and_compare()
    assert libraries and {path: path.stat().st_size for path in libraries} == libraries


def test_a_damaged_librarys_source_goes_with_it(tmp_path):
    write(tmp_path / f"aa/c{KEY}.main.so", b"")
    source = write(tmp_path / f"aa/c{KEY}.main.cpp", b"int half(")
    remove_damaged_entries(tmp_path, name_of_source)
    assert not source.exists()
