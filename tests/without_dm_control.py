"""A pytest plugin. dm_control has no wheels for Python 3.13, so there the tests that need it are skipped."""

import importlib.util
import sys

import pytest

CANNOT_BE_INSTALLED = sys.version_info >= (3, 13) and importlib.util.find_spec("dm_control") is None
MESSAGES = ("needs the 'dm_control' extra", "No module named 'dm_control'")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if CANNOT_BE_INSTALLED and report.failed:
        output = report.longreprtext + report.capstderr
        if any(message in output for message in MESSAGES):
            report.outcome = "skipped"
            report.longrepr = (str(item.path), item.location[1], "dm_control needs Python 3.12 or older")
    return report
