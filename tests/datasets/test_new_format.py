"""A new format is one file in `formats/`."""

import importlib
import sys

import pytest
from test_d4rl_layout import SPEC, six_rows, write

from sotarl.common.datasets import formats
from sotarl.common.datasets.load import load_dataset
from sotarl.common.errors import UserError

READER = """
from sotarl.common.datasets.build import build_dataset
from sotarl.common.datasets.files import columns_in, has_keys, open_arrays

NAME = "a logbook"

def claims(path):
    return has_keys(path, "logbook")

def read(path, request):
    with open_arrays(path) as file:
        return build_dataset(columns_in(file["logbook"]), request)
"""


@pytest.fixture
def logbook_format(tmp_path, monkeypatch):
    (tmp_path / "logbook.py").write_text(READER)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    importlib.invalidate_caches()
    yield
    del sys.modules[f"{formats.__name__}.logbook"], formats.logbook


def test_one_file_adds_a_format_that_is_asked_before_flat_arrays(logbook_format):
    name = write("nested.h5", {f"logbook/{key}": array for key, array in six_rows().items()})
    flat = load_dataset(write("flat.h5", six_rows()), SPEC, False)
    assert load_dataset(name, SPEC, False).fingerprint == flat.fingerprint
    with pytest.raises(UserError, match=r"Did you mean 'nested\.h5'\? Give .*a logbook"):
        load_dataset("nestde.h5", SPEC, False)
